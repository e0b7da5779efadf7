"""Counting selected results from the tallies, whose windows have to begin and end on whole minutes."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from sqlalchemy import BigInteger, ColumnElement, func, select

from flawline_services.index import places
from flawline_services.index.deriving import HOUR_US, MINUTE_US
from flawline_services.index.queries import Index
from flawline_services.index.selection import Selection
from flawline_services.index.tables import hours, reviews


@dataclass(frozen=True)
class ClassCount:
    """A part is counted under the camera that saw its strongest defect of the class."""

    label: str
    product: str
    camera: str
    parts: int
    defects: int
    places: places.Grid


def count_by_window(index: Index, selection: Selection) -> list[Counter[int]]:
    """Parts by verdict."""
    counts = [Counter[int]() for _ in selection.windows]
    with index.engine.connect() as connection:
        for table, where in selection.among_tallies():
            sums = (_sum(table.c.parts, table.c.verdict == verdict) for verdict in range(1, 5))
            query = select(table.c.period, *sums).where(*where, table.c.label == selection.label)
            for period, *by_verdict in connection.execute(query.group_by(table.c.period)).all():
                window = selection.window_of(period * (HOUR_US if table is hours else MINUTE_US))
                if window is None:
                    raise ValueError("a window begins within a minute")
                for verdict, parts in enumerate(by_verdict, 1):
                    if parts:
                        counts[window][verdict] += parts
    return counts


def count_parts(index: Index, selection: Selection) -> int:
    with index.engine.connect() as connection:
        return sum(
            connection.scalar(select(_sum(table.c.parts)).where(*where, table.c.label == selection.label)) or 0
            for table, where in selection.among_tallies()
        )


def count_classes(index: Index, selection: Selection) -> list[ClassCount]:
    """Several may have the same class, product and camera."""
    counts = []
    with index.engine.connect() as connection:
        for table, where in selection.among_tallies():
            key = table.c.label, table.c.product, table.c.camera
            query = select(*key, _sum(table.c.parts), _sum(table.c.defects), func.aggregate_strings(table.c.places, ""))
            labelled = table.c.label == selection.label if selection.label else table.c.label != ""
            rows = connection.execute(query.where(*where, labelled).group_by(*key))
            for label, product, camera, parts, defects, text in rows:
                counts.append(ClassCount(label, product, camera, parts, defects, places.to_grid(text or "")))
    return counts


def count_reviews(index: Index, selection: Selection) -> Counter[tuple[int, int]]:
    """Parts by their recorded verdict and their latest review's."""
    pair, where = (reviews.c.verdict, reviews.c.review), selection.among_parts(reviews)
    windows = selection.windows
    with index.engine.connect() as connection:
        if all(end == start for (_, end), (start, _) in pairwise(windows)):
            rows = connection.execute(select(*pair, func.count()).where(*where).group_by(*pair))
            return Counter({(verdict, review): parts for verdict, review, parts in rows})
        each = connection.execute(select(*pair, reviews.c.decided_us).where(*where)).all()
    return Counter((verdict, review) for verdict, review, at in each if selection.window_of(at) is not None)


def _sum(column: ColumnElement[int], *where: ColumnElement[bool]) -> ColumnElement[int]:
    return func.sum(column).filter(*where).cast(BigInteger)  # PostgreSQL would give a decimal
