"""The one data set type that every label format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from flawline.detections import Detections
from flawline.files import printable
from flawline.geometry import Floats, enclosing_box, from_xyxy

Split = Literal["train", "val", "test"]
Kind = Literal["box", "rotated", "polygon", "mask", "circle", "line", "point"]
Size = tuple[int, int]

SYNTHETIC_PREFIX = "flawline-synthetic-"  # of the name of an image with drawn defects, which is only for training
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False, slots=True)
class Shape:
    label: str
    kind: Kind
    points: Floats  # (N, 2) outline, in pixels of the upright image. A mask has the corners of its box.

    @property
    def xyxy(self) -> Floats:
        return np.concatenate([self.points.min(axis=0), self.points.max(axis=0)])


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """A labelled image. One without shapes is a good part."""

    image: Path
    size: Size  # width and height of the upright image
    shapes: tuple[Shape, ...]
    label_file: Path
    split: Split | None = None
    left_out: bool = False  # the image is missing, damaged or not the one that was labelled, so it is only counted

    def edges(self) -> Floats:
        """(N, 4) left, top, right, bottom of the shapes, kept inside the image."""
        edges: Floats = np.array([shape.xyxy for shape in self.shapes]).reshape(-1, 4).clip(0, self.size * 2)
        return edges

    @property
    def synthetic(self) -> bool:
        return SYNTHETIC_PREFIX in self.image.name

    def truth(self, classes: Sequence[str], rotated: bool = False) -> Detections:
        """The upright boxes around the shapes, kept inside the image, or else the rotated ones of least area."""
        boxes = from_xyxy(self.edges())
        for i, shape in enumerate(self.shapes):
            if rotated and shape.kind in ("rotated", "polygon"):
                boxes[i] = np.maximum(enclosing_box(shape.points), (-np.inf, -np.inf, 1, 1, -np.inf))
        class_ids = np.array([classes.index(shape.label) for shape in self.shapes], np.int64)
        return Detections(boxes, np.ones(len(class_ids)), class_ids)


@dataclass(frozen=True, slots=True)
class Problem:
    file: Path
    message: str
    kind: str = "other"  # one of those in docs/labels.md
    left_out: bool = False  # an image or a shape is not used because of it. Otherwise it is a warning.
    line: int | None = None

    def __str__(self) -> str:
        return printable(f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}")


@dataclass(frozen=True)
class Dataset:
    format: str
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...]

    @property
    def classes(self) -> list[str]:
        return sorted({shape.label for sample in self.samples for shape in sample.shapes})
