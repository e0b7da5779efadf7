"""Alarms about a line: its rejects, its cameras, and drift from what its model was validated on."""

from flawline_services.health.service import running_health

__all__ = ["running_health"]
