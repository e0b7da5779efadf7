"""YOLO and Ultralytics: a class id, then a box, four corners or a polygon, in fractions of the image."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from flawline.data.class_lists import ClassList
from flawline.data.dataset import Sample, Shape, Split
from flawline.data.formats.entry import Entry, decimal, write_lines
from flawline.data.parsing import LabelError, Lines, as_number, at_line, number
from flawline.data.shapes import box, outline, pairs, quadrilateral
from flawline.geometry import Floats, from_xyxy

IMAGE_FOLDER = "images"

_LARGEST_FRACTION = 2  # a corner can lie outside the image, but a value beyond this is in pixels


def recognises(lines: Lines) -> bool:
    """Also true of a file that is damaged further on, which is then reported and not passed over."""
    rows = [line.split() for _, line in lines if not line.startswith("#")]
    return any(len(row) >= 5 and as_number(row[0]) is not None for row in rows)


def read(lines: Lines, file: Path, classes: ClassList | None) -> Iterator[Entry]:
    def shapes() -> Iterator[Shape]:
        for line_number, line in lines:
            if not line.startswith("#"):
                with at_line(line_number):
                    class_id, values = _parse(line.split())
                    yield _shape(classes.name(class_id, file, line_number) if classes else str(class_id), values)

    yield Entry("yolo", file, fractions=True).with_shapes(shapes)


def write(samples: Sequence[Sample], folder: Path, classes: Sequence[str], *, outlines: bool) -> None:
    """Ultralytics wants one kind of line in a set, so with `outlines` a box too is written as its corners."""
    ids = {name: index for index, name in enumerate(classes)}
    for sample in samples:
        rows = ((ids[shape.label], _fractions(shape, sample, outlines)) for shape in sample.shapes)
        lines = (" ".join([str(class_id), *(decimal(value, 8) for value in values)]) for class_id, values in rows)
        write_lines(folder / "labels" / f"{sample.image.stem}.txt", lines)


def write_settings(root: Path, splits: Sequence[Split | None], classes: Sequence[str]) -> None:
    folders = {split: f"{split}/{IMAGE_FOLDER}" for split in splits if split}
    train = folders.get("train", IMAGE_FOLDER)
    YAML().dump({"train": train, "val": train, **folders, "names": dict(enumerate(classes))}, root / "data.yaml")


def _parse(words: list[str]) -> tuple[int, list[float]]:
    class_id = number(words[0], "the class id")
    if class_id < 0 or not class_id.is_integer():
        raise LabelError(f"the class id is {words[0]}; expected 0, 1, 2 ...")
    values = [number(word, "a coordinate") for word in words[1:]]
    if len(values) < 4 or len(values) % 2:
        raise LabelError(
            f"the class id is followed by {len(values)} numbers; expected 4, or an x and a y for each point"
        )
    largest = max(values, key=abs)
    if abs(largest) > _LARGEST_FRACTION:
        raise LabelError(f"a coordinate is {largest:g}; expected fractions of the image's size, from 0 to 1")
    return int(class_id), values


def _shape(name: str, values: list[float]) -> Shape:
    if len(values) == 4:
        cx, cy, width, height = values
        if min(width, height) < 0:
            raise LabelError("a box has a negative width or height")
        return box(name, cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2)
    points = pairs(values)
    closed = values[:2] == values[-2:]  # Roboflow repeats the first corner
    return quadrilateral(name, points[:4]) if len(points) - closed == 4 else outline(name, "polygon", points)


def _fractions(shape: Shape, sample: Sample, outlines: bool) -> Floats:
    if not outlines:
        return from_xyxy(np.clip(shape.xyxy / (sample.size * 2), 0, 1))[0, :4]
    points = shape.points / sample.size
    reach = _LARGEST_FRACTION - 1 if shape.kind == "rotated" else 0  # clipping a corner would turn the box
    return np.clip(points, -reach, 1 + reach).ravel()
