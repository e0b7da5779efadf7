"""`flawline labels`: what a product is retrained on."""

import getpass
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flawline.files import printable
from flawline_cli.models import Product
from flawline_cli.options import LabelledFolder, PlantPath
from flawline_cli.output import SOME_INPUT_FAILED, print_json, print_table, print_verdict

if TYPE_CHECKING:
    from flawline_services.labels import Label, Labels

app = typer.Typer(help="Add and list the labels that a product is retrained on.", no_args_is_help=True)


@app.command("import")
def import_labels(
    plant_file: PlantPath,
    product: Product,
    folder: LabelledFolder,
    bit_depth: Annotated[
        int | None, typer.Option(metavar="N", min=8, max=16, help="Of 16-bit files. By default the cameras'.")
    ] = None,
) -> None:
    """Add a folder of labelled images. They keep its splits, and duplicates are dropped."""
    from flawline.data.selection import log_problems
    from flawline.training.memory import Memory
    from flawline_services.label_folders import import_folder
    from flawline_services.labels import Labels
    from flawline_services.plant import load_plant
    from flawline_services.registry import open_registry
    from flawline_services.store import open_store

    plant = load_plant(plant_file)
    registry = open_registry(plant, store := open_store(plant), product)
    live = Memory.from_card(registry.load(registry.history()[-1].model).card)
    imported = import_folder(Labels(store, product), folder, getpass.getuser(), live, bit_depth)
    log_problems(imported.problems)
    if imported.added:
        _print_counts(imported.added)
    corrected = f", {imported.corrected:,} of them corrections" if imported.corrected else ""
    print(
        f"Imported {len(imported.added):,} labelled images{corrected}, and dropped {imported.duplicates:,} duplicates."
    )
    if imported.kept_split:
        print(f"{imported.kept_split:,} images stay in the split that they had before.")
    if any(problem.left_out for problem in imported.problems):
        raise typer.Exit(SOME_INPUT_FAILED)


@app.command("list")
def list_labels(
    plant_file: PlantPath,
    product: Product,
    as_json: Annotated[bool, typer.Option("--json", help="Print every label ever given, oldest first.")] = False,
) -> None:
    """Count the labelled images by class and split."""
    labels = _labels(plant_file, product)
    if not as_json:
        _print_counts(labels.current())
        return
    history = labels.history()
    latest = {label.sha256: label for label in history}
    for label in history:
        print_json(label.to_json() | {"superseded": latest[label.sha256] is not label})


@app.command()
def export(
    plant_file: PlantPath,
    product: Product,
    destination: Annotated[Path, typer.Argument(metavar="DST", help="A new or empty folder.")],
    to: Annotated[Literal["voc", "yolo", "coco", "dota"], typer.Option(help="The format.")] = "coco",
) -> None:
    """Write the images with their latest labels, as `flawline train` and `eval` take them."""
    from flawline_services.label_folders import export_folder

    count = export_folder(_labels(plant_file, product), destination, to)
    print(printable(f"Wrote {count:,} labelled images to {destination}."))


@app.command()
def queue(
    plant_file: PlantPath,
    product: Product,
    count: Annotated[int, typer.Option(metavar="N", help="How many parts.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """List the parts that are worth labelling next."""
    from flawline_services import messages
    from flawline_services.backends import open_records
    from flawline_services.label_queue import label_queue
    from flawline_services.plant import load_plant

    plant = load_plant(plant_file)
    plant.product(product)
    with open_records(plant) as records:
        for suggestion in label_queue(records, product, count):
            result = suggestion.result
            if as_json:
                print_json(messages.to_json(result) | {"why": suggestion.why})
            else:
                print_verdict(messages.VERDICTS[result.verdict], result.line, result.part_id, suggestion.why)


def _labels(plant_file: Path, product: str) -> "Labels":
    from flawline_services.labels import Labels
    from flawline_services.plant import load_plant
    from flawline_services.store import open_store

    plant = load_plant(plant_file)
    plant.product(product)
    return Labels(open_store(plant), product)


def _print_counts(labels: Sequence["Label"]) -> None:
    from flawline.data.dataset import SPLITS

    counts = Counter((name, label.split) for label in labels for name in label.classes or ["(good)"])
    totals = Counter(label.split for label in labels)
    rows = [[name, *(counts[name, split] for split in SPLITS)] for name in sorted({name for name, _ in counts})]
    print_table(["images with", *SPLITS], [*rows, ["(all)", *(totals[split] for split in SPLITS)]])
