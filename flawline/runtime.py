"""Running an exported graph on the CPU, with OpenVINO."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, get_args

import numpy as np

from flawline.errors import FlawlineError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.modelfile import Graph, Precision
from flawline.privacy import disable_telemetry
from flawline.threads import cores

_PIXELS_IN_FLIGHT = 1_000_000


@cache
def openvino() -> Any:
    disable_telemetry()
    import openvino

    return openvino


@cache
def core() -> Any:
    return openvino().Core()


def precisions() -> list[Precision]:
    """Those that this processor can run, full precision first."""
    abilities = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [precision for precision in get_args(Precision) if precision == "f32" or precision.upper() in abilities]


class ExportedNetwork:
    """Runs each tile on its own, so that no result depends on its batch mates. Any number of threads may call it."""

    def __init__(self, graph: Graph, usual_tile: tuple[int, int]) -> None:
        if graph.precision not in precisions():
            raise FlawlineError(
                f"The model was measured at {graph.precision} precision, which this processor cannot run, and another "
                "precision could change verdicts. Export it for this machine: flawline export MODEL DIR --out NEW"
            )
        self._graph = graph
        self._usual_shape = usual_tile[::-1]
        # The usual tile gets a graph compiled for its size, which is faster; all others share a flexible one.
        self._compiled = {True: self._compile(usual=True)}
        self._compiling = threading.Lock()
        self._idle: dict[bool, list[Any]] = {True: [], False: []}

    def __call__(self, tiles: Iterable[Pixels]) -> Iterator[Floats]:
        """OpenVINO's threads work on the tiles in flight while the caller makes the next ones."""
        in_flight: deque[tuple[bool, Any, Pixels]] = deque()  # a request only borrows its tile's memory
        try:
            for tile in tiles:
                usual = tile.shape[:2] == self._usual_shape
                request = self._request(usual)
                request.set_input_tensor(openvino().Tensor(np.atleast_3d(tile)[None], shared_memory=True))
                request.start_async()
                in_flight.append((usual, request, tile))
                if len(in_flight) > max(_PIXELS_IN_FLIGHT // tile.size, cores()):
                    yield self._collect(*in_flight.popleft())
            while in_flight:
                yield self._collect(*in_flight.popleft())
        finally:
            for _, request, _ in in_flight:
                request.wait()

    def _request(self, usual: bool) -> Any:
        with self._compiling:
            if usual not in self._compiled:
                self._compiled[usual] = self._compile(usual)
            return self._idle[usual].pop() if self._idle[usual] else self._compiled[usual].create_infer_request()

    def _collect(self, usual: bool, request: Any, _: Pixels) -> Floats:
        request.wait()
        output: Floats = request.get_output_tensor().data[0].copy()
        self._idle[usual].append(request)
        return output

    def _compile(self, usual: bool) -> Any:
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._graph.precision == "bf16" else "f32",  # or OpenVINO chooses
            "NUM_STREAMS": cores(),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # other models and the decoders share these cores
        }
        try:
            model = core().read_model(self._graph.xml, self._graph.constants)
            if usual:
                model.reshape([1, *self._usual_shape, model.input().partial_shape[3].get_length()])
            return core().compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise FlawlineError(f"The model's graph cannot be loaded: {str(error).splitlines()[-1]}") from error
