"""A trained model, ready to inspect."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flawline.anomaly.detector import AnomalyDetector
from flawline.detections import Detections
from flawline.detector import Detector, Network
from flawline.drawing import annotate, with_heat
from flawline.errors import FlawlineError, ImageError
from flawline.files import printable, write_replacing
from flawline.forks import map_chunks_in_forks
from flawline.geometry import Floats
from flawline.images import ImageSource, Pixels, load_pixels
from flawline.modelfile import ModelFile
from flawline.preprocessing import Prepared
from flawline.runtime import ExportedNetwork
from flawline.threads import map_chunks
from flawline.verdicts import ANOMALY, Defect, Judgement, Verdict, judge, result_json

if TYPE_CHECKING:
    from flawline.data.dataset import Split
    from flawline.evaluation.metrics import Evaluation


@dataclass(frozen=True, eq=False)
class Result:
    source: str  # the path, or empty for bytes and arrays
    verdict: Verdict
    reason: str
    score: float | None  # of the strongest defect, however faint; None if the frame was not inspected
    defects: list[Defect]
    model: str  # the model file's hash
    _image: ImageSource = field(repr=False)
    _model: "Model" = field(repr=False)
    _bit_depth: int | None = field(repr=False)

    def annotated(self, longest: int = 4096) -> Pixels:
        """The frame as an RGB array, with its defects and verdict drawn on. Raises ImageError if it is unreadable."""
        card = self._model.card
        pixels = card.preprocessing.to_8_bits(load_pixels(self._image), self._bit_depth)
        if card.is_anomaly and self.verdict != Verdict.NOT_INSPECTED:
            pixels = with_heat(pixels, self.heat_map(), card.thresholds[ANOMALY])
        return annotate(pixels, self.verdict, self.defects, longest)

    def heat_map(self) -> Floats:
        """An anomaly model's score for each pixel of the frame. Raises ImageError if it was not inspected."""
        if not isinstance(detector := self._model.detector, AnomalyDetector):
            raise FlawlineError("Only an anomaly model gives a heat map; a detector's findings are in `defects`.")
        return detector.heat_map(self._model.card.preprocessing.prepare(self._image, self._bit_depth))

    def to_json(self) -> dict[str, Any]:
        defects = [defect.to_json() for defect in self.defects]
        return result_json(self.source, self.source, self.model, self.verdict, self.reason, self.score, defects)


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.card = file.card
        self.hash = file.hash
        network, view = _network(file), file.card.view
        self.detector = AnomalyDetector(network, view) if file.card.is_anomaly else Detector(network, view)

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def save(self, path: str | os.PathLike[str]) -> None:
        write_replacing(Path(path), self.file.content)

    def check(self) -> None:
        """Run it once, which also warms it. Raises FlawlineError unless it gives numbers for its classes."""
        width, height = self.card.view.tile
        grey = np.full((height, width, self.card.preprocessing.channels), 114, np.uint8)
        with suppress(ValueError, IndexError):
            (found,) = self.detector.detect_many([Prepared(grey, (width, height))])
            if isinstance(found, Detections) and found.class_ids.max(initial=0) < len(self.classes):
                return
        raise FlawlineError(f"The model {self.hash[:19]} is damaged: its output makes no sense.")

    def detect_many(
        self, images: Iterable[ImageSource], bit_depth: int | None = None
    ) -> Iterator[Detections | ImageError]:
        """Every box down to the faintest, or why the image cannot be inspected. On the caller's thread."""
        return self.detector.detect_many(self.card.preprocessing.try_prepare(image, bit_depth) for image in images)

    def inspect(self, image: ImageSource, *, min_score: float | None = None, bit_depth: int | None = None) -> Result:
        """Judge a path, encoded bytes, or a grey or RGB array. A frame that cannot be judged is NOT_INSPECTED.

        `min_score` lists fainter defects too. `bit_depth` says how many bits of a 16-bit frame the camera uses.
        """
        _check_depth(bit_depth)
        (judged,) = self._judge(min_score, bit_depth, self.detector.network, [image])
        return self._result(image, judged, bit_depth)

    def inspect_many(
        self, images: Iterable[ImageSource], *, min_score: float | None = None, bit_depth: int | None = None
    ) -> Iterator[Result]:
        """As `inspect`, on all cores. Results come in order, and `images` is read only a little ahead."""
        if isinstance(images, str | bytes | os.PathLike):
            raise FlawlineError("inspect_many takes an iterable of images; for a single one, use inspect.")
        _check_depth(bit_depth)
        waiting: deque[ImageSource] = deque()

        def own() -> Iterator[ImageSource]:
            for image in images:  # a camera's driver may fill the same array again while we are still reading it
                waiting.append(image.copy() if isinstance(image, np.ndarray) else image)
                yield waiting[-1]

        work, network = partial(self._judge, min_score, bit_depth), self.detector.network
        on_gpu = self.file.graph.precision == "cuda"
        every = map_chunks_in_forks(work, network, own()) if on_gpu else map_chunks(partial(work, network), own())
        return (self._result(waiting.popleft(), judged, bit_depth) for judged in every)

    def evaluate(self, folder: str | os.PathLike[str], split: "Split | None" = None) -> "Evaluation":
        """Measure the model on labelled images: by default the folder's test split, or all of an unsplit set."""
        from flawline.evaluation.run import evaluate_folder

        return evaluate_folder(self, Path(folder), split)

    def _judge(
        self, min_score: float | None, bit_depth: int | None, network: Network, images: list[ImageSource]
    ) -> list[Judgement]:
        frames = (self.card.preprocessing.try_prepare(image, bit_depth) for image in images)
        findings = replace(self.detector, network=network).detect_many(frames)
        return [judge(found, self.card.thresholds, min_score) for found in findings]

    def _result(self, image: ImageSource, judged: Judgement, bit_depth: int | None) -> Result:
        source = printable(image) if isinstance(image, str | os.PathLike) else ""
        defects = list(judged.defects)
        return Result(source, judged.verdict, judged.reason, judged.score, defects, self.hash, image, self, bit_depth)


def _check_depth(bit_depth: int | None) -> None:
    if bit_depth is not None and not 8 <= bit_depth <= 16:
        raise FlawlineError(f"The bit depth is {bit_depth}; expected 8 to 16.")


def _network(file: ModelFile) -> Network:
    if file.graph.precision != "cuda":
        return ExportedNetwork(file.graph, file.card.view.tile)
    from flawline.cuda import CudaNetwork  # inspecting on a CPU does not import torch
    from flawline.recipes import load_net

    return CudaNetwork(load_net(file), file.card.view.tile, file.card.preprocessing.channels)


def load(path: str | os.PathLike[str]) -> Model:
    return Model(ModelFile.read(Path(path)))
