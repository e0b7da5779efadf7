"""Parts with several views, notes, and the lines' pulses. Each result gets its one frame as a view."""

from alembic import op
from sqlalchemy import BigInteger, Column, Float, Integer, LargeBinary, Text, bindparam, column, select, table

from flawline.v1.results_pb2 import Result
from flawline_services.messages import add_only_view

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for name in ("lot", "model"):
        op.add_column("results", Column(name, Text, nullable=False, server_default=""))
    op.add_column("results", Column("score", Float))
    _fill_in_results()
    op.create_index("results_by_lot", "results", ["lot", "position"])
    op.create_index("results_by_model", "results", ["model", "position"])
    op.add_column("lines", Column("revision", BigInteger, nullable=False, server_default="0"))
    op.create_table("frames", Column("frame_id", Text, primary_key=True), Column("result_id", Text, nullable=False))
    op.create_table(
        "notes",
        Column("note_id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("kind", "line", "product", "result_id", "subject")),
        Column("at_us", BigInteger, nullable=False),
        Column("message", LargeBinary, nullable=False),
    )
    op.create_index("notes_by_kind", "notes", ["kind", "at_us"])
    op.create_index("notes_by_subject", "notes", ["kind", "subject", "at_us"])
    op.create_index("notes_by_result", "notes", ["result_id"])
    op.create_table(
        "pulses",
        *(Column(name, Text, primary_key=True) for name in ("line", "camera")),
        *(Column(name, BigInteger, nullable=False) for name in ("at_us", "frame_us")),
        *(Column(name, Text, nullable=False) for name in ("fault", "product", "model")),
    )


def _fill_in_results() -> None:
    results = table("results", column("position", Integer), *map(column, ("message", "model", "score")))
    connection, after = op.get_bind(), 0
    page = select(results.c.message).order_by(results.c.position).limit(5000)
    while found := [Result.FromString(row) for row in connection.scalars(page.where(results.c.position > after))]:
        rows = [
            {
                "place": result.position,
                "message": add_only_view(result).SerializeToString(),
                "model": result.model,
                "score": result.score if result.HasField("score") else None,
            }
            for result in found
        ]
        connection.execute(results.update().where(results.c.position == bindparam("place")), rows)
        after = found[-1].position
