"""A trained model, ready to inspect."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flawline.detections import Detections
from flawline.detector import Detector
from flawline.drawing import annotate
from flawline.errors import FlawlineError, ImageError
from flawline.files import printable, write_replacing
from flawline.images import ImageSource, Pixels, load_pixels
from flawline.modelfile import ModelFile
from flawline.preprocessing import Preprocessing
from flawline.runtime import ExportedNetwork
from flawline.threads import map_ordered
from flawline.verdicts import Defect, Judgement, Verdict, judge, result_json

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
    _preprocessing: Preprocessing = field(repr=False)
    _bit_depth: int | None = field(repr=False)

    def annotated(self, longest: int = 4096) -> Pixels:
        """The frame as an RGB array, with its defects and verdict drawn on. Raises ImageError if it is unreadable."""
        pixels = self._preprocessing.to_8_bits(load_pixels(self._image), self._bit_depth)
        return annotate(pixels, self.verdict, self.defects, longest)

    def to_json(self) -> dict[str, Any]:
        return result_json(self.source, self.source, self.model, self.verdict, self.reason, self.score, self.defects)


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.card = file.card
        self.hash = file.hash
        self.detector = Detector(ExportedNetwork(file.graph, file.card.view.tile), file.card.view)

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def save(self, path: str | os.PathLike[str]) -> None:
        write_replacing(Path(path), self.file.content)

    def detect(self, image: ImageSource, bit_depth: int | None = None) -> Detections:
        """Every box down to the faintest. Raises ImageError."""
        return self.detector.detect(self.card.preprocessing.prepare(image, bit_depth))

    def inspect(self, image: ImageSource, *, min_score: float | None = None, bit_depth: int | None = None) -> Result:
        """Judge a path, encoded bytes, or a grey or RGB array. A frame that cannot be judged is NOT_INSPECTED.

        `min_score` lists fainter defects too. `bit_depth` says how many bits of a 16-bit frame the camera uses.
        """
        if bit_depth is not None and not 8 <= bit_depth <= 16:
            raise FlawlineError(f"The bit depth is {bit_depth}; expected 8 to 16.")
        try:
            judged = judge(self.detect(image, bit_depth), self.card.thresholds, min_score)
        except ImageError as error:
            judged = Judgement.not_inspected(str(error))
        return Result(
            printable(image) if isinstance(image, str | os.PathLike) else "",
            judged.verdict,
            judged.reason,
            judged.score,
            list(judged.defects),
            self.hash,
            image,
            self.card.preprocessing,
            bit_depth,
        )

    def inspect_many(
        self, images: Iterable[ImageSource], *, min_score: float | None = None, bit_depth: int | None = None
    ) -> Iterator[Result]:
        """As `inspect`, on all cores. Results come in order, and `images` is read only a little ahead."""
        if isinstance(images, str | bytes | os.PathLike):
            raise FlawlineError("inspect_many takes an iterable of images; for a single one, use inspect.")
        return map_ordered(partial(self.inspect, min_score=min_score, bit_depth=bit_depth), images)

    def evaluate(self, folder: str | os.PathLike[str], split: "Split | None" = None) -> "Evaluation":
        """Measure the model on labelled images: by default the folder's test split, or all of an unsplit set."""
        from flawline.evaluation.run import evaluate_folder

        return evaluate_folder(self, Path(folder), split)


def load(path: str | os.PathLike[str]) -> Model:
    return Model(ModelFile.read(Path(path)))
