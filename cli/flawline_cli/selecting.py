"""From the filters of `flawline results` to a selection."""

import time
from datetime import datetime

from flawline.errors import FlawlineError, suggest
from flawline_services.index import Index, searching
from flawline_services.index.selection import FOREVER, Selection, Window
from flawline_services.plant import Plant
from flawline_services.plant.shifts import Shifts
from flawline_services.registry import Registry
from flawline_services.store import open_store

_DAY_US = 86_400_000_000
_MOST_YEARS = 10  # with a shift


def windows_of(shifts: Shifts, shift: str, since: datetime | None, until: datetime | None) -> list[Window]:
    first, stop = shifts.moment_us(since) if since else 0, shifts.moment_us(until) if until else FOREVER
    if not shift:
        return [(max(first, 0), min(stop, FOREVER))] if first < stop else []
    now = time.time_ns() // 1000
    stop = max(min(stop, now + 2 * _DAY_US), 4 * _DAY_US)
    if not since:
        return [window for window in shifts.windows(shift, min(stop, now) - 3 * _DAY_US, stop) if window[0] <= now][-1:]
    if stop - first > _MOST_YEARS * 366 * _DAY_US:
        raise FlawlineError(f"With --shift, the period may be at most {_MOST_YEARS} years.")
    return shifts.windows(shift, first, stop) if first < stop else []


def model_named(plant: Plant, product: str, name: str) -> str:
    """By a version's number, or by the start of its hash."""
    store, start = open_store(plant), f"sha256:{name.removeprefix('sha256:')}"
    products = [product] if product else list(plant.products)
    versions = (version for each in products for version in Registry(store, each).versions())
    meant = {each.model for each in versions if name == str(each.number) or (name[5:] and each.model.startswith(start))}
    if len(meant) > 1:
        raise FlawlineError(f"Several products have a version {name}. Add --product.")
    if not meant:
        raise FlawlineError(f'There is no model "{name}". `flawline models list` shows the versions.')
    return meant.pop()


def check_names(plant: Plant, index: Index, wanted: Selection) -> None:
    """A name that the plant file has lost may still have results."""
    for kind, name, known in (
        ("line", wanted.line, [line.name for line in plant.lines]),
        ("product", wanted.product, [*plant.products]),
    ):
        if name and name not in known and not searching.newest(index, wanted, 1):
            raise FlawlineError(f'There is no {kind} "{name}". {suggest(name, known)}')
    if wanted.label and wanted.label not in (classes := searching.known_classes(index)):
        raise FlawlineError(f'No defect of a class "{wanted.label}" is on record. {suggest(wanted.label, classes)}')
