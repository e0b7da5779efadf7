"""`flawline models`: which model judges each product."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError, suggest
from flawline.model import Model
from flawline.modelfile import ModelFile
from flawline_cli.options import PlantPath
from flawline_cli.output import print_table

if TYPE_CHECKING:
    from flawline_services.registry import Registry

app = typer.Typer(help="List and change a product's models.", no_args_is_help=True)

Product = Annotated[str, typer.Argument(metavar="PRODUCT")]


@app.command("list")
def list_models(plant_file: PlantPath, product: Product) -> None:
    """Show the product's history. The last row is the live model."""
    registry = _registry(plant_file, product)
    versions = registry.versions()
    rows = [(m.action, versions.index(m.model) + 1, m.model[:19], m.at, m.by) for m in registry.history()]
    print_table(["action", "version", "model", "at", "by"], rows)


@app.command()
def promote(
    plant_file: PlantPath,
    product: Product,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A version's number, or a .flawline file.")],
) -> None:
    """Make a model the live one, from the next start of `flawline run`."""
    registry = _registry(plant_file, product)
    versions = registry.versions()
    if version.isdecimal() and not 1 <= int(version) <= len(versions):
        raise FlawlineError(f'"{product}" has no version {version}; it has {len(versions)}.')
    file = registry.load(versions[int(version) - 1]) if version.isdecimal() else ModelFile.read(Path(version))
    Model(file)  # refuses a graph that does not load
    registry.promote(file)
    _announce(registry, product, file)


@app.command()
def rollback(plant_file: PlantPath, product: Product) -> None:
    """Undo the latest promotion, from the next start of `flawline run`."""
    registry = _registry(plant_file, product)
    _announce(registry, product, registry.rollback())


def _registry(plant_file: Path, product: str) -> "Registry":
    from flawline_services.plant import load_plant
    from flawline_services.registry import Registry
    from flawline_services.store import open_store

    plant = load_plant(plant_file)
    if product not in plant.products:
        raise FlawlineError(f'There is no product "{product}". {suggest(product, plant.products)}')
    registry = Registry(open_store(plant), product)
    if not registry.history():
        registry.live(plant.products[product].model)
    return registry


def _announce(registry: "Registry", product: str, file: ModelFile) -> None:
    number = registry.versions().index(file.hash) + 1
    print(f"Version {number} of {product} ({file.hash[:19]}) is live from the next start of `flawline run`.")
