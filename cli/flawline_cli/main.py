"""The entry point. Commands import what they need when they run, so that each starts quickly."""

import sys

import typer

from flawline.errors import FlawlineError
from flawline_cli import data
from flawline_cli.output import COULD_NOT_START, say

app = typer.Typer(
    help="Visual inspection for production lines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data.app, name="data")


def main() -> None:
    try:
        app()
    except (FlawlineError, OSError) as error:
        say(f"error: {error}")
        sys.exit(COULD_NOT_START)
