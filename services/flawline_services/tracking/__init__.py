"""The tracker: a function from (state, batch) to (state, finished parts)."""

from flawline_services.tracking.stage import Track, has_overdue, open_views

__all__ = ["Track", "has_overdue", "open_views"]
