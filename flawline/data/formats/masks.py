"""Masks: a picture for each image, in which zero is sound and each connected region is one defect."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from flawline.data.class_lists import ClassList
from flawline.data.dataset import Shape
from flawline.data.formats.entry import Entry
from flawline.data.layout import GOOD_NAMES, fold, named_split
from flawline.data.parsing import LabelError
from flawline.data.shapes import box
from flawline.errors import ImageError
from flawline.images import Pixels, read_header

MAX_CLASSES = 32
JOINED_GAP = 4  # pixels. A brush lifted for a moment does not make two defects.

_DEFECT = "defect"
_COLOUR = 1 << 24  # added to 0xRRGGBB, to keep colours apart from indices
_BACKGROUND_NAMES = ("background", "bg", *GOOD_NAMES)


def read(file: Path, classes: ClassList | None) -> Entry:
    try:
        header = read_header(file)
    except ImageError as error:
        return Entry("masks", file).refused(str(error), "bad-label")
    entry = Entry("masks", file, size=(header.width, header.height)).with_shapes(lambda: _shapes(file, classes))
    folder_class = _folder_class(file)
    if folder_class and not entry.shapes and not entry.fault:
        return entry.refused(f'the mask is blank, although it is filed under "{folder_class}"')
    return entry


def _shapes(file: Path, classes: ClassList | None) -> Iterator[Shape]:
    values = _values(file)
    marked = np.unique(values[values > 0]).tolist()
    if len(marked) > MAX_CLASSES:
        raise LabelError(
            f"the mask has {len(marked)} levels or colours; expected one a class, and {MAX_CLASSES} at most"
        )
    for value in marked:
        name = _name(value, file, classes)
        yield from (
            box(name, left, top, right, bottom, "mask") for left, top, right, bottom in _regions(values == value)
        )


def _values(file: Path) -> Pixels:
    """(H, W): 0 where the part is sound, and one value for each class."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as stored:
            lossy, mask = stored.format == "JPEG", ImageOps.exif_transpose(stored)
    except Exception as error:  # Pillow's decoders raise half a dozen types on damaged input
        raise LabelError(f"the mask cannot be decoded: {error}") from error
    if "A" in mask.getbands() and np.ptp(alpha := np.asarray(mask.getchannel("A"))):
        return _from_grey(alpha, lossy)
    if mask.mode == "P" and _has_class_indices(mask):
        indices = np.asarray(mask)
        return np.where(indices == 255, 0, indices) if (indices % 255).any() else indices  # VOC outlines with 255
    if mask.mode not in ("P", "RGB", "RGBA", "LA", "CMYK"):
        return _from_grey(np.asarray(mask), lossy)
    colours = np.asarray(mask.convert("RGB"))
    if lossy or (colours == colours[..., :1]).all():
        return _from_grey(colours.max(axis=2), lossy)
    packed: Pixels = colours @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return np.where(packed, packed + _COLOUR, 0)


def _has_class_indices(mask: Image.Image) -> bool:
    """PNG optimisers also give a black and white picture a palette, which may start with white."""
    colours, indices = np.asarray(mask.convert("RGB")), np.asarray(mask)
    if not (colours == colours[..., :1]).all():
        return True
    return not colours[indices == 0].any() and len(np.unique(indices)) <= 8


def _from_grey(grey: Pixels, lossy: bool) -> Pixels:
    """Levels are class indices, except where they are the soft edges of a black and white mask."""
    bright = grey > 127
    if not bright.any():
        return grey
    levels = np.unique(grey[grey > 0])
    if lossy or not 1 < len(levels) <= 8:
        return bright
    interior = cv2.erode((grey > 0).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    away_from_white = cv2.dilate((grey == levels[-1]).astype(np.uint8), np.ones((5, 5), np.uint8)) == 0
    return grey if (interior & away_from_white).any() else bright


def _regions(marked: Pixels) -> list[list[int]]:
    """Left, top, right and bottom of each region. The last two are one past the last marked pixel."""
    reach = JOINED_GAP // 2
    grown = cv2.dilate(np.pad(marked.astype(np.uint8), reach), np.ones((2 * reach + 1,) * 2, np.uint8))
    stats = cv2.connectedComponentsWithStats(grown)[2][1:, :4].tolist()
    return [[left, top, left + width - 2 * reach, top + height - 2 * reach] for left, top, width, height in stats]


def _name(value: int, file: Path, classes: ClassList | None) -> str:
    if value >= _COLOUR:
        return _folder_class(file) or f"{_DEFECT}-{value - _COLOUR:06x}"
    index = 1 if value == 255 else int(value)
    if classes:
        lists_background = fold(classes.names.get(0, "")).strip("_") in _BACKGROUND_NAMES
        return classes.name(index if lists_background else index - 1, file)
    return _folder_class(file) or (_DEFECT if index == 1 else f"{_DEFECT}-{index}")


def _folder_class(file: Path) -> str | None:
    """MVTec AD names the class in ground_truth/<class>/."""
    name = file.parent.name
    is_class = (
        fold(file.parent.parent.name) == "ground_truth" and fold(name) not in GOOD_NAMES and not named_split(name)
    )
    return name if is_class else None
