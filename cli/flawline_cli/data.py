"""`flawline data`: check and convert labelled images."""

import typer

app = typer.Typer(help="Check and convert labelled images.", no_args_is_help=True)
