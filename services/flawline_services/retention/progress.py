"""How far each of retention's jobs has come. In a new index all start again, which does no harm."""

from sqlalchemy import select

from flawline_services.index import Index
from flawline_services.index.tables import progress


def reached(index: Index, job: str) -> int:
    with index.engine.connect() as connection:
        return connection.scalar(select(progress.c.reached).where(progress.c.job == job)) or 0


def reach(index: Index, job: str, point: int) -> None:
    row = {"job": job, "reached": point}
    with index.engine.begin() as connection:
        connection.execute(index.insert(progress).values(row).on_conflict_do_update(index_elements=["job"], set_=row))
