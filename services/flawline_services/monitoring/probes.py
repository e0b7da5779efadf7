"""Whether this process gets anywhere, and whether a restart could help if it does not."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from flawline_services.alarms import standing_alarms
from flawline_services.backends import Backends
from flawline_services.monitoring.looks import FRESH_S, Look
from flawline_services.plant import Plant
from flawline_services.pulses import Beat, Pulse
from flawline_services.store import StoreFullError


def quiet_s(beat: Beat) -> float:
    return time.time() - beat.at_us / 1e6


def is_working(beat: Beat) -> bool:
    return not beat.fault and quiet_s(beat) < FRESH_S


class Probes(Collector):
    def __init__(self, servers: Mapping[str, Look], stalled_s: float) -> None:
        self._servers, self._stalled_s = servers, stalled_s

    def is_ready(self) -> bool:
        """Each camera and worker of this process is free of faults, and has come round its loop just now."""
        return all(is_working(beat) and quiet_s(beat) < self._stalled_s for beat in _beats())

    def is_alive(self) -> bool:
        """False for a loop that has long stood still, with neither its camera nor a server to blame."""
        if min(server.answering_s for server in self._servers.values()) < self._stalled_s:
            return True
        return all(beat.fault or quiet_s(beat) < self._stalled_s for beat in _beats())

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("flawline_server_up", "Whether this process can use the server.", labels=["server"])
        for name, server in self._servers.items():
            up.add_metric([name], bool(server.answering_s))
        yield up


@contextmanager
def watching_progress(plant: Plant, backends: Backends, stalled_s: float) -> Iterator[Probes]:
    def bus() -> list[Metric]:
        backends.bus.backlog(plant.lines[0].name)
        return []

    def index() -> list[Metric]:
        backends.index.last_position()
        return []

    def store() -> list[Metric]:
        with suppress(KeyError):
            backends.store.get("models/none")
        with suppress(SQLAlchemyError):  # which is the index's fault
            if any(note.alarm.name == "store-full" for note in standing_alarms(backends)):
                raise StoreFullError(backends.store)
        return []

    with ExitStack() as stack:
        yield Probes({ask.__name__: stack.enter_context(Look(ask)) for ask in (bus, index, store)}, stalled_s)


def _beats() -> list[Beat]:
    while True:
        with suppress(RuntimeError):  # another thread added one meanwhile
            return [pulse.last for pulse in Pulse.in_this_process]
