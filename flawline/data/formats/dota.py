"""DOTA: four corners in pixels, the class name and a difficulty flag."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from flawline.data.dataset import Sample, Shape
from flawline.data.formats.entry import Entry, decimal, write_lines
from flawline.data.parsing import LabelError, Lines, as_number, at_line
from flawline.data.shapes import four_corners, pairs, quadrilateral

IMAGE_FOLDER = "images"

_HEADERS = ("imagesource:", "gsd:")


def recognises(lines: Lines) -> bool:
    return any(line.lower().startswith(_HEADERS) or _is_object(line.split()) for _, line in lines)


def read(lines: Lines, file: Path) -> Iterator[Entry]:
    objects = [(number, line) for number, line in lines if not line.lower().startswith((*_HEADERS, "#"))]
    yield Entry("dota", file).with_shapes(lambda: [_shape(number, line.split()) for number, line in objects])


def write(samples: Sequence[Sample], folder: Path, classes: Sequence[str]) -> None:
    for sample in samples:
        lines = (" ".join([*map(decimal, four_corners(shape).ravel()), shape.label, "0"]) for shape in sample.shapes)
        write_lines(folder / "labelTxt" / f"{sample.image.stem}.txt", lines)


def _is_object(words: list[str]) -> bool:
    """A YOLO line has no name, an odd number of words, and no value much above 1 after the first."""
    if len(words) < 9 or (as_number(words[8]) is not None and len(words) != 10):
        return False
    values = [value for value in map(as_number, words[:8]) if value is not None]
    return len(values) == 8 and max(values[1:]) > 1.5


def _shape(line: int, words: list[str]) -> Shape:
    with at_line(line):
        if len(words) < 9:
            raise LabelError(f"the line has {len(words)} words; expected eight coordinates and a class name")
        name = words[8:-1] if len(words) > 9 and words[-1] in ("0", "1", "2") else words[8:]
        return quadrilateral(" ".join(name), pairs(words[:8]))
