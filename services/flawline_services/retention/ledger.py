"""Which results need which pictures. A result points at its pictures; deleting one needs the way back."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, select, tuple_

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result, Verdict, View
from flawline_services.index import Index
from flawline_services.index.tables import notes, pictures, results
from flawline_services.retention.progress import reach, reached

_RESULTS_A_STEP = 500
_OBJECTS_A_STEP = 32
_NOTES_LAG_US = 3600 * 10**6  # a note's time is taken before it is recorded, perhaps by another machine's clock


class Need(NamedTuple):
    key: str
    offset: int
    position: int  # of the result
    length: int | None  # None for a whole object
    verdict: Verdict.ValueType
    decided_us: int


class Ledger:
    def __init__(self, index: Index) -> None:
        self._index = index

    def catch_up(self) -> Iterator[None]:
        """With everything that was on record when it began. Yields after each step."""
        after, last = reached(self._index, "pictures"), self._index.last_position()
        while after < last and (page := self._index.page(ResultFilter(), after, _RESULTS_A_STEP)):
            self._add(
                need for result in page for need in _needs(result, result.views, result.decided_at.ToMicroseconds())
            )
            reach(self._index, "pictures", after := page[-1].position)
            yield
        began_us, since_us = time.time_ns() // 1000, reached(self._index, "late views") - _NOTES_LAG_US
        late = select(notes.c.message, results.c.message).where(notes.c.kind == "late_view", notes.c.at_us > since_us)
        with self._index.engine.connect() as connection:
            rows = connection.execute(late.where(results.c.result_id == notes.c.result_id)).all()
        for some in (rows[start : start + _RESULTS_A_STEP] for start in range(0, len(rows), _RESULTS_A_STEP)):
            pairs = ((Note.FromString(note), Result.FromString(result)) for note, result in some)
            self._add(need for note, part in pairs for need in _needs(part, [note.late_view], note.at.ToMicroseconds()))
            yield
        reach(self._index, "late views", began_us)

    def older(self, verdict: int, before_us: int) -> Iterator[set[str]]:
        """A few at a time, the objects with a picture of a part that got this verdict before that time."""
        age, last = (pictures.c.decided_us, pictures.c.position), (0, 0)
        old = select(*age).where(pictures.c.verdict == verdict, pictures.c.decided_us < before_us)
        while True:
            later = old.where(tuple_(*age) > last)
            with self._index.engine.connect() as connection:
                if not (parts := connection.execute(later.order_by(*age).limit(_OBJECTS_A_STEP)).all()):
                    return
                last = parts[-1].decided_us, parts[-1].position
                keys = set(connection.scalars(later.where(tuple_(*age) <= last).with_only_columns(pictures.c.key)))
            yield keys

    def needs(self, keys: Collection[str]) -> dict[str, list[Need]]:
        by_key = defaultdict(list)
        with self._index.engine.connect() as connection:
            for row in connection.execute(select(*pictures.c[Need._fields]).where(pictures.c.key.in_(keys))):
                by_key[row.key].append(Need(*row))
        return by_key

    def notes_on(self, keys: Collection[str]) -> dict[int, list[Note]]:
        """By position and oldest first, for the results that need these objects."""
        needing = results.c.position.in_(select(pictures.c.position).where(pictures.c.key.in_(keys)))
        query = select(results.c.position, notes.c.message).where(needing, notes.c.result_id == results.c.result_id)
        by_position = defaultdict(list)
        with self._index.engine.connect() as connection:
            for position, message in connection.execute(query):
                by_position[position].append(Note.FromString(message))
        return {at: sorted(found, key=lambda note: note.at.ToNanoseconds()) for at, found in by_position.items()}

    def forget(self, needs: Collection[Need]) -> None:
        if needs:
            same = (column == bindparam(column.name) for column in pictures.primary_key)
            with self._index.engine.begin() as connection:
                connection.execute(pictures.delete().where(*same), [need._asdict() for need in needs])

    def _add(self, needs: Iterable[Need]) -> None:
        if rows := [need._asdict() for need in needs]:
            with self._index.engine.begin() as connection:
                connection.execute(self._index.insert(pictures).on_conflict_do_nothing(), rows)


def _needs(result: Result, views: Iterable[View], decided_us: int) -> Iterator[Need]:
    for picture in (picture for view in views for picture in (view.image, view.annotated) if picture.key):
        length = picture.length if picture.HasField("length") else None
        yield Need(picture.key, picture.offset, result.position, length, result.verdict, decided_us)
