"""From a trained network to the fastest graph that is as accurate."""

import contextlib
import io
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from flawline.cuda import CudaNetwork, require_gpu
from flawline.detections import Detections
from flawline.detector import Network
from flawline.errors import FlawlineError
from flawline.images import Pixels
from flawline.modelfile import Graph, Precision
from flawline.recipes.base import Net
from flawline.runtime import ExportedNetwork, openvino, precisions
from flawline.training.budget import Budget
from flawline.training.validation import Validation

log = logging.getLogger(__name__)

TOLERATED_LOSS = 0.005  # of mAP50, against full precision

_CALIBRATION_PIXELS = 8_000_000

Tiles = Callable[[], Iterator[Pixels]]  # of the validation images, from the first each time


@dataclass(frozen=True)
class Trial:
    graph: Graph
    findings: list[Detections]
    map50: float
    images_per_second: float

    def to_json(self) -> dict[str, float]:
        return {"map50": self.map50, "images_per_second": round(self.images_per_second, 1)}


def run_trials(net: Net, validation: Validation, budget: Budget, only: Precision | None) -> list[Trial]:
    tile = validation.view.tile
    if only == "cuda":
        return [_measure(Graph(b"", b"", only), CudaNetwork(net, tile, _channels(validation.tiles)), validation)]
    exported = graphs(net, validation.tiles, budget, only)
    return [_measure(graph, ExportedNetwork(graph, tile), validation) for graph in exported]


def graphs(
    net: nn.Module, tiles: Tiles, budget: Budget, only: Precision | None, dense_head: bool = False
) -> Iterator[Graph]:
    """At each precision that this processor can run, for as long as time is left.

    With `dense_head`, no convolution gives a score, so the last ones may be quantised too.
    """
    began = time.monotonic()
    model = _convert(net, _channels(tiles))
    full = _save(model, "f32")
    for precision in [only] if only else precisions():
        if precision != "int8":
            yield replace(full, precision=precision)
        elif only or not (budget.interrupted or budget.seconds_left < time.monotonic() - began):
            yield _save(_quantise(model, tiles, dense_head), "int8")
        else:
            log.info("No time was left to try int8; `flawline export` tries it later.")


def effort(net: nn.Module) -> float:
    """Roughly how much longer than `fast` a network takes to export: it goes by layers, and by weights to copy."""
    weights = list(net.parameters())
    return max(len(weights) / 80, 1) + sum(weight.numel() for weight in weights) / 15e6


def choose(trials: list[Trial]) -> Trial:
    """The first trial is the reference."""
    accurate = [trial for trial in trials if trials[0].map50 - trial.map50 < TOLERATED_LOSS]
    return max(accurate, key=lambda trial: trial.images_per_second)


def check_precision(precision: Precision | None) -> None:
    if precision == "cuda":
        require_gpu("Leave out --precision to export for this processor.")
    elif precision and precision not in precisions():
        possible = ", ".join(precisions())
        raise FlawlineError(f"This processor cannot measure a model at {precision} precision; it has {possible}.")


@cache
def nncf() -> Any:
    openvino()  # switches telemetry off for both
    import nncf

    nncf.set_log_level(logging.ERROR)
    return nncf


def _channels(tiles: Tiles) -> int:
    return int(np.atleast_3d(next(tiles())).shape[2])


def _measure(graph: Graph, network: Network, validation: Validation) -> Trial:
    list(network(islice(validation.tiles(), 4)))  # the first calls are slow
    began, passes = time.perf_counter(), 1
    findings = validation.detect(network)
    while time.perf_counter() - began < 0.25:
        validation.detect(network)
        passes += 1
    rate = passes * len(findings) / (time.perf_counter() - began)
    return Trial(graph, findings, validation.score(findings)[0], rate)


def _convert(net: nn.Module, channels: int) -> Any:
    example = torch.zeros(1, 128, 160, channels, dtype=torch.uint8)
    any_size = {1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
    with _quietly():
        program = torch.export.export(net.cpu().eval(), (example,), dynamic_shapes=(any_size,))
        return openvino().convert_model(program, input=[1, -1, -1, channels])


def _quantise(model: Any, tiles: Tiles, dense_head: bool) -> Any:
    totals = accumulate(tile.shape[0] * tile.shape[1] for tile in tiles())
    within = takewhile(lambda total: total <= _CALIBRATION_PIXELS, totals)
    examples = [np.atleast_3d(tile)[None] for _, tile in zip(within, tiles(), strict=False)]
    advanced = nncf().AdvancedQuantizationParameters(
        overflow_fix=nncf().OverflowFix.ENABLE  # 7-bit weights give the same results on processors without VNNI
    )
    with _quietly():
        return nncf().quantize(
            model,
            nncf().Dataset(examples),
            subset_size=len(examples),
            preset=nncf().QuantizationPreset.MIXED,
            ignored_scope=nncf().IgnoredScope(names=_delicate_layers(model, dense_head)),
            advanced_parameters=advanced,
        )


def _delicate_layers(model: Any, dense_head: bool) -> list[str]:
    """The two ends of a graph, which stay at full precision.

    In 8 bits, the first convolution loses faint textures (five points of mAP50 on rolled steel), and the layers that
    feed no further convolution coarsen scores and coordinates.
    """
    layers = [layer for layer in model.get_ordered_ops() if layer.get_type_name() != "Constant"]
    convolutions = [layer for layer in layers if layer.get_type_name() == "Convolution"]

    def upstream(starts: list[Any]) -> set[str]:
        found: set[str] = set()
        for layer in starts:  # grows while we walk it
            for source in (value.get_node() for value in layer.input_values()):
                if source.get_friendly_name() not in found:
                    found.add(source.get_friendly_name())
                    starts.append(source)
        return found

    trunk = upstream(convolutions[:]) - upstream(convolutions[1:2])
    if dense_head:
        trunk |= {layer.get_friendly_name() for layer in convolutions[1:]}
    return [layer.get_friendly_name() for layer in layers if layer.get_friendly_name() not in trunk]


def _save(model: Any, precision: Precision) -> Graph:
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "graph.xml")
        openvino().save_model(model, xml, compress_to_fp16=False)
        return Graph(xml.read_bytes(), xml.with_suffix(".bin").read_bytes(), precision)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The tracer warns and NNCF draws progress bars, and neither concerns the user."""
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield
