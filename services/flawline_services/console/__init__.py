"""The web console, where people watch lines, review parts and answer complaints."""

from flawline_services.console.server import running_console

__all__ = ["running_console"]
