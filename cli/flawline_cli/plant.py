"""`flawline run` and `flawline check`."""

import getpass
import logging
import signal
import threading
from contextlib import nullcontext
from typing import Annotated

import typer

from flawline.errors import FlawlineError, suggest
from flawline.files import printable
from flawline.threads import favour_short_waits
from flawline.verdicts import Verdict
from flawline_cli.options import PlantPath
from flawline_cli.output import SOME_INPUT_FAILED, tally

log = logging.getLogger(__name__)


def run(
    plant_file: PlantPath,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Stop once the sources are used up and all is recorded.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVICE", help="ingest, inspection, gateway, console, plc or upkeep. Repeatable."),
    ] = None,
    line: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Read just this line's cameras. May be repeated.")
    ] = None,
) -> None:
    """Inspect what the plant's cameras and clients send, until Ctrl-C."""
    from flawline_services.plant import load_plant
    from flawline_services.running import Service, running_plant
    from flawline_trainers.schedule import running_schedule

    for service in only or ():
        if service not in list(Service):
            raise FlawlineError(f'There is no service "{service}". {suggest(service, Service)}')
    plant, stop = load_plant(plant_file), threading.Event()
    with running_plant(plant, stop, only or list(Service), until_idle, line or ()) as running:
        _stop_on_signals(stop)
        favour_short_waits()
        backends = running.backends
        places: dict[str, object] = {"store": backends.store, "index": backends.index, "bus": backends.bus}
        places |= {f"model of {product}": model for product, model in running.models.items()}
        for name, place in (places | running.addresses).items():
            print(f"{name}: {place}", flush=True)
        if until_idle:
            running.wait_until_idle()
        else:
            with nullcontext() if only else running_schedule(plant_file, plant):
                while not stop.wait(1):  # an endless wait would not notice Ctrl-C on Windows
                    pass
    log.info("Recorded %s", tally(running.recorded))
    if until_idle and running.recorded.get(Verdict.NOT_INSPECTED):
        raise typer.Exit(SOME_INPUT_FAILED)


def changeover(
    plant_file: PlantPath,
    line: Annotated[str, typer.Argument(metavar="LINE")],
    product: Annotated[str, typer.Argument(metavar="PRODUCT")],
    lot: Annotated[str, typer.Option(metavar="NAME", help="For the parts that bring none of their own.")] = "",
) -> None:
    """Change a line's product or lot. Parts that have reached it keep theirs."""
    from flawline_services.backends import open_records
    from flawline_services.plant import load_plant
    from flawline_services.setups import change_over

    plant = load_plant(plant_file)
    with open_records(plant) as records:
        change_over(plant, records.notes, line, product, printable(lot), getpass.getuser())
    print(printable(f"From now on, parts on {line} are {product}{f', lot {lot}' if lot else ''}."))


def check(plant_file: PlantPath) -> None:
    """Try each server, model and camera of a plant, and say what is wrong."""
    from flawline_services.plant import load_plant
    from flawline_services.probing import probe

    all_well = True
    for finding in probe(load_plant(plant_file)):
        print(printable(f"{'ok' if finding.ok else 'WRONG':<5}  {finding.subject}: {finding.detail}"), flush=True)
        all_well &= finding.ok
    if not all_well:
        raise typer.Exit(SOME_INPUT_FAILED)


def _stop_on_signals(stop: threading.Event) -> None:
    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which loses nothing either
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
