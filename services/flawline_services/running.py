"""A plant at work: all of its services in one process, or some of them."""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum

from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2 import ResultFilter
from flawline_services.backends import Backends, open_backends
from flawline_services.console import running_console
from flawline_services.gateway import running_gateway
from flawline_services.health import running_health
from flawline_services.ingest import check_source, ingest
from flawline_services.ingest.feed import Feed
from flawline_services.messages import VERDICTS
from flawline_services.monitoring import running_monitoring
from flawline_services.outputs import running_plc
from flawline_services.plant import Line, Plant
from flawline_services.reindexing import require_indexed
from flawline_services.retention import running_retention
from flawline_services.retrying import keep_trying
from flawline_services.serve.hosting import running_on_ray
from flawline_services.shadow import running_shadow
from flawline_services.shelf import stock_shelf
from flawline_services.stages import Stages
from flawline_services.worker import running_workers

log = logging.getLogger(__name__)

_STOPPING_S = 5.0  # for the cameras to hand over what they have in hand


class Service(StrEnum):
    INGEST = "ingest"
    INSPECTION = "inspection"
    GATEWAY = "gateway"
    CONSOLE = "console"
    PLC = "plc"
    UPKEEP = "upkeep"


class RunningPlant:
    def __init__(self, plant: Plant, backends: Backends, stop: threading.Event) -> None:
        self.plant, self.backends, self._stop = plant, backends, stop
        self._started_after = backends.index.last_position()
        self.models: dict[str, str] = {}  # the live one's hash, by product
        self.recorded: dict[str, int] = {}  # parts by verdict, filled in once the plant has stopped
        self.addresses: dict[str, str] = {}  # by what listens there
        self.cameras: list[threading.Thread] = []

    @property
    def gateway(self) -> str:
        return self.addresses["gateway"]

    def wait_until_idle(self) -> None:
        """Until the sources are used up and all their frames are recorded, or the plant is stopped."""

        def wait() -> None:
            while not self._stop.wait(0.05):
                used_up = not any(camera.is_alive() for camera in self.cameras)
                if used_up and not any(map(self._is_busy, self.plant.lines)):
                    return

        keep_trying("Asking the bus what is left", wait, self._stop)

    def _is_busy(self, line: Line) -> bool:
        return bool(self.backends.bus.backlog(line.name) or self.backends.index.checkpoint(line.name).state.open_parts)

    def count_recorded(self) -> None:
        counts = self.backends.index.count_verdicts(ResultFilter(), after=self._started_after)
        self.recorded = {VERDICTS[number]: count for number, count in counts.items()}


@contextmanager
def running_plant(
    plant: Plant,
    stop: threading.Event,
    services: Collection[str] = tuple(Service),
    until_idle: bool = False,
    lines: Collection[str] = (),
) -> Iterator[RunningPlant]:
    """With `until_idle`, a folder counts as used up once every file in it is taken, and a stream once it ends.

    `lines` are those whose cameras are read; by default all.
    """
    if set(services) != set(Service) and not plant.kafka:
        raise FlawlineError("Services can run apart only with `kafka` in the plant file.")
    ingested = [*map(plant.line, dict.fromkeys(lines))] or plant.lines
    cameras = [(line, camera) for line in ingested for camera in line.cameras if Service.INGEST in services]
    for line, camera in cameras:
        check_source(line.name, camera)

    with ExitStack() as stack:
        backends = stack.enter_context(open_backends(plant, {line.name for line, camera in cameras if camera.is_live}))
        require_indexed(backends.store, backends.index)
        running = RunningPlant(plant, backends, stop)
        stack.callback(keep_trying, "Counting the results", running.count_recorded, stop)
        if address := stack.enter_context(running_monitoring(plant, backends, services)):
            running.addresses["metrics"] = address
        if Service.PLC in services:  # first in and last out, so that it hears every verdict
            running.addresses |= stack.enter_context(running_plc(plant, backends))
        if Service.UPKEEP in services:
            stack.enter_context(running_shadow(plant, backends))
        if Service.INSPECTION in services:
            running.models = _start_inspection(plant, backends, stack)
        if Service.GATEWAY in services:
            running.addresses["gateway"] = stack.enter_context(running_gateway(plant, backends))
        if Service.CONSOLE in services:
            running.addresses["console"] = stack.enter_context(running_console(plant, backends))
        if Service.UPKEEP in services:
            stack.enter_context(running_health(plant, backends, until_idle))
            stack.enter_context(running_retention(plant, backends))
        stack.callback(_stop_cameras, running.cameras, stop)
        for line, camera in cameras:
            feed = Feed(line, camera, backends.index, stop, until_idle)
            running.cameras.append(threading.Thread(target=ingest, args=[feed, backends], name=str(feed), daemon=True))
            running.cameras[-1].start()
        yield running


def _start_inspection(plant: Plant, backends: Backends, stack: ExitStack) -> dict[str, str]:
    models = {product: stock_shelf(plant, product, backends.store).model for product in plant.products}
    if plant.ray:
        log.info("Starting Ray Serve.")
        stack.enter_context(running_on_ray(plant, plant.ray))
    else:
        stack.enter_context(running_workers(plant, Stages.in_process(plant, backends.store), backends))
    return models


def _stop_cameras(cameras: list[threading.Thread], stop: threading.Event) -> None:
    stop.set()
    deadline = time.monotonic() + _STOPPING_S
    for camera in cameras:
        camera.join(max(deadline - time.monotonic(), 0))
