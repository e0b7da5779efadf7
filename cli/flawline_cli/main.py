"""The entry point. Commands import what they need when they run, so that each starts quickly."""

import io
import logging
import os
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import cv2
import typer

from flawline.errors import FlawlineError
from flawline_cli import (
    calibrating,
    data,
    demo,
    inspecting,
    labels,
    models,
    plant,
    replay,
    results,
    retraining,
    stack,
    stored,
    tokens,
    training,
)
from flawline_cli.output import COULD_NOT_START, say
from flawline_services.logs import log_json_if_wanted

log = logging.getLogger(__name__)

_CLUSTER_PACKAGES = {"kafka", "minio", "psutil", "psycopg", "platformdirs", "pyarrow", "rattler", "ray", "urllib3"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(training.train)
app.command("eval")(training.evaluate)
app.command()(calibrating.calibrate)
app.command()(training.export)
app.command()(inspecting.inspect)
app.command()(plant.check)
app.command()(plant.run)
app.command()(plant.changeover)
app.command()(results.results)
app.command()(replay.replay)
app.command()(retraining.retrain)
app.command()(stored.migrate)
app.command()(stored.reindex)
app.add_typer(data.app, name="data")
app.add_typer(labels.app, name="labels")
app.add_typer(models.app, name="models")
app.add_typer(stack.app, name="stack")
app.add_typer(tokens.app, name="tokens")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"flawline {version('flawline')}")
        raise typer.Exit


@app.callback()
def flawline(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Visual inspection for production lines."""


class _Notices(logging.Handler):
    """Writes to whatever standard error is at the moment, which a progress bar swaps."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        say(kind + self.format(record))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names survive a pipe or a file, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for package in ("flawline", "flawline_services", "flawline_trainers", "flawline_cli"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_Notices())
        logging.getLogger(package).propagate = False
    # These libraries would repeat, in their own words, what a verdict's reason or our error says.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    warnings.filterwarnings("ignore", module="PIL")
    cv2.setNumThreads(0)  # each of our threads has a core already
    try:
        log_json_if_wanted()
        app()
    except (FlawlineError, OSError) as error:
        log.error("%s", error)
        sys.exit(COULD_NOT_START)
    except ModuleNotFoundError as error:
        if error.name not in _CLUSTER_PACKAGES:
            raise
        log.error('servers need the package %s. In a clone of Flawline: pip install ".[cluster]"', error.name)
        sys.exit(COULD_NOT_START)
