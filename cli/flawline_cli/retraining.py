"""`flawline retrain`."""

import getpass
import math
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline.files import printable, write_replacing
from flawline.training.budget import Budget
from flawline_cli.models import Product
from flawline_cli.options import PlantPath
from flawline_cli.output import check_writable, print_json, say
from flawline_cli.training import progress_bar

_START_AND_EXIT_S = 2.5


def retrain(
    plant_file: PlantPath,
    product: Product,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="For the whole command. By default the plant file's, or 5.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", min=1, help="Train this long instead.")] = None,
    anyway: Annotated[bool, typer.Option("--anyway", help="Even if there are too few new labels.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write the gate's report.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="For the history. By default you.")] = None,
) -> None:
    """Train the live model on the product's labels, and put the candidate through the gate."""
    began = time.monotonic()
    from flawline_services.plant import load_plant
    from flawline_services.registry import Registry
    from flawline_services.store import open_store
    from flawline_trainers import retraining
    from flawline_trainers.claims import BusyError

    plant = load_plant(plant_file)
    minutes = plant.product(product).retraining.minutes if minutes is None else minutes
    if not 0 < minutes < math.inf:
        raise FlawlineError("The minutes to train for must be above zero.")
    if report:
        check_writable(report)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that Ray and the claim are let go
    budget = Budget(math.inf if steps else began + 60 * minutes - _START_AND_EXIT_S, steps)
    try:
        with progress_bar() as progress:
            version = retraining.retrain(plant, product, budget, by or getpass.getuser(), anyway, progress)
    except (BusyError, retraining.NothingNewError) as why:
        if as_json:
            print_json({"version": None, "why": str(why)})
        else:
            print(printable(f"{why} Nothing was done."))
        return

    gate, registry = version.gate or {}, Registry(open_store(plant), product)
    if report:
        write_replacing(report, registry.gate_page(version.model))
        say(f"Wrote {report}")
    if as_json:
        print_json({"version": version.number, "model": version.model, "data_version": version.data_version, **gate})
        return
    for title, key in (
        ("Better", "better"),
        ("Worse", "worse"),
        ("Not measured", "unmeasured"),
        ("Refused", "reasons"),
    ):
        for sentence in gate[key]:
            print(printable(f"{title:<12}  {sentence}"))
    name = printable(f"Version {version.number} of {product} ({version.model[:19]})")
    if not gate["passed"]:
        print(f"{name} is refused by the gate. The live model stays.")
    elif registry.history()[-1].shadow == version.model:
        print(f"{name} passed the gate and is in shadow. `flawline models promote` makes it live.")
    else:
        print(f"{name} passed the gate against a model that is no longer live, so it is not in shadow.")
