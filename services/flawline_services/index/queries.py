"""Everything that is asked of the index."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Engine, func, select
from sqlalchemy.dialects import postgresql, sqlite

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import Result
from flawline.v1.stages_pb2 import TrackerState
from flawline_services.index.tables import commit_order, files, lines, results

_PAGE = 1000


@dataclass(frozen=True)
class Checkpoint:
    """Where a line stands: its latest batch, and the tracker's state after it."""

    positions: range
    state: TrackerState


class Index:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._insert = postgresql.insert if engine.name == "postgresql" else sqlite.insert

    def __str__(self) -> str:
        url = self.engine.url
        return f"postgresql://{url.host}:{url.port or 5432}/{url.database}" if url.host else str(url.database)

    def close(self) -> None:
        self.engine.dispose()

    def record(
        self, line: str, new: Sequence[Result], state: TrackerState, file_stamps: Collection[str]
    ) -> list[Result]:
        """Give positions and attempts to the results whose id has none yet, and return those: the winners."""
        with self.engine.begin() as connection:
            take_turn = commit_order.update().values(last_position=commit_order.c.last_position)
            last = connection.execute(take_turn.returning(commit_order.c.last_position)).scalar_one()
            self._add_stamps(connection, file_stamps)
            taken = set(connection.scalars(select(results.c.result_id).where(_has_id([r.result_id for r in new]))))
            winners = [result for result in new if result.result_id not in taken]
            if not winners:
                return []
            attempts = _attempts_so_far(connection, line, [result.part_id for result in winners])
            for position, result in enumerate(winners, last + 1):
                attempts[result.part_id] += 1
                result.position, result.attempt = position, attempts[result.part_id]
            connection.execute(results.insert(), [_row(result) for result in winners])
            connection.execute(commit_order.update().values(last_position=winners[-1].position))
            stand = {
                "first_position": winners[0].position,
                "last_position": winners[-1].position,
                "tracker_state": state.SerializeToString(),
            }
            insert = self._insert(lines).values(line=line, **stand)
            connection.execute(insert.on_conflict_do_update(index_elements=["line"], set_=stand))
        return winners

    def checkpoint(self, line: str) -> Checkpoint:
        with self.engine.connect() as connection:
            row = connection.execute(select(lines).where(lines.c.line == line)).first()
        if not row:
            return Checkpoint(range(0), TrackerState())
        return Checkpoint(range(row.first_position, row.last_position + 1), TrackerState.FromString(row.tracker_state))

    def find(self, result_ids: Collection[str]) -> list[Result]:
        return self._select(_has_id(result_ids))

    def at(self, positions: range) -> list[Result]:
        return self._select(results.c.position.between(positions.start, positions.stop - 1))

    def page(self, wanted: ResultFilter, after: int, size: int) -> list[Result]:
        return self._select(results.c.position > after, *_matching(wanted), limit=size)

    def every(self, wanted: ResultFilter) -> Iterator[Result]:
        after = 0
        while page := self.page(wanted, after, _PAGE):
            yield from page
            after = page[-1].position

    def latest(self, wanted: ResultFilter, count: int) -> list[Result]:
        return self._select(*_matching(wanted), limit=count, newest_first=True)[::-1]

    def count_verdicts(self, wanted: ResultFilter, after: int = 0) -> Counter[int]:
        query = select(results.c.verdict, func.count()).where(results.c.position > after, *_matching(wanted))
        with self.engine.connect() as connection:
            return Counter(dict(connection.execute(query.group_by(results.c.verdict)).all()))

    def last_position(self) -> int:
        with self.engine.connect() as connection:
            return int(connection.execute(select(commit_order.c.last_position)).scalar_one())

    def known_stamps(self, stamps: Sequence[str]) -> set[str]:
        pages = (stamps[start : start + _PAGE] for start in range(0, len(stamps), _PAGE))
        with self.engine.connect() as connection:
            return {
                stamp for page in pages for stamp in connection.scalars(select(files).where(files.c.stamp.in_(page)))
            }

    def add_stamps(self, stamps: Collection[str]) -> None:
        with self.engine.begin() as connection:
            self._add_stamps(connection, stamps)

    def _add_stamps(self, connection: Connection, stamps: Collection[str]) -> None:
        if stamps:
            connection.execute(self._insert(files).on_conflict_do_nothing(), [{"stamp": s} for s in sorted(stamps)])

    def _select(
        self, *where: ColumnElement[bool], limit: int | None = None, newest_first: bool = False
    ) -> list[Result]:
        order = results.c.position.desc() if newest_first else results.c.position
        with self.engine.connect() as connection:
            messages = connection.scalars(select(results.c.message).where(*where).order_by(order).limit(limit))
            return [Result.FromString(message) for message in messages]


def _has_id(result_ids: Collection[str]) -> ColumnElement[bool]:
    return results.c.result_id.in_(result_ids)


def _matching(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    named = {"line": wanted.line, "product": wanted.product, "part_id": wanted.part_id, "verdict": wanted.verdict}
    where = [results.c[column] == value for column, value in named.items() if value]
    if wanted.HasField("since"):
        where.append(results.c.decided_us >= wanted.since.ToMicroseconds())
    if wanted.HasField("until"):
        where.append(results.c.decided_us < wanted.until.ToMicroseconds())
    return where


def _attempts_so_far(connection: Connection, line: str, part_ids: list[str]) -> Counter[str]:
    # The line is picked out here: given both, a planner may prefer the index by line, and read the line's whole past.
    query = select(results.c.part_id, results.c.line, func.max(results.c.attempt))
    rows = connection.execute(query.where(results.c.part_id.in_(part_ids)).group_by(results.c.part_id, results.c.line))
    return Counter({part_id: attempt for part_id, its_line, attempt in rows if its_line == line})


def _row(result: Result) -> dict[str, object]:
    copied = ("position", "result_id", "line", "product", "part_id", "attempt", "verdict")
    row = {name: getattr(result, name) for name in copied}
    return row | {"decided_us": result.decided_at.ToMicroseconds(), "message": result.SerializeToString()}
