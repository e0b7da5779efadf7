"""Finding selected results. The tallies say between which positions they lie, so rare ones cost no more."""

from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import ColumnElement, exists, func, select

from flawline.v1.results_pb2 import Result
from flawline_services.index.deriving import MINUTE_US
from flawline_services.index.queries import Index
from flawline_services.index.selection import Selection
from flawline_services.index.tables import classes, minutes, results, reviews

_END = 2**62
_STRETCHES = 64  # asked for at a time
_PAGE = 1000


def newest(index: Index, selection: Selection, count: int, before: int = 0, unreviewed: bool = False) -> list[Result]:
    """Newest first, below the position `before` if there is one."""
    return list(islice(newest_first(index, selection, before, unreviewed, count), count))


def newest_first(
    index: Index, selection: Selection, before: int = 0, unreviewed: bool = False, page: int = _PAGE
) -> Iterator[Result]:
    for stretch in _stretches(index, selection, before or _END):
        yield from _read(index, selection, stretch[::-1], page, unreviewed)


def oldest(index: Index, selection: Selection, after: int = 0, unreviewed: bool = False) -> Result | None:
    return next(in_order(index, selection, after, unreviewed, 1), None)


def in_order(
    index: Index, selection: Selection, after: int = 0, unreviewed: bool = False, page: int = _PAGE
) -> Iterator[Result]:
    """Up to the last one that is on record now."""
    ends = [1, _END - 1] if selection.part_id else []
    with index.engine.connect() as connection:
        for table, where in () if ends else selection.among_tallies():
            query = select(func.min(table.c.first_position), func.max(table.c.last_position))
            ends += filter(None, connection.execute(query.where(*where, table.c.label == selection.label)).one())
    positions = range(max(min(ends, default=1), after + 1), max(ends, default=0) + 1)
    return _read(index, selection, positions, page, unreviewed)


def serials_from(index: Index, start: str, count: int, lines: Collection[str] = ()) -> list[str]:
    """Some part ids that begin like this."""
    query = select(results.c.part_id, results.c.line).where(results.c.part_id >= start).order_by(results.c.part_id)
    with index.engine.connect() as connection:
        rows = connection.execute(query.limit(10 * count))
        found = (part_id for part_id, line in rows if part_id.startswith(start) and (not lines or line in lines))
        return list(dict.fromkeys(found))[:count]


def known_classes(index: Index) -> list[str]:
    """Of every defect on record. Each is one step through the lookup."""
    labels, following = [""], select(classes.c.label).order_by(classes.c.label).limit(1)
    with index.engine.connect() as connection:
        while label := connection.scalar(following.where(classes.c.label > labels[-1])):
            labels.append(label)
    return labels[1:]


def first_moment_us(index: Index) -> int | None:
    """The start of the minute in which the first result was decided."""
    with index.engine.connect() as connection:
        minute: int | None = connection.scalar(select(func.min(minutes.c.period)))
    return None if minute is None else minute * MINUTE_US


def reviews_of(index: Index, found: list[Result]) -> dict[int, int]:
    """The latest review's verdict, by position."""
    query = select(reviews.c.position, reviews.c.review).where(reviews.c.position.in_(each.position for each in found))
    with index.engine.connect() as connection:
        return dict(connection.execute(query).all())


def _stretches(index: Index, selection: Selection, before: int) -> Iterator[range]:
    """Positions, from the newest down, between which nothing is selected."""
    if selection.part_id:
        yield range(1, before)
        return
    while True:
        ends = []
        with index.engine.connect() as connection:
            for table, where in selection.among_tallies():
                query = select(table.c.last_position, table.c.first_position).where(*where)
                query = query.where(table.c.label == selection.label, table.c.first_position < before)
                ends += connection.execute(query.order_by(table.c.last_position.desc()).limit(_STRETCHES)).all()
        for last, first in sorted(ends, reverse=True)[:_STRETCHES]:
            if first < before:
                yield range(first, min(last + 1, before))
                before = first
        if len(ends) < _STRETCHES:
            return


def _read(index: Index, selection: Selection, positions: range, page: int, unreviewed: bool) -> Iterator[Result]:
    where: list[ColumnElement[bool]] = selection.among_parts(results)
    if unreviewed:
        where.append(~exists().where(reviews.c.position == results.c.position))
    position = results.c.position + 0 if selection.part_id else results.c.position  # a serial has a better index
    query = select(results.c.message).where(*where).order_by(position if positions.step > 0 else position.desc())
    while positions:
        with index.engine.connect() as connection:
            between = position.between(*sorted((positions[0], positions[-1])))
            found = [Result.FromString(message) for message in connection.scalars(query.where(between).limit(page))]
        yield from (each for each in found if selection.window_of(each.decided_at.ToMicroseconds()) is not None)
        if len(found) < page:
            return
        positions = range(found[-1].position + positions.step, positions.stop, positions.step)
