"""Deleting pictures when their days are up, and knowing when the store will be full."""

from flawline_services.retention.forecasting import Forecast, forecast
from flawline_services.retention.service import running_retention

__all__ = ["Forecast", "forecast", "running_retention"]
