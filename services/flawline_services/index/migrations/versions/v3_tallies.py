"""Tallies, the lookup by class and the latest reviews, filled from what is on record."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, column, select, table

from flawline.v1.results_pb2 import Result
from flawline_services.index.deriving import derive_from_results, derive_from_reviews

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "classes",
        Column("label", Text, primary_key=True),
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    for tallies in ("minute_tallies", "hour_tallies"):
        op.create_table(
            tallies,
            Column("period", BigInteger, primary_key=True, autoincrement=False),
            *(Column(name, Text, primary_key=True) for name in ("label", "camera", "line", "product", "lot", "model")),
            Column("verdict", Integer, primary_key=True, autoincrement=False),
            *(Column(name, BigInteger, nullable=False) for name in ("parts", "defects")),
            *(Column(name, BigInteger, nullable=False) for name in ("first_position", "last_position")),
            Column("places", Text, nullable=False),
            sqlite_with_rowid=False,
        )
    op.create_table(
        "reviews",
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in ("line", "product", "lot", "model", "part_id")),
        *(Column(name, Integer, nullable=False) for name in ("verdict", "review")),
        *(Column(name, BigInteger, nullable=False) for name in ("decided_us", "at_us")),
    )
    results = table("results", column("position", BigInteger), column("message"))
    connection, after = op.get_bind(), 0
    page = select(results.c.message).order_by(results.c.position).limit(5000)
    while found := [Result.FromString(row) for row in connection.scalars(page.where(results.c.position > after))]:
        derive_from_results(connection, found)
        derive_from_reviews(connection, [result.result_id for result in found])
        after = found[-1].position
