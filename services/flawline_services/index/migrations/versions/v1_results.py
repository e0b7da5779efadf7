"""Results, their commit order, and where each line stands."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "results",
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in ("result_id", "line", "product", "part_id")),
        *(Column(name, Integer, nullable=False) for name in ("attempt", "verdict")),
        Column("decided_us", BigInteger, nullable=False),
        Column("message", LargeBinary, nullable=False),
    )
    op.create_index("results_by_id", "results", ["result_id"], unique=True)
    op.create_index("results_by_part", "results", ["part_id", "line", "attempt"], unique=True)
    op.create_index("results_by_line", "results", ["line", "position"])
    op.create_index("results_by_verdict", "results", ["verdict", "position"])
    op.create_index("results_by_time", "results", ["decided_us"])
    commit_order = op.create_table("commit_order", Column("last_position", BigInteger, nullable=False))
    op.bulk_insert(commit_order, [{"last_position": 0}])
    op.create_table(
        "lines",
        Column("line", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("first_position", "last_position")),
        Column("tracker_state", LargeBinary, nullable=False),
    )
    op.create_table("files", Column("stamp", Text, primary_key=True))
