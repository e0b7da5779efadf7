"""Which results a person asks about, and the same question put to each table."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Table, exists, or_, text

from flawline_services.index.deriving import MINUTE_US
from flawline_services.index.tables import classes, hours, minutes

Window = tuple[int, int]  # from, and up to but without, in microseconds since 1970

FOREVER = 2**36 * MINUTE_US

_FEW = 8  # ranges that are worth naming one by one


@dataclass(frozen=True)
class Selection:
    """A result is selected if it meets every field that is set."""

    line: str = ""
    product: str = ""
    lot: str = ""
    model: str = ""
    verdict: int = 0
    label: str = ""  # it has a defect of this class
    part_id: str = ""  # the tallies know nothing of this
    lines: Collection[str] = ()  # those that the asker may see
    windows: Sequence[Window] = ((0, FOREVER),)  # it was decided in one of these, which are in order and apart

    def window_of(self, moment_us: int) -> int | None:
        place = bisect_right(self.windows, (moment_us, FOREVER)) - 1
        return place if place >= 0 and moment_us < self.windows[place][1] else None

    def among_parts(self, table: Table) -> list[ColumnElement[bool]]:
        """For results or reviews. The gaps between windows are left to `window_of`."""
        where = self._named(table)
        if self.part_id:
            where.append(table.c.part_id == self.part_id)
        if self.label:
            where.append(exists().where(classes.c.label == self.label, classes.c.position == table.c.position))
        since, until = (self.windows[0][0], self.windows[-1][1]) if self.windows else (0, 0)
        return [*where, (table.c.decided_us + 0).between(since, until - 1)]  # the sum keeps planners off its index

    def among_tallies(self) -> Iterator[tuple[Table, list[ColumnElement[bool]]]]:
        """The hours that lie wholly in a window, and the other minutes that touch one. The label is the caller's."""
        by_hour, by_minute = [], []
        for since, until in self.windows:
            first, stop = since // MINUTE_US, -(-until // MINUTE_US)
            by_hour.append(whole := range(-(-first // 60), stop // 60))
            by_minute += (
                [range(first, 60 * whole.start), range(60 * whole.stop, stop)] if whole else [range(first, stop)]
            )
        for table, ranges in ((hours, by_hour), (minutes, by_minute)):
            if periods := _joined(ranges):
                yield table, [_within(table, periods), *self._named(table)]

    def _named(self, table: Table) -> list[ColumnElement[bool]]:
        named = ("line", "product", "lot", "model", "verdict")
        where = [table.c[column] == value for column in named if (value := getattr(self, column))]
        return [*where, table.c.line.in_(self.lines)] if self.lines else where


def _joined(ranges: Sequence[range]) -> list[range]:
    joined: list[range] = []
    for each in filter(None, ranges):
        follows_on = joined and joined[-1].stop == each.start
        joined.append(range(joined.pop().start, each.stop) if follows_on else each)
    return joined


def _within(table: Table, periods: Sequence[range]) -> ColumnElement[bool]:
    if len(periods) <= _FEW:
        return or_(*(table.c.period.between(each.start, each.stop - 1) for each in periods))
    # Written out, since a year of shifts has more of them than a statement may have parameters.
    return table.c.period.op("IN", is_comparison=True)(text(f"({','.join(str(n) for each in periods for n in each)})"))
