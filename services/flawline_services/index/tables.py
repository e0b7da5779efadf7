"""Today's schema. A change here needs a step in migrations/versions."""

from sqlalchemy import BigInteger, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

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
    Column("lot", Text, nullable=False, server_default=""),
    Column("model", Text, nullable=False, server_default=""),
    Column("score", Float),
    Index("results_by_id", "result_id", unique=True),
    Index("results_by_part", "part_id", "line", "attempt", unique=True),
    Index("results_by_line", "line", "position"),
    Index("results_by_verdict", "verdict", "position"),
    Index("results_by_time", "decided_us"),
    Index("results_by_lot", "lot", "position"),
    Index("results_by_model", "model", "position"),
)

# Which parts have a defect of which class. Like the tallies and reviews below, it follows from results and notes.
classes = Table(
    "classes",
    metadata,
    Column("label", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)


def _tallies(name: str) -> Table:
    """A row without a label counts every part, and one with a label the parts that have such a defect."""
    return Table(
        name,
        metadata,
        Column("period", BigInteger, primary_key=True, autoincrement=False),  # minutes or hours since 1970, UTC
        *(Column(name, Text, primary_key=True) for name in ("label", "camera", "line", "product", "lot", "model")),
        Column("verdict", Integer, primary_key=True, autoincrement=False),
        *(Column(name, BigInteger, nullable=False) for name in ("parts", "defects", "first_position", "last_position")),
        Column("places", Text, nullable=False),  # see places.py
        sqlite_with_rowid=False,
    )


minutes, hours = _tallies("minute_tallies"), _tallies("hour_tallies")

# Each reviewed part's latest review, beside what a selection asks of its result.
reviews = Table(
    "reviews",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    *(Column(name, Text, nullable=False) for name in ("line", "product", "lot", "model", "part_id")),
    *(Column(name, Integer, nullable=False) for name in ("verdict", "review")),
    *(Column(name, BigInteger, nullable=False) for name in ("decided_us", "at_us")),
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
    Column(
        "revision", BigInteger, nullable=False, server_default="0"
    ),  # counts the batches, to fence off a stale worker
)

# The frames that were taken and do not share their id with a result. `result_id` is empty for a frame of a belt.
frames = Table(
    "frames", metadata, Column("frame_id", Text, primary_key=True), Column("result_id", Text, nullable=False)
)

notes = Table(
    "notes",
    metadata,
    Column("note_id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("line", Text, nullable=False),
    Column("product", Text, nullable=False),
    Column("result_id", Text, nullable=False),
    Column("subject", Text, nullable=False),  # a later note of the same kind and subject supersedes this one
    Column("at_us", BigInteger, nullable=False),
    Column("message", LargeBinary, nullable=False),  # the whole flawline.v1.Note
    Index("notes_by_kind", "kind", "at_us"),
    Index("notes_by_subject", "kind", "subject", "at_us"),
    Index("notes_by_result", "result_id"),
)

# The columns of flawline_services.pulses.Beat.
pulses = Table(
    "pulses",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("line", "camera")),
    *(Column(name, BigInteger, nullable=False) for name in ("at_us", "frame_us")),
    *(Column(name, Text, nullable=False) for name in ("fault", "product", "model")),
)

# Which results need which pictures. Retention fills it from the results, and deletes the rows of expired ones.
pictures = Table(
    "pictures",
    metadata,
    Column("key", Text, primary_key=True),
    *(Column(name, BigInteger, primary_key=True) for name in ("offset", "position")),
    Column("length", BigInteger),  # None for a whole object
    Column("verdict", Integer, nullable=False),
    Column("decided_us", BigInteger, nullable=False),
    Index("pictures_by_age", "verdict", "decided_us", "position"),
)

# The bytes below each folder of the store, as last measured. `hour` counts from 1970; 0 for a folder without a date.
usage = Table(
    "usage",
    metadata,
    Column("folder", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("hour", "bytes", "most_bytes")),
    Index("usage_by_hour", "hour"),
)

# How far each background job has come.
progress = Table(
    "progress", metadata, Column("job", Text, primary_key=True), Column("reached", BigInteger, nullable=False)
)

# The versions of watched files that have a result. It only spares a restart from reading them again.
files = Table("files", metadata, Column("stamp", Text, primary_key=True))
