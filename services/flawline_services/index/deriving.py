"""What the index works out as results and notes arrive, so that no question has to read a million rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Table, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite

from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result
from flawline_services.index import places
from flawline_services.index.tables import classes, hours, minutes, notes, results, reviews

MINUTE_US = 60_000_000
HOUR_US = 60 * MINUTE_US

_KEY = [column.name for column in hours.primary_key]
_SHORTEN_EVERY = 32  # results, or defects of one
_ADD_CLASSES = classes.insert()

_Counts = tuple[int, int, int, int, str]
_Tally = tuple[tuple[Any, ...], _Counts]  # a row's key, and its other columns


def insert_for(database: str) -> Callable[[Table], postgresql.Insert | sqlite.Insert]:
    return postgresql.insert if database == "postgresql" else sqlite.insert


def derive_from_results(connection: Connection, new: Sequence[Result]) -> None:
    by_minute = _merged(tally for result in new for tally in _tallies_of(result))
    by_hour = _merged(((period // 60, *rest), counts) for (period, *rest), counts in by_minute)
    for table, tallies in ((minutes, by_minute), (hours, by_hour)):
        rows = [dict(zip(table.c.keys(), (*key, *counts), strict=True)) for key, counts in tallies]
        connection.execute(_adding_to(table, connection.dialect.name), rows)
        if any(result.position % _SHORTEN_EVERY == 0 or len(result.defects) > _SHORTEN_EVERY for result in new):
            _shorten_places(connection, table, sorted({key[0] for key, _ in tallies}))
    if pairs := {(defect.label, result.position) for result in new for defect in result.defects[:]}:
        connection.execute(_ADD_CLASSES, [{"label": label, "position": position} for label, position in pairs])


def derive_from_reviews(connection: Connection, result_ids: Collection[str]) -> None:
    """For parts whose result or review is new."""
    if not result_ids:
        return
    # The kind is picked out here: given both, a planner may prefer to read every review.
    on_record = select(notes.c.kind, notes.c.message).where(notes.c.result_id.in_(result_ids)).order_by(notes.c.at_us)
    found = (Note.FromString(message) for kind, message in connection.execute(on_record) if kind == "review")
    if not (latest := {note.result_id: note for note in found}):
        return
    copied = [results.c[column.name] for column in reviews.c if column.name in results.c]
    rows = []
    for result in connection.execute(select(results.c.result_id, *copied).where(results.c.result_id.in_(latest))):
        row = result._asdict()
        note = latest[row.pop("result_id")]
        rows.append(row | {"review": note.review.verdict, "at_us": note.at.ToMicroseconds()})
    if rows:
        insert = insert_for(connection.dialect.name)(reviews)
        newer = {name: insert.excluded[name] for name in ("review", "at_us")}
        upsert = insert.on_conflict_do_update(
            index_elements=["position"], set_=newer, where=reviews.c.at_us <= insert.excluded.at_us
        )
        connection.execute(upsert, rows)


def _tallies_of(result: Result) -> Iterator[_Tally]:
    """One for the part and one for each defect, of which the first of each class counts the part."""
    period, position = result.decided_at.seconds // 60, result.position
    of_part = result.line, result.product, result.lot, result.model, result.verdict
    yield (period, "", "", *of_part), (1, 0, position, position, "")
    counted, views = {""}, {view.camera: view for view in result.views[::-1]}
    for defect in result.defects[:]:
        label, camera = defect.label, defect.camera or result.camera
        place = places.place_of(defect, views[camera]) if camera in views else ""
        yield (period, label, camera, *of_part), (int(label not in counted), 1, position, position, place)
        counted.add(label)


def _merged(tallies: Iterable[_Tally]) -> list[_Tally]:
    """Sorted, so that two writers take their locks in one order."""
    by_key: dict[tuple[Any, ...], list[_Counts]] = {}
    for key, counts in tallies:
        by_key.setdefault(key, []).append(counts)
    merged = []
    for key in sorted(by_key):
        parts, defects, firsts, lasts, their_places = zip(*by_key[key], strict=True)
        merged.append((key, (sum(parts), sum(defects), min(firsts), max(lasts), "".join(their_places))))
    return merged


def _shorten_places(connection: Connection, table: Table, periods: list[int]) -> None:
    for *key, long in connection.execute(_long_places(table), {"periods": periods}).all():
        same_key = (table.c[name] == value for name, value in zip(_KEY, key, strict=True))
        connection.execute(table.update().where(*same_key).values(places=places.shortened(long)))


@cache
def _adding_to(table: Table, database: str) -> Executable:
    insert = insert_for(database)(table)
    least, greatest = (func.least, func.greatest) if database == "postgresql" else (func.min, func.max)
    sums = {name: table.c[name] + insert.excluded[name] for name in ("parts", "defects", "places")}
    ends = {
        "first_position": least(table.c.first_position, insert.excluded.first_position),
        "last_position": greatest(table.c.last_position, insert.excluded.last_position),
    }
    return insert.on_conflict_do_update(index_elements=_KEY, set_=sums | ends)


@cache
def _long_places(table: Table) -> Executable:
    is_long = table.c.period.in_(bindparam("periods")), func.length(table.c.places) > places.LONGEST
    return select(*table.primary_key, table.c.places).where(*is_long).with_for_update()
