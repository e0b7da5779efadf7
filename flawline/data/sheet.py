"""The contact sheet: a row of close-ups for each class and a row of good parts, for judging labels by eye."""

import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flawline.data.dataset import Sample, Shape
from flawline.data.parsing import stop
from flawline.data.shapes import four_corners
from flawline.drawing import class_colour, draw, write_text
from flawline.geometry import enclosing_box
from flawline.images import Pixels, encode_jpeg, encode_png, load_pixels

COLUMNS = 6
MAX_ROWS = 40

_TILE = 240
_GAP = 8
_TEXT = 14
_BAND = 24  # the height of a line of text
_LEAST_VIEW = 96  # image pixels around a small defect
_PAPER, _INK = 255, (40, 40, 48)
_ENCODERS = {".jpg": encode_jpeg, ".jpeg": encode_jpeg, ".png": encode_png}

Example = tuple[Sample, Shape | None]


def check_destination(file: Path, folder: Path) -> None:
    if file.suffix.lower() not in _ENCODERS:
        raise stop(file, "the contact sheet's name must end in .jpg or .png.")
    if file.resolve().is_relative_to(folder.resolve()):
        raise stop(file, f"the contact sheet would become an image of {folder}. Write it somewhere else.")
    if not file.parent.is_dir():
        raise stop(file.parent, "there is no such folder for the contact sheet.")


def write_sheet(samples: Sequence[Sample], file: Path) -> None:
    """For at least one sample, all of which can be decoded."""
    by_class: dict[str, list[Example]] = defaultdict(list)
    for sample in samples:
        for shape in sample.shapes:
            by_class[shape.label].append((sample, shape))
    rows = sorted(by_class.items())[:MAX_ROWS]
    if good := [sample for sample in samples if not sample.shapes]:
        rows.append(("good parts", [(sample, None) for sample in good]))
    sheet = np.concatenate([_row(title, examples) for title, examples in rows])
    file.write_bytes(_ENCODERS[file.suffix.lower()](sheet))


def _row(title: str, examples: list[Example]) -> Pixels:
    row = np.full((_TILE + 2 * _BAND + _GAP, COLUMNS * (_TILE + _GAP) + _GAP, 3), _PAPER, np.uint8)
    write_text(row, f"{title} ({len(examples):,})", (_GAP, _BAND), _INK, _TEXT + 3, 700)
    for column, (sample, shape) in enumerate(random.Random(0).sample(examples, min(len(examples), COLUMNS))):
        tile, left, top = _close_up(sample, shape), _GAP + column * (_TILE + _GAP), _BAND + _GAP
        row[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        name = sample.image.name.encode(errors="replace").decode()
        name = name if len(name) <= 28 else f"{name[:16]}…{name[-11:]}"
        write_text(row, name, (left, top + tile.shape[0] + _TEXT + 2), _INK, _TEXT, 400)
    return row


def _close_up(sample: Sample, shape: Shape | None) -> Pixels:
    """A square around a shape, or the middle of a good part, with the other shapes in view but not captioned."""
    size = np.array(sample.size)
    if shape is None:
        centre, side = size / 2, 2 * size.min()
    else:
        start, end = np.clip(shape.xyxy.reshape(2, 2), 0, size)
        centre, side = (start + end) / 2, max(2 * (end - start).max(), _LEAST_VIEW)
    view = np.minimum(int(side), size)
    corner = np.clip(centre - view / 2, 0, size - view).astype(int)
    (left, top), (right, bottom), scale = corner, corner + view, _TILE / view.max()
    pixels = cv2.resize(
        load_pixels(sample.image)[top:bottom, left:right],
        np.maximum(np.rint(view * scale), 1).astype(int).tolist(),
        interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR,
    )
    visible = [s for s in sample.shapes if (s.xyxy[:2] < corner + view).all() and (s.xyxy[2:] > corner).all()]
    visible.sort(key=lambda other: other is not shape)
    boxes = np.reshape([enclosing_box((four_corners(other) - corner) * scale) for other in visible], (-1, 5))
    captions = [other.label if other is shape else "" for other in visible]
    return draw(pixels, boxes, captions, [class_colour(other.label) for other in visible])
