"""Laying an entry's shapes on its image, whose header has the last word on the size."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from flawline.data.dataset import Problem, Sample, Shape, Size, Split
from flawline.data.formats.entry import Entry
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import Header, read_header


def place(entry: Entry, image: Path, split: Split | None) -> tuple[Sample, Problem | None]:
    try:
        header = read_header(image)
    except ImageError as error:
        return counted_only(entry, image, split), Problem(image, str(error), "bad-image", left_out=True)
    size, shapes = (header.width, header.height), entry.shapes
    if entry.fractions:
        shapes = tuple(replace(shape, points=shape.points * size) for shape in shapes)
    sample = Sample(image, size, shapes, entry.file, split)
    if entry.size is None or entry.size == size:
        return sample, None

    sizes = "the labels are for {}x{} pixels, and {} has {}x{}".format(*entry.size, image.name, *size)
    if shapes and header.orientation >= 5 and entry.size == size[::-1] and _inside(shapes, entry.size):
        turned = tuple(replace(shape, points=_upright(shape.points, header)) for shape in shapes)
        message = f"{sizes} once turned as its EXIF orientation says, so the shapes are turned with it"
        return replace(sample, shapes=turned), Problem(entry.file, message, "exif-turned")
    resized = math.isclose(entry.size[0] / size[0], entry.size[1] / size[1], rel_tol=0.02)
    nearly_equal = np.abs(np.subtract(entry.size, size)).max() <= 2
    if not shapes or nearly_equal or (_inside(shapes, size) and not resized):
        return sample, Problem(entry.file, f"{sizes}. They are used as they stand", "size-mismatch")
    advice = "Restore the image that was labelled or, if the shapes fit this one, correct the stated size"
    return replace(sample, left_out=True), Problem(entry.file, f"{sizes}. {advice}", "size-mismatch", left_out=True)


def counted_only(entry: Entry, image: Path, split: Split | None) -> Sample:
    return Sample(image, entry.size or (1, 1), entry.shapes, entry.file, split, left_out=True)


def _inside(shapes: Iterable[Shape], size: Size) -> bool:
    return all((shape.points <= np.add(size, 1)).all() for shape in shapes)


def _upright(points: Floats, header: Header) -> Floats:
    """From stored to upright pixels, for the orientations 5 to 8, which swap the axes."""
    mirrored = [header.orientation in (6, 7), header.orientation in (7, 8)]
    return np.where(mirrored, [header.width, header.height] - points[:, ::-1], points[:, ::-1])
