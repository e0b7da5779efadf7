"""Today's schema. A change here needs a step in migrations/versions."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

results = Table(
    "results",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("result_id", Text, nullable=False),
    Column("line", Text, nullable=False),
    Column("product", Text, nullable=False),
    Column("part_id", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("verdict", Integer, nullable=False),
    Column("decided_us", BigInteger, nullable=False),  # since 1970, UTC
    Column("message", LargeBinary, nullable=False),  # the whole flawline.v1.Result
    Index("results_by_id", "result_id", unique=True),
    Index("results_by_part", "part_id", "line", "attempt", unique=True),
    Index("results_by_line", "line", "position"),
    Index("results_by_verdict", "verdict", "position"),
    Index("results_by_time", "decided_us"),
)

# One row. Writers take turns on it, so that positions become visible in order and a watch misses none.
commit_order = Table("commit_order", metadata, Column("last_position", BigInteger, nullable=False))

lines = Table(
    "lines",
    metadata,
    Column("line", Text, primary_key=True),
    Column("first_position", BigInteger, nullable=False),  # of the line's latest batch
    Column("last_position", BigInteger, nullable=False),
    Column("tracker_state", LargeBinary, nullable=False),
)

# The versions of watched files that have a result. It only spares a restart from reading them again.
files = Table("files", metadata, Column("stamp", Text, primary_key=True))
