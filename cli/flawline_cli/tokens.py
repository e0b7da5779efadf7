"""`flawline tokens`: who may use the gateway and the console."""

import getpass
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.files import printable
from flawline_cli.options import PlantPath
from flawline_cli.output import print_table, say

if TYPE_CHECKING:
    from flawline_services.access import Tokens
    from flawline_services.plant import Plant

app = typer.Typer(help="Create, list and revoke the tokens of the gateway and the console.", no_args_is_help=True)


@app.command()
def create(
    plant_file: PlantPath,
    name: Annotated[str, typer.Argument(metavar="USER", help="The person or system that the records will name.")],
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="viewer, operator or engineer.")] = "viewer",
    lines: Annotated[
        list[str] | None, typer.Option("--line", metavar="LINE", help="Limit it to this line. May be repeated.")
    ] = None,
) -> None:
    """Print a new token. Only its hash is kept."""
    from flawline_services.access import Role
    from flawline_services.plant import load_plant

    plant, granted = load_plant(plant_file), Role.named(role)
    limited = [plant.line(line).name for line in lines or ()]
    print(_tokens(plant).create(name, granted, limited, getpass.getuser()), flush=True)
    say(f"With this token {name} is {granted} on {', '.join(limited) or 'every line'}. It cannot be shown again.")


@app.command("list")
def list_tokens(plant_file: PlantPath) -> None:
    """Show whom each token stands for, and which are revoked."""
    from flawline_services.plant import load_plant

    rows = [
        (
            grant.user.name,
            grant.token_id,
            grant.user.role,
            ", ".join(grant.user.lines) or "all",
            f"{grant.at[:10]} {grant.by}",
            f"{grant.revoked_at[:10]} {grant.revoked_by}",
        )
        for grant in _tokens(load_plant(plant_file)).grants()
    ]
    print_table(["user", "id", "role", "lines", "created", "revoked"], rows)


@app.command()
def revoke(
    plant_file: PlantPath,
    which: Annotated[str, typer.Argument(metavar="ID|USER", help="One token's id, or a user for all of theirs.")],
) -> None:
    """Withdraw tokens. Running servers refuse them within seconds, and end their streams."""
    from flawline_services.plant import load_plant

    for grant in _tokens(load_plant(plant_file)).revoke(which, getpass.getuser()):
        print(printable(f"Revoked {grant.token_id} of {grant.user.name}."))


def _tokens(plant: "Plant") -> "Tokens":
    from flawline_services.access import Tokens
    from flawline_services.store import open_store

    return Tokens(open_store(plant))
