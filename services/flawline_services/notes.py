"""What is on record beside the results: reviews, pins, alarms, changeovers and late views."""

import uuid
from collections.abc import Collection, Sequence
from functools import lru_cache

from google.protobuf import json_format
from sqlalchemy import ColumnElement, Executable, func, select

from flawline.v1.notes_pb2 import Note
from flawline_services.index import Index
from flawline_services.index.tables import notes
from flawline_services.names import identity, slug
from flawline_services.store import Store


class Notes:
    """A `kind` is the name of a field in Note's oneof."""

    def __init__(self, store: Store, index: Index) -> None:
        self._store, self._index = store, index

    def add(self, *new: Note) -> None:
        """Gives each an id and the time, unless it has them. A note whose id is on record is dropped."""
        if new:
            self.keep(new)
            self._index.add_notes(new)

    def keep(self, new: Sequence[Note]) -> None:
        """Into the store alone."""
        for note in new:
            stamp(note)
        lines = "".join(f"{json_format.MessageToJson(note, True, indent=None)}\n" for note in new)
        name = f"{new[0].at.ToDatetime():%Y-%m-%d/%H%M%S}-{slug(identity(*(note.note_id for note in new)))}"
        self._store.put(f"notes/{name}.jsonl", lines.encode())

    def on_parts(self, result_ids: Collection[str]) -> list[Note]:
        """Oldest first."""
        return self._run(_newest_first(notes.c.result_id.in_(result_ids)))[::-1]

    def latest(self, kind: str, count: int | None, *, line: str = "", product: str = "") -> list[Note]:
        """Newest first."""
        return self._run(_latest(kind, count, line, product))

    def standing(self, kind: str, *, line: str = "", product: str = "") -> list[Note]:
        """Those that no later note on the same subject supersedes, newest first."""
        newest = select(notes.c.subject, func.max(notes.c.at_us).label("at_us")).where(*_of(kind, line, product))
        each = newest.group_by(notes.c.subject).subquery()
        is_newest = notes.c.subject == each.c.subject, notes.c.at_us == each.c.at_us
        return self._run(_newest_first(notes.c.kind == kind, *is_newest))

    def _run(self, query: Executable) -> list[Note]:
        with self._index.reading() as connection:
            return [Note.FromString(message) for message in connection.scalars(query)]


def stamp(note: Note) -> None:
    note.note_id = note.note_id or uuid.uuid4().hex
    if not note.HasField("at"):
        note.at.GetCurrentTime()


@lru_cache(maxsize=256)  # each batch asks for its line's changeovers, and building the query takes longest
def _latest(kind: str, count: int | None, line: str, product: str) -> Executable:
    return _newest_first(*_of(kind, line, product), limit=count)


def _newest_first(*where: ColumnElement[bool], limit: int | None = None) -> Executable:
    return select(notes.c.message).where(*where).order_by(notes.c.at_us.desc(), notes.c.note_id).limit(limit)


def _of(kind: str, line: str, product: str) -> list[ColumnElement[bool]]:
    named = {"kind": kind, "line": line, "product": product}
    return [notes.c[column] == value for column, value in named.items() if value]
