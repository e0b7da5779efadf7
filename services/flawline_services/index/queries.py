"""Recording results in the index, and reading them in commit order."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from sqlalchemy import BindParameter, ColumnElement, Connection, Engine, Executable, Table, bindparam, func, select

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result
from flawline.v1.stages_pb2 import TrackerState
from flawline_services.index.deriving import derive_from_results, derive_from_reviews, insert_for
from flawline_services.index.tables import commit_order, files, frames, lines, notes, results
from flawline_services.names import identity

_PAGE = 1000

# Each batch runs these. Building a statement takes longer than running it, which a lone frame would feel.
_IDS: BindParameter[list[str]] = bindparam("ids", expanding=True)
_TAKE_TURN = commit_order.update().values(last_position=commit_order.c.last_position).returning(commit_order)
_MOVE_UP = (
    commit_order.update()
    .where(commit_order.c.last_position < bindparam("last"))
    .values(last_position=bindparam("last"))
)
_RECORDED = select(results.c.result_id, results.c.result_id.label("its_own")).where(results.c.result_id.in_(_IDS))
_TAKEN = _RECORDED.union_all(select(frames).where(frames.c.frame_id.in_(_IDS)))
_ADD_RESULTS = results.insert()
_CHECKPOINT = select(lines).where(lines.c.line == bindparam("name"))
_MOVE_ON = (
    lines.update()
    .where(lines.c.line == bindparam("name"))
    .values(revision=lines.c.revision + 1)
    .returning(lines.c.revision)
)
# The line is picked out afterwards: given both, a planner may prefer the index by line, and read the line's whole past.
_ATTEMPTS = (
    select(results.c.part_id, results.c.line, func.max(results.c.attempt))
    .where(results.c.part_id.in_(_IDS))
    .group_by(results.c.part_id, results.c.line)
)


@dataclass(frozen=True)
class Checkpoint:
    """Where a line stands: its latest batch, and the tracker's state after it."""

    positions: range
    state: TrackerState
    revision: int


@dataclass(frozen=True)
class Batch:
    """What is recorded in one transaction."""

    results: Sequence[Result]
    state: TrackerState = field(default_factory=TrackerState)
    frames: Mapping[str, str] = field(default_factory=dict)  # rows of that table
    file_stamps: Collection[str] = ()
    notes: Sequence[Note] = ()
    revision: int | None = None  # of the checkpoint that it follows from


class OvertakenError(Exception):
    """Another worker has recorded a batch of the line meanwhile, so this one's state is out of date."""


class Index:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.insert = insert_for(engine.name)
        # For single queries. A transaction around one would take two more round trips to a server.
        self.reading = (engine.execution_options(isolation_level="AUTOCOMMIT") if engine.url.host else engine).connect

    def __str__(self) -> str:
        url = self.engine.url
        return f"postgresql://{url.host}:{url.port or 5432}/{url.database}" if url.host else str(url.database)

    def close(self) -> None:
        self.engine.dispose()

    def record(self, line: str, batch: Batch) -> list[Result]:
        """Give positions and attempts to the results whose id has none yet, and return those: the winners."""
        with self.engine.begin() as connection:
            last = connection.execute(_TAKE_TURN).scalar_one()
            taken = set(connection.scalars(_RECORDED, {"ids": [result.result_id for result in batch.results]}))
            winners = [result for result in batch.results if result.result_id not in taken]
            so_far = connection.execute(_ATTEMPTS, {"ids": [result.part_id for result in winners]})
            attempts = Counter({part_id: attempt for part_id, its_line, attempt in so_far if its_line == line})
            for position, result in enumerate(winners, last + 1):
                attempts[result.part_id] += 1
                result.position, result.attempt = position, attempts[result.part_id]
            self._move_on(connection, line, batch, winners)
            self._add(connection, replace(batch, results=winners))
        return winners

    def restore(self, batch: Batch) -> None:
        """For results that have their positions and attempts."""
        with self.engine.begin() as connection:
            self._add(connection, batch)
            derive_from_reviews(connection, [result.result_id for result in batch.results])  # notes may come first

    def add_notes(self, new: Sequence[Note]) -> None:
        self.restore(Batch([], notes=new))

    def checkpoint(self, line: str) -> Checkpoint:
        with self.reading() as connection:
            row = connection.execute(_CHECKPOINT, {"name": line}).first()
        if not row:
            return Checkpoint(range(0), TrackerState(), 0)
        positions = range(row.first_position, row.last_position + 1)
        return Checkpoint(positions, TrackerState.FromString(row.tracker_state), row.revision)

    def taken(self, frame_ids: Collection[str]) -> dict[str, str]:
        """For each of these frames that the tracker has had, the id that its part's result has or will have."""
        with self.reading() as connection:
            return dict(connection.execute(_TAKEN, {"ids": list(frame_ids)}).all())

    def result_of_frame(self, frame_id: str) -> Result | None:
        return next(iter(self.find(self.taken([frame_id]).values())), None)

    def find(self, result_ids: Collection[str]) -> list[Result]:
        return self._select(results.c.result_id.in_(result_ids)) if result_ids else []

    def at(self, positions: range) -> list[Result]:
        return self._select(results.c.position.between(positions.start, positions.stop - 1))

    def page(self, wanted: ResultFilter, after: int, size: int, lines: Collection[str] = ()) -> list[Result]:
        """If any `lines` are named, only theirs."""
        among = [results.c.line.in_(lines)] if lines else []
        return self._select(results.c.position > after, *_matching(wanted), *among, limit=size)

    def every(self, wanted: ResultFilter) -> Iterator[Result]:
        after = 0
        while page := self.page(wanted, after, _PAGE):
            yield from page
            after = page[-1].position

    def latest(self, wanted: ResultFilter, count: int) -> list[Result]:
        return self._select(*_matching(wanted), limit=count, newest_first=True)[::-1]

    def count_verdicts(self, wanted: ResultFilter, after: int = 0) -> Counter[int]:
        query = select(results.c.verdict, func.count()).where(results.c.position > after, *_matching(wanted))
        with self.reading() as connection:
            return Counter(dict(connection.execute(query.group_by(results.c.verdict)).all()))

    def last_position(self) -> int:
        with self.reading() as connection:
            return int(connection.execute(select(commit_order.c.last_position)).scalar_one())

    def known_stamps(self, stamps: Sequence[str]) -> set[str]:
        pages = (stamps[start : start + _PAGE] for start in range(0, len(stamps), _PAGE))
        with self.reading() as connection:
            return {
                stamp for page in pages for stamp in connection.scalars(select(files).where(files.c.stamp.in_(page)))
            }

    def add_stamps(self, stamps: Collection[str]) -> None:
        self.restore(Batch([], file_stamps=stamps))

    def _move_on(self, connection: Connection, line: str, batch: Batch, winners: Sequence[Result]) -> None:
        stand: dict[str, object] = {"tracker_state": batch.state.SerializeToString()}
        if winners:
            stand |= {"first_position": winners[0].position, "last_position": winners[-1].position}
        if not (revision := connection.scalar(_MOVE_ON, stand | {"name": line})):
            revision, first = 1, {"line": line, "first_position": 0, "last_position": -1, "revision": 1}
            connection.execute(lines.insert(), first | stand)
        if batch.revision not in (None, revision - 1):
            raise OvertakenError(f"another worker has taken over {line}")

    def _add(self, connection: Connection, batch: Batch) -> None:
        if batch.results:
            connection.execute(_ADD_RESULTS, [_row(result) for result in batch.results])
            derive_from_results(connection, batch.results)
            connection.execute(_MOVE_UP, {"last": max(result.position for result in batch.results)})
        for table, rows in (
            (files, [{"stamp": stamp} for stamp in sorted(batch.file_stamps)]),
            (frames, [{"frame_id": frame, "result_id": result} for frame, result in batch.frames.items()]),
            (notes, [_note_row(note) for note in batch.notes]),
        ):
            if rows:
                connection.execute(_adding_new(table, self.engine.name), rows)
        derive_from_reviews(connection, [note.result_id for note in batch.notes if note.HasField("review")])

    def _select(
        self, *where: ColumnElement[bool], limit: int | None = None, newest_first: bool = False
    ) -> list[Result]:
        order = results.c.position.desc() if newest_first else results.c.position
        with self.reading() as connection:
            messages = connection.scalars(select(results.c.message).where(*where).order_by(order).limit(limit))
            return [Result.FromString(message) for message in messages]


@cache
def _adding_new(table: Table, database: str) -> Executable:
    return insert_for(database)(table).on_conflict_do_nothing()


def _matching(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    named = ("line", "product", "part_id", "verdict", "lot", "model")
    where = [results.c[column] == value for column in named if (value := getattr(wanted, column))]
    if wanted.HasField("since"):
        where.append(results.c.decided_us >= wanted.since.ToMicroseconds())
    if wanted.HasField("until"):
        where.append(results.c.decided_us < wanted.until.ToMicroseconds())
    return where


def _row(result: Result) -> dict[str, object]:
    copied = ("position", "result_id", "line", "product", "part_id", "attempt", "verdict", "lot", "model")
    row = {name: getattr(result, name) for name in copied}
    row["score"] = result.score if result.HasField("score") else None
    return row | {"decided_us": result.decided_at.ToMicroseconds(), "message": result.SerializeToString()}


def _note_row(note: Note) -> dict[str, object]:
    about = note.line, note.product, note.alarm.name, note.alarm.camera, note.shadow_count.model, note.expiry.verdict
    return {name: getattr(note, name) for name in ("note_id", "line", "product", "result_id")} | {
        "kind": note.WhichOneof("kind"),
        "subject": note.result_id or identity(*about),
        "at_us": note.at.ToMicroseconds(),
        "message": note.SerializeToString(),
    }
