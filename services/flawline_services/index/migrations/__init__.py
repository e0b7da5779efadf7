"""Alembic's steps from an empty database to the schema in tables.py."""

REVISION = "4"
