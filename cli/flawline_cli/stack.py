"""`flawline stack`: real servers on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from flawline_cli.output import say

app = typer.Typer(help="Start and stop Kafka, MinIO and PostgreSQL on loopback.", no_args_is_help=True)

Folder = Annotated[Path | None, typer.Option("--dir", metavar="DIR", help="For the servers' data, logs and secrets.")]


@app.command()
def up(folder: Folder = None) -> None:
    """Fetch and start the servers, and print the lines to add to a plant file."""
    from flawline_services.stack import Stack, default_folder

    stack = Stack(folder or default_folder())
    settings = stack.up()
    say(f"Kafka, MinIO and PostgreSQL are up, with their data in {stack.folder}. Add this to the plant file:")
    print(f"\n{settings}", end="")  # the new line lets `>> plant.yaml` work on a file that ends without one


@app.command()
def down(folder: Folder = None) -> None:
    """Stop the servers. Their data stays."""
    from flawline_services.stack import Stack, default_folder

    stopped = Stack(folder or default_folder()).down()
    say(f"Stopped {', '.join(stopped)}." if stopped else "No server was running.")
