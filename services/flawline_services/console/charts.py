"""The figures behind the Quality page's charts. Places are in percent of a chart's width and height."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from itertools import pairwise

import numpy as np

from flawline_services.index import Index, counting, places
from flawline_services.index.deriving import MINUTE_US
from flawline_services.index.selection import Selection
from flawline_services.plant.shifts import Shifts
from flawline_services.summary import control_limits, yield_of

_MOST_POINTS = 72
_STEPS = {
    1: "minute",
    5: "5 minutes",
    10: "10 minutes",
    30: "half hour",
    60: "hour",
    4 * 60: "4 hours",
    24 * 60: "day",
    7 * 24 * 60: "7 days",
}
_HEAT = np.array([(255, 226, 110), (255, 150, 40), (228, 40, 40), (150, 0, 70)])


@dataclass(frozen=True)
class Point:
    since_us: int
    until_us: int
    left: float
    right: float
    verdicts: Counter[int]
    share: float  # the yield
    lower: float
    upper: float

    @property
    def is_out(self) -> bool:
        return not self.lower - 1e-12 <= self.share <= self.upper + 1e-12


@dataclass(frozen=True)
class YieldChart:
    """A p-chart. Each point's limits follow from its own number of parts."""

    step: str
    points: list[Point]  # the steps without parts have none
    verdicts: Counter[int]
    times: list[tuple[float, str]]

    @property
    def ticks(self) -> list[float]:
        """From the bottom up to 100%."""
        reach = 1 - min(min(point.share, point.lower) for point in self.points)
        steps = (unit * 10.0**power for power in range(-4, 0) for unit in (1, 2, 2.5, 5))
        step = next(step for step in steps if 5 * step >= (reach or 0.05))
        count = min(max(math.ceil(reach / step + 0.01), 2), round(1 / step))
        return [round(1 - step * n, 6) for n in range(count, -1, -1)]


def yield_chart(index: Index, shifts: Shifts, selection: Selection, since_us: int, until_us: int) -> YieldChart:
    minutes = next((step for step in _STEPS if until_us - since_us <= _MOST_POINTS * step * MINUTE_US), max(_STEPS))
    midnight = datetime.combine(shifts.clock(since_us).date(), time())
    first, last = ((shifts.clock(end) - midnight) // timedelta(minutes=minutes) for end in (since_us, until_us))
    round_times = {shifts.moment_us(midnight + timedelta(minutes=n * minutes)) for n in range(first, last + 1)}
    edges = sorted({since_us, until_us} | {edge for edge in round_times if since_us < edge < until_us})
    pieces = [
        (step, (max(start, since), min(stop, until)))
        for step, (start, stop) in enumerate(pairwise(edges))
        for since, until in selection.windows
        if since < stop and until > start
    ]
    by_step = [Counter[int]() for _ in edges[1:]]
    counted = counting.count_by_window(index, replace(selection, windows=[window for _, window in pieces]))
    for (step, _), verdicts in zip(pieces, counted, strict=True):
        by_step[step] += verdicts

    total, width = sum(by_step, Counter[int]()), 100 / len(by_step)
    points = [
        Point(edges[n], edges[n + 1], n * width, (n + 1) * width, verdicts, share, *limits)
        for n, verdicts in enumerate(by_step)
        if (share := yield_of(verdicts)) is not None
        for limits in [control_limits(yield_of(total) or 0, verdicts.total())]
    ]
    pattern = "%H:%M" if minutes < 60 else "%d %b %H:%M" if minutes < 24 * 60 else "%d %b"
    every = next(every for every in (1, 2, 6, 12) if len(by_step) <= 7 * every)
    named = [n for n in range(len(by_step)) if edges[n] in round_times and (first + n) % every == 0]
    times = [(n * width, f"{shifts.clock(edges[n]):{pattern}}") for n in named or [0]]
    return YieldChart(_STEPS[minutes], points, total, times)


@dataclass(frozen=True)
class HeatMap:
    product: str
    camera: str
    grid: places.Grid

    @property
    def cells(self) -> list[tuple[int, int, int, str]]:
        """Column, row, count and colour of each that has a defect."""
        rows, columns = np.nonzero(self.grid)
        counts = self.grid[rows, columns]
        return list(zip(columns.tolist(), rows.tolist(), counts.tolist(), heat(counts / counts.max()), strict=True))


def heat_maps(counts: Sequence[counting.ClassCount], label: str = "") -> list[HeatMap]:
    """One for each product and camera, the fullest first."""
    grids: dict[tuple[str, str], places.Grid] = {}
    for count in counts:
        if label in ("", count.label) and count.places.any():
            grids[count.product, count.camera] = grids.get((count.product, count.camera), 0) + count.places
    return sorted((HeatMap(*key, grid) for key, grid in grids.items()), key=lambda each: -each.grid.sum())


def heat(shares: np.ndarray) -> list[str]:
    """From pale and sheer to dark and solid."""
    stops = np.linspace(0, 1, len(_HEAT))
    channels = [*(np.interp(shares, stops, channel) for channel in _HEAT.T), np.interp(shares, (0, 0.5), (120, 235))]
    return [f"#{bytes(colour).hex()}" for colour in np.stack(channels, axis=1).astype(np.uint8)]
