"""Logs as one JSON object a line, for a log collector. They include a line for each part."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flawline.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.v1.results_pb2 import Result

_PACKAGES = ("flawline", "flawline_services", "flawline_trainers", "flawline_cli")

_parts = logging.getLogger("flawline_parts")  # apart from the packages' loggers, which a terminal shows


def wants_json() -> bool:
    """The environment says so, because Ray's workers inherit it."""
    wanted = os.environ.get("FLAWLINE_LOG_FORMAT") or "text"
    if wanted.lower() not in ("text", "json"):
        raise FlawlineError(f'FLAWLINE_LOG_FORMAT is "{wanted}"; expected text or json.')
    return wanted.lower() == "json"


def log_json_if_wanted() -> None:
    """Takes the place of the handlers that Flawline's loggers have."""
    if not wants_json():
        return
    from pythonjsonlogger.json import JsonFormatter

    path = os.environ.get("FLAWLINE_LOG_FILE")
    handler = logging.FileHandler(path, encoding="utf-8") if path else logging.StreamHandler(sys.__stderr__)
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    for logger in (*map(logging.getLogger, _PACKAGES), _parts):
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)


def log_in_replica() -> None:
    """Serve swaps a replica's standard error for a logger that would drop our warnings. Ray forwards the real one."""
    for logger in map(logging.getLogger, _PACKAGES):
        logger.handlers, logger.propagate = [logging.StreamHandler(sys.__stderr__)], False
        logger.setLevel(logging.INFO)
    log_json_if_wanted()


def log_parts(results: Sequence["Result"]) -> None:
    if not _parts.isEnabledFor(logging.INFO):
        return
    from flawline_services.messages import VERDICTS

    copied = ("part_id", "result_id", "attempt", "line", "product", "lot", "reason", "model", "late")
    for result in results:
        fields = {name: getattr(result, name) for name in copied} | {"verdict": VERDICTS[result.verdict]}
        _parts.info("%s is %s.", result.part_id, fields["verdict"], extra=fields)
