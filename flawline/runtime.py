"""Running an exported graph on the CPU, with OpenVINO."""

import threading
from functools import cache
from typing import Any, get_args

import numpy as np

from flawline.errors import FlawlineError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.modelfile import Graph, Precision
from flawline.privacy import disable_telemetry
from flawline.threads import cores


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
    """Takes one tile at a time, from any number of threads, so that no result depends on its batch mates."""

    def __init__(self, graph: Graph, usual_tile: tuple[int, int]) -> None:
        if graph.precision not in precisions():
            raise FlawlineError(
                f"The model was measured at {graph.precision} precision, which this processor cannot run, and another "
                "precision could change verdicts. Export it for this machine: flawline export MODEL DIR --out NEW"
            )
        self._graph = graph
        self._usual_shape = usual_tile[::-1]
        self._compiled: dict[bool, Any] = {}
        self._compiling = threading.Lock()
        self._thread = threading.local()
        self._request(usual=True)

    def __call__(self, tile: Pixels) -> Floats:
        request = self._request(usual=tile.shape[:2] == self._usual_shape)
        request.set_input_tensor(openvino().Tensor(np.atleast_3d(tile)[None], shared_memory=True))
        request.start_async()
        request.wait()
        output: Floats = request.get_output_tensor().data[0].copy()
        return output

    def _request(self, usual: bool) -> Any:
        """The usual tile gets a graph compiled for its size, which is faster; all others share a flexible one."""
        requests = vars(self._thread)
        name = "usual" if usual else "other"
        if name not in requests:
            with self._compiling:
                if usual not in self._compiled:
                    self._compiled[usual] = self._compile(usual)
                requests[name] = self._compiled[usual].create_infer_request()
        return requests[name]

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
