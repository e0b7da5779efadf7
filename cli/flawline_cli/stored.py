"""`flawline migrate` and `reindex`: looking after what a plant has stored."""

import typer

from flawline_cli.options import PlantPath
from flawline_cli.output import SOME_INPUT_FAILED, say


def migrate(plant_file: PlantPath) -> None:
    """Create or update the topics, bucket and tables, and register the first models. `run` does so too."""
    from flawline_services.backends import open_backends
    from flawline_services.plant import load_plant
    from flawline_services.shelf import stock_shelf

    plant = load_plant(plant_file)
    with open_backends(plant) as backends:
        print(f"store: {backends.store}\nindex: {backends.index}\nbus: {backends.bus}")
        for product in plant.products:
            print(f"model of {product}: {stock_shelf(plant, product, backends.store).model}")


def reindex(plant_file: PlantPath) -> None:
    """Fill the index from the store. Stop the plant first."""
    from flawline_services import reindexing
    from flawline_services.backends import open_records
    from flawline_services.plant import load_plant

    with open_records(load_plant(plant_file)) as records:
        done = reindexing.reindex(records.store, records.index)
    print(f"Added {done.results:,} results to {records.index}, which has all {done.notes:,} notes of the store.")
    for place in done.damaged:
        say(f"error: {place} in the store is damaged, and was left out.")
    if done.damaged:
        raise typer.Exit(SOME_INPUT_FAILED)
