"""Hands the bus's verdicts to each output, and beats for the lines whose workers make progress."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from flawline.v1.results_pb2 import Result
from flawline_services.alarms import Alarms
from flawline_services.backends import Backends
from flawline_services.liveness import Liveness
from flawline_services.outputs.signals import UINT32, Output, Sieve
from flawline_services.plant import Line, Plant
from flawline_services.retrying import running_loop

BEAT_EVERY_S = 0.25


@contextmanager
def running_plc(plant: Plant, backends: Backends) -> Iterator[dict[str, str]]:
    """Gives the address of each output by its name. Start it before the workers: it sends no earlier verdict."""
    plc, alarms = plant.plc, Alarms(backends)
    if not (plc and plc.mqtt):
        alarms.set("mqtt", "")
    if not plc:
        yield {}
        return
    lines = list(filter(plc.serves, plant.lines))
    outputs: dict[str, Output] = {}
    with ExitStack() as stack:
        if plc.opcua:
            from flawline_services.outputs.opcua import running_opcua  # asyncua is slow to import

            outputs["opcua"] = stack.enter_context(running_opcua(plc.opcua, [line.name for line in lines]))
        if plc.mqtt:
            from flawline_services.outputs.mqtt import running_mqtt

            outputs["mqtt"] = stack.enter_context(running_mqtt(plc.mqtt, alarms))
        stack.callback(outputs.clear)  # the bus cannot be told to stop calling
        sieve = Sieve(lines, backends.index.last_position(), plc.sequence_pattern)

        def relay(results: Sequence[Result]) -> None:
            if signals := sieve.signals(results):
                for output in list(outputs.values()):
                    output.send(signals)

        backends.bus.listen(relay)
        beat = partial(_beat, lines, list(outputs.values()), Liveness(backends.index), plc.stall_s, Counter())
        stack.enter_context(running_loop("The PLC's heartbeat", beat))
        yield {name: str(output) for name, output in outputs.items()}


def _beat(
    lines: Sequence[Line],
    outputs: Sequence[Output],
    liveness: Liveness,
    stall_s: float,
    heartbeats: Counter[str],
    stop: threading.Event,
) -> None:
    try:
        while not stop.wait(BEAT_EVERY_S):
            liveness.look()
            for line in lines:
                worker = liveness.of(line.name)
                works = worker.heard and worker.silent_s < stall_s
                ready = works and not any(liveness.of(line.name, camera.name).fault for camera in line.cameras)
                heartbeats[line.name] += works
                for output in outputs:
                    output.beat(line.name, heartbeats[line.name] % UINT32 if works else None, ready)
    finally:
        for line in lines:
            for output in outputs:
                output.beat(line.name, None, ready=False)
