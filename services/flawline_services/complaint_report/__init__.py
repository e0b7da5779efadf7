"""A complaint for people outside the plant, and for programs."""

from flawline_services.complaint_report.page import render_report
from flawline_services.complaint_report.record import report_json

__all__ = ["render_report", "report_json"]
