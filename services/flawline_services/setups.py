"""Which models and specification judge a frame: promotions and changeovers take effect between parts."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from flawline.threads import cores
from flawline.v1.frames_pb2 import Frame
from flawline.v1.notes_pb2 import Changeover, Note
from flawline.v1.stages_pb2 import Setup, TrackerState, TrackRequest
from flawline_services.alarms import Alarms
from flawline_services.backends import Backends
from flawline_services.notes import Notes
from flawline_services.plant import Line, Plant
from flawline_services.registry import Registry
from flawline_services.retrying import describe
from flawline_services.shelf import stock_shelf
from flawline_services.stages import Stages

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5

_RETRY_S = 30.0  # a model that was refused
_CHANGEOVERS_READ = 20  # more than can lie between a waiting frame and now


class LiveSetups:
    """Every product's setup, warm in the stages. A promoted model is loaded and checked before it takes over."""

    def __init__(self, plant: Plant, stages: Stages, backends: Backends) -> None:
        self._plant, self._stages, self._alarms = plant, stages, Alarms(backends)
        self._registries = {product: Registry(backends.store, product) for product in plant.products}
        self._refused: dict[str, int] = {}  # by model, the looks until it is tried again
        self.by_product = {product: stock_shelf(plant, product, backends.store) for product in plant.products}
        with ThreadPoolExecutor(cores()) as pool:  # also because Serve refuses blocking calls on a replica's own thread
            list(pool.map(self._warm, self.by_product.values()))

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(LOOK_EVERY_S):
            self._refused = {model: looks - 1 for model, looks in self._refused.items() if looks}
            for product, registry in self._registries.items():
                self._switch(product, registry.history()[-1].model)

    def _switch(self, product: str, model: str) -> None:
        serving = self.by_product[product]
        if model in self._refused:
            return
        if model != serving.model:
            wanted = Setup(product=product, model=model)
            wanted.anomaly_model, wanted.specification = serving.anomaly_model, serving.specification
            try:
                self._warm(wanted)
            except Exception as error:
                self._refused[model] = round(_RETRY_S / LOOK_EVERY_S)
                message = f"{model[:19]} was refused, and {serving.model[:19]} keeps serving. {describe(error)}"
                self._alarms.set("model", message, product=product)
                return
            self.by_product[product] = wanted
            log.info("%s is now judged by %s.", product, model[:19])
        self._alarms.set("model", "", product=product)

    def _warm(self, setup: Setup) -> None:
        self._stages(setup, [], TrackRequest(line=self._plant.lines[0].name))


def change_over(plant: Plant, notes: Notes, line: str, product: str, lot: str, by: str) -> None:
    """Parts that reach the line from now on are of this product and lot."""
    plant.product(product)
    changeover = Changeover(lot=lot, planned_product=plant.line(line).product)
    notes.add(Note(by=by, line=line, product=product, changeover=changeover))


class Changeovers:
    """A line's, as they stand when this is made."""

    def __init__(self, line: Line, notes: Notes) -> None:
        self._line, self._newest_first = line, notes.latest("changeover", _CHANGEOVERS_READ, line=line.name)

    def at(self, nanoseconds: float = float("inf")) -> tuple[str, str]:
        """The product and the lot at that moment; by default now."""
        note = next((note for note in self._newest_first if note.at.ToNanoseconds() <= nanoseconds), None)
        if note and note.changeover.planned_product == self._line.product:
            return note.product, note.changeover.lot
        return self._line.product, ""


def split_by_setup(
    line: Line, frames: Sequence[Frame], state: TrackerState, changeovers: Changeovers, setups: LiveSetups
) -> list[tuple[Setup, list[Frame]]]:
    """Runs of consecutive frames that share a setup, with their lots filled in. A part keeps the one it began with."""
    live, begun = dict(setups.by_product), dict[str, Setup]()
    runs: list[tuple[Setup, list[Frame]]] = []
    for frame in frames:
        arrived_at = frame.arrived_at if frame.HasField("arrived_at") else frame.captured_at
        product, lot = changeovers.at(arrived_at.ToNanoseconds())
        frame.lot = frame.lot or lot
        if product not in live:
            frame.fault = f'the line was changed over to "{product}", which the running plant file lacks'
        setup = live.get(product) or live[line.product]
        if frame.part_id in state.open_parts:
            setup = state.open_parts[frame.part_id].setup
        elif line.parts:
            setup = begun.setdefault(frame.part_id, setup)
        if not runs or (runs[-1][0] is not setup and runs[-1][0] != setup):
            runs.append((setup, []))
        runs[-1][1].append(frame)
    return runs
