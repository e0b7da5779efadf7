"""The tracker: a function from (state, batch) to (state, finished parts)."""

from flawline_services.tracking.stage import Track, open_views

__all__ = ["Track", "open_views"]
