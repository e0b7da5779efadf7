"""Quality: yield over time, defects by class, and where on the part they fall."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from fastapi import APIRouter, Response

from flawline.errors import FlawlineError
from flawline.v1.results_pb2 import View
from flawline_services.console import charts
from flawline_services.console.filters import Asked, Filters
from flawline_services.console.viewing import good_view
from flawline_services.console.visits import Visit, Visitor, spreadsheet
from flawline_services.index import counting, places, searching
from flawline_services.index.deriving import HOUR_US, MINUTE_US
from flawline_services.index.selection import Selection, Window
from flawline_services.messages import VERDICTS
from flawline_services.summary import Summary, yield_of

router = APIRouter()

MOST_DAYS = 366
MOST_MAPS = 6

_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}


@router.get("/quality")
def quality(visit: Visitor, filters: Asked) -> Response:
    site = visit.site
    selection, period = _selected(visit, filters)
    chart = charts.yield_chart(site.index, site.plant.shifts, selection, *period)
    summary = Summary(chart.verdicts, reviews=counting.count_reviews(site.index, selection))
    summary.add_classes(classes := counting.count_classes(site.index, selection))
    maps = []
    for heat_map in charts.heat_maps(classes, filters.label)[:MOST_MAPS]:
        good = good_view(visit, heat_map.product, heat_map.camera, filters.line)
        maps.append((heat_map, good, _aspect(good[0].views[good[1]]) if good else 1))
    return visit.page(
        "quality.html",
        filters=filters,
        period=period,
        chart=chart,
        summary=summary,
        maps=maps,
        side=places.SIDE,
        scale=charts.heat(np.linspace(0.05, 1, 10)),
    )


@router.get("/quality/{table}.csv")
def export(visit: Visitor, table: Literal["yield", "classes"], filters: Asked) -> Response:
    site = visit.site
    selection, period = _selected(visit, filters)
    rows: list[list[object]]
    if table == "classes":
        (summary := Summary()).add_classes(counting.count_classes(site.index, selection))
        rows = [[label, summary.defects[label], summary.parts[label]] for label in summary.classes]
        return spreadsheet(table, [["class", "defects", "parts"], *rows])
    chart = charts.yield_chart(site.index, site.plant.shifts, selection, *period)
    rows = [["since", "until", "seen", *VERDICTS.values(), "yield", "centre", "lower_limit", "upper_limit"]]
    for point in chart.points:
        ends = (datetime.fromtimestamp(end / 1e6, UTC) for end in (point.since_us, point.until_us))
        shares = point.share, yield_of(chart.verdicts) or 0, point.lower, point.upper
        rows.append([end.astimezone(site.plant.shifts.time_zone).isoformat() for end in ends])
        rows[-1] += [point.verdicts.total(), *(point.verdicts[verdict] for verdict in VERDICTS)]
        rows[-1] += [round(share, 6) for share in shares]
    return spreadsheet(table, rows)


def _selected(visit: Visit, filters: Filters) -> tuple[Selection, Window]:
    """The period is in whole minutes, and leaves out the time before the plant's first part."""
    since, until = filters.window(visit)
    if not filters.until:
        until = max(visit.now_us, since + 1)
    if filters.lot and not (filters.since or filters.until) and (own := _period_of_lot(visit, filters.lot)):
        since, until = own
    elif not filters.since:
        this_shift = visit.site.plant.shifts.at(until - 1).since_us
        since = this_shift if filters.period == "shift" else until - _DAYS[filters.period] * 24 * HOUR_US
    since = min(max(since, searching.first_moment_us(visit.site.index) or 0), until - 1)
    if until - since > MOST_DAYS * 24 * HOUR_US:
        raise FlawlineError(f"The period may be at most {MOST_DAYS} days. `flawline results --summary` has no limit.")
    period = since - since % MINUTE_US, until + -until % MINUTE_US
    return replace(filters.selection(visit, period), verdict=0, label="", part_id=""), period


def _period_of_lot(visit: Visit, lot: str) -> Window | None:
    """Nobody should have to know when a lot was made."""
    if period := searching.period_of(visit.site.index, Selection(lot=lot, lines=visit.viewer.lines)):
        return max(period[0], period[1] - MOST_DAYS * 24 * HOUR_US), period[1]
    return None


def _aspect(view: View) -> float:
    """A strip is shown squeezed."""
    part = view.region
    width, height = part.right - part.left or view.width or 1, part.bottom - part.top or view.height or 1
    return min(max(width / height, 0.5), 3)
