"""The searchable list of results, on SQLite or PostgreSQL."""

from flawline_services.index.connecting import open_index
from flawline_services.index.queries import Index

__all__ = ["Index", "open_index"]
