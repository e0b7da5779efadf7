"""The parts that passed beside a returned one, and that a newer model or specification would stop."""

import time
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import VERDICT_OK, Result
from flawline.v1.stages_pb2 import Setup
from flawline_services.backends import Records
from flawline_services.index import Index
from flawline_services.index.tables import results
from flawline_services.replaying import Judge

HOURS = 4.0  # before and after a part that has no lot

_MOST_AT_ONCE = 256


@dataclass(frozen=True)
class Suspect:
    result: Result
    replayed: Result


@dataclass(frozen=True)
class Step:
    found: list[Suspect]
    judged: int
    unreadable: int  # their pictures have expired or are lost, so nothing clears them
    after: int  # the position for the next step to go on from
    left: int

    def then(self, later: "Step") -> "Step":
        sums = self.judged + later.judged, self.unreadable + later.unreadable
        return Step([*self.found, *later.found], *sums, later.after, later.left)


def neighbours(result: Result, hours: float | None = None) -> ResultFilter:
    """The product's parts on any line: those of the part's lot or, with `hours` or without a lot, of its time."""
    if result.lot and hours is None:
        return ResultFilter(product=result.product, lot=result.lot)
    decided_at, reach = result.decided_at.ToDatetime(), timedelta(hours=HOURS if hours is None else hours)
    wanted = ResultFilter(product=result.product)
    wanted.since.FromDatetime(decided_at - reach)
    wanted.until.FromDatetime(decided_at + reach)
    return wanted


def suspects(
    records: Records,
    judge: Judge,
    wanted: ResultFilter,
    setup: Setup,
    after: int = 0,
    seconds: float = 2.0,
    leaving_out: str = "",
) -> Step:
    """Replay the matching OK parts past a position, for about `seconds`. `leaving_out` is a result's id."""
    found, judged, unreadable, size, due = [], 0, 0, 1, time.monotonic() + seconds
    waiting = _passed(records.index, wanted, after)
    while waiting:
        page = _at(records.index, waiting[:size])
        del waiting[:size]
        began, others = time.monotonic(), [result for result in page if result.result_id != leaving_out]
        for result, replayed in zip(others, judge.judge_many(others, setup), strict=True):
            if not isinstance(replayed, Result):
                unreadable += 1
                continue
            judged += 1
            if replayed.verdict != VERDICT_OK:
                found.append(Suspect(result, replayed))
        after, now = page[-1].position, time.monotonic()
        if now >= due:
            break
        size = min(int(size * (due - now) / (now - began + 1e-6)) + 1, 4 * size, _MOST_AT_ONCE)
    return Step(found, judged, unreadable, after, len(waiting))


def _passed(index: Index, wanted: ResultFilter, after: int) -> list[int]:
    """The positions, in order. Only the lot or the period is left to an index: any other would read the whole past."""
    row = results.c
    period = [row.decided_us >= wanted.since.ToMicroseconds()] if wanted.HasField("since") else []
    period += [row.decided_us < wanted.until.ToMicroseconds()] if wanted.HasField("until") else []
    named = [row[name] + "" == value for name in ("product", "line") if (value := getattr(wanted, name))]
    query = select(row.position).where(*period, *named, row.verdict + 0 == VERDICT_OK, row.position + 0 > after)
    with index.engine.connect() as connection:
        return sorted(connection.scalars(query.where(row.lot == wanted.lot) if wanted.lot else query))


def _at(index: Index, positions: list[int]) -> list[Result]:
    query = select(results.c.message).where(results.c.position.in_(positions)).order_by(results.c.position)
    with index.engine.connect() as connection:
        return [Result.FromString(message) for message in connection.scalars(query)]
