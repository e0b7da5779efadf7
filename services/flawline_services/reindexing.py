"""Building the index again from the store, which is the record."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf import json_format

from flawline.errors import FlawlineError
from flawline.threads import map_ordered
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result
from flawline_services import messages
from flawline_services.index import Index
from flawline_services.index.queries import Batch
from flawline_services.store import Store

Record = TypeVar("Record", Result, Note)

_TRANSACTION = 2000  # records


@dataclass
class Reindexed:
    results: int = 0  # those that the index lacked
    notes: int = 0  # all in the store
    damaged: list[str] = field(default_factory=list)  # the places that could not be read


def reindex(store: Store, index: Index) -> Reindexed:
    """Adds whatever the index lacks, so it also completes an old backup or an interrupted run."""
    done = Reindexed()
    for results in _read(store, "results", lambda line: messages.from_json(json.loads(line)), done.damaged):
        known = {result.result_id for result in index.find([result.result_id for result in results])}
        new = list({result.result_id: result for result in results if result.result_id not in known}.values())
        # A belt's frames stay unknown, so that a video which is read again gives the same parts under the same ids.
        joined = {
            view.frame_id: result.result_id
            for result in new
            for view in result.views
            if view.frame_id != result.result_id and not view.HasField("region")
        }
        index.restore(Batch(new, frames=joined))
        done.results += len(new)
    for notes in _read(store, "notes", lambda line: json_format.Parse(line, Note()), done.damaged):
        late = {note.late_view.frame_id: note.result_id for note in notes if note.HasField("late_view")}
        index.restore(Batch([], frames=late, notes=notes))
        done.notes += len(notes)
    return done


def require_indexed(store: Store, index: Index) -> None:
    """On an empty index, the parts in the store would be inspected again and their positions given out twice."""
    if not index.last_position() and store.keys("results") and not index.last_position():
        raise FlawlineError(f"The store has results, but the index at {index} is empty. Run `flawline reindex` first.")


def _read(store: Store, folder: str, parse: Callable[[bytes], Record], damaged: list[str]) -> Iterator[list[Record]]:
    keys = sorted(store.keys(folder), key=lambda key: key.rpartition("/")[2])  # results in commit order
    records: list[Record] = []
    for key, content in zip(keys, map_ordered(store.get, keys), strict=True):
        for number, line in enumerate(content.splitlines(), 1):
            try:
                records.append(parse(line))
            except (AttributeError, TypeError, ValueError, json_format.ParseError):
                damaged.append(f"{key}, line {number}")
        if len(records) >= _TRANSACTION:
            yield records
            records = []
    yield records
