"""Finding selected results. The tallies say between which positions they lie, so rare ones cost no more."""

from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import ColumnElement, Row, exists, func, select

from flawline.v1.results_pb2 import Result
from flawline_services.index.deriving import HOUR_US, MINUTE_US
from flawline_services.index.queries import Index
from flawline_services.index.selection import Selection, Window
from flawline_services.index.tables import classes, hours, minutes, results, reviews

_END = 2**62
_JUST_READ = 80  # of the newest results for each that is wanted: mostly enough, and quicker than asking the tallies
_GAP = 1000  # results that are quicker to read past than to skip with another query
_FEWEST_TALLIES = 64  # to ask for at once
_PAGE = 1000
_IS_UNREVIEWED = ~exists().where(reviews.c.position == results.c.position)


def newest(index: Index, selection: Selection, count: int, before: int = 0, after: int = 0) -> list[Result]:
    """Newest first, and between two positions if they are given."""
    return list(islice(newest_first(index, selection, before, after, page=count), count))


def newest_first(
    index: Index, selection: Selection, before: int = 0, after: int = 0, unreviewed: bool = False, page: int = _PAGE
) -> Iterator[Result]:
    positions = range(after + 1, before or index.last_position() + 1)
    for stretch in _stretches(index, selection, positions, max(page, _FEWEST_TALLIES)):
        yield from _read(index, selection, stretch[::-1], page, unreviewed)


def oldest(index: Index, selection: Selection, after: int = 0) -> Result | None:
    return next(in_order(index, selection, after, 1), None)


def next_unreviewed(index: Index, selection: Selection, after: int = 0) -> Result | None:
    """The oldest, of a selection with a verdict and one window. It passes the reviewed ones without reading them."""
    query = select(results.c.position).where(results.c.verdict == selection.verdict, _IS_UNREVIEWED)
    while True:
        with index.engine.connect() as connection:
            some = connection.scalars(query.where(results.c.position > after).order_by("position").limit(200)).all()
            own = select(results.c.message).where(results.c.position.in_(some), *selection.among_parts(results))
            message = connection.scalar(own.order_by(results.c.position + 0).limit(1))
        if message or not some:
            return Result.FromString(message) if message else None
        after = some[-1]


def in_order(index: Index, selection: Selection, after: int = 0, page: int = _PAGE) -> Iterator[Result]:
    """Up to the last one that is on record now."""
    ends = [1, _END - 1] if selection.part_id else []
    with index.engine.connect() as connection:
        for table, where in () if ends else selection.among_tallies():
            query = select(func.min(table.c.first_position), func.max(table.c.last_position))
            ends += filter(None, connection.execute(query.where(*where, table.c.label == selection.label)).one())
    positions = range(max(min(ends, default=1), after + 1), max(ends, default=0) + 1)
    return _read(index, selection, positions, page, False)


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


def period_of(index: Index, selection: Selection) -> Window | None:
    """The whole hours in which the selected results were decided."""
    ends: list[int] = []
    with index.engine.connect() as connection:
        for table, where in selection.among_tallies():
            unit = HOUR_US if table is hours else MINUTE_US
            query = select(func.min(table.c.period), func.max(table.c.period) + 1)
            ends += (end * unit for end in connection.execute(query.where(*where)).one() if end is not None)
    return (min(ends), max(ends)) if ends else None


def reviews_of(index: Index, found: list[Result]) -> dict[int, int]:
    """The latest review's verdict, by position."""
    query = select(reviews.c.position, reviews.c.review).where(reviews.c.position.in_(each.position for each in found))
    with index.engine.connect() as connection:
        return dict(connection.execute(query).all())


def _stretches(index: Index, selection: Selection, positions: range, at_once: int) -> Iterator[range]:
    """Those of the positions that may be selected, from the newest down."""
    yield (stretch := positions if selection.part_id else positions[-_JUST_READ * at_once :])
    while (before := stretch.start) > positions.start:
        ends: list[Row[int, int]] = []
        with index.engine.connect() as connection:
            for table, where in selection.among_tallies():
                query = select(table.c.last_position, table.c.first_position).where(*where)
                query = query.where(table.c.label == selection.label, table.c.first_position < before)
                ends += connection.execute(query.order_by(table.c.last_position.desc()).limit(at_once)).all()
        stretch = range(before, before)
        for last, first in sorted(ends, reverse=True)[:at_once]:
            if last < positions.start:
                break
            if last < stretch.start - _GAP:
                yield stretch
                stretch = range(last, last + 1)
            stretch = range(max(min(first, stretch.start), positions.start), stretch.stop)
        yield stretch
        if len(ends) < at_once or stretch.start == before:
            return


def _read(index: Index, selection: Selection, positions: range, page: int, unreviewed: bool) -> Iterator[Result]:
    where: list[ColumnElement[bool]] = selection.among_parts(results)
    if unreviewed:
        where.append(_IS_UNREVIEWED)
    position = results.c.position + 0 if selection.part_id else results.c.position  # a serial has a better index
    query = select(results.c.message).where(*where).order_by(position if positions.step > 0 else position.desc())
    while positions:
        with index.engine.connect() as connection:
            between = position.between(min(positions[0], positions[-1]), max(positions[0], positions[-1]))
            found = [Result.FromString(message) for message in connection.scalars(query.where(between).limit(page))]
        yield from (each for each in found if selection.window_of(each.decided_at.ToMicroseconds()) is not None)
        if len(found) < page:
            return
        positions = range(found[-1].position + positions.step, positions.stop, positions.step)
