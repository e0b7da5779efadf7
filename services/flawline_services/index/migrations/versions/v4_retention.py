"""What retention keeps track of. It fills them itself."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "pictures",
        Column("key", Text, primary_key=True),
        *(Column(name, BigInteger, primary_key=True) for name in ("offset", "position")),
        Column("length", BigInteger),
        Column("verdict", Integer, nullable=False),
        Column("decided_us", BigInteger, nullable=False),
    )
    op.create_index("pictures_by_age", "pictures", ["verdict", "decided_us", "position"])
    op.create_table(
        "usage",
        Column("folder", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("hour", "bytes", "most_bytes")),
    )
    op.create_index("usage_by_hour", "usage", ["hour"])
    op.create_table("progress", Column("job", Text, primary_key=True), Column("reached", BigInteger, nullable=False))
