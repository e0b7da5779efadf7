"""`flawline models`: which model judges each product."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.files import printable
from flawline.modelfile import ModelFile
from flawline_cli.options import PlantPath
from flawline_cli.output import print_table

if TYPE_CHECKING:
    from flawline_services.registry import Registry, Version

app = typer.Typer(help="List and change a product's models.", no_args_is_help=True)

Product = Annotated[str, typer.Argument(metavar="PRODUCT")]
Why = Annotated[str, typer.Option(metavar="TEXT", help="The reason, for the history.")]


@app.command("list")
def list_models(plant_file: PlantPath, product: Product) -> None:
    """Show the product's versions, and who moved which and why."""
    from flawline_services.backends import open_records
    from flawline_services.plant import load_plant
    from flawline_services.shadow import shadow_status

    registry = _registry(plant_file, product)
    history, versions = registry.history(), {version.model: version for version in registry.versions()}
    states = {history[-1].shadow: "shadow", history[-1].model: "live"}
    rows = [
        (
            version.number,
            states.get(model, ""),
            model[:19],
            version.recipe,
            versions[version.parent].number if version.parent else "",
            f"{version.metrics['map50']:.3f}" if version.metrics.get("map50") is not None else "",
            ("passed" if version.gate["passed"] else "refused") if version.gate else "",
        )
        for model, version in versions.items()
    ]
    print_table(["version", "state", "model", "recipe", "parent", "val mAP50", "gate"], rows)
    print()
    for move in history:
        why = f": {move.why}" if move.why else ""
        print(printable(f"{move.at}  {move.action} version {versions[move.subject].number}, by {move.by}{why}"))
    with open_records(plant := load_plant(plant_file)) as records:
        if status := shadow_status(records, product):
            print(f"\n{status.summary(plant.product(product).auto_promote)}")


@app.command()
def promote(
    plant_file: PlantPath,
    product: Product,
    version: Annotated[
        str | None,
        typer.Argument(
            metavar="[VERSION]", help="A version's number or a .flawline file. By default the one that passed the gate."
        ),
    ] = None,
    why: Why = "",
) -> None:
    """Make a model the live one. Running lines take it up between parts."""
    wanted = ModelFile.read(Path(version)) if version and not version.isdecimal() else version
    _announce(product, _registry(plant_file, product).promote(wanted, getpass.getuser(), why))


@app.command()
def rollback(plant_file: PlantPath, product: Product, why: Why = "") -> None:
    """Undo the latest promotion."""
    _announce(product, _registry(plant_file, product).rollback(getpass.getuser(), why))


def _registry(plant_file: Path, product: str) -> "Registry":
    from flawline_services.plant import load_plant
    from flawline_services.registry import open_registry
    from flawline_services.store import open_store

    plant = load_plant(plant_file)
    return open_registry(plant, open_store(plant), product)


def _announce(product: str, version: "Version") -> None:
    print(f"Version {version.number} of {product} ({version.model[:19]}) is live.")
