"""Shapes from the numbers that label files hold."""

import reprlib
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flawline.data.dataset import Kind, Shape
from flawline.data.parsing import LabelError, number
from flawline.geometry import Floats, corners

MAX_NAME_LENGTH = 200


def class_name(value: object) -> str:
    """Spacing and Unicode composition do not tell classes apart. Letter case does."""
    if value is not None and not isinstance(value, str | int):
        raise LabelError(f"the class name is {reprlib.repr(value)}; expected text")
    name = unicodedata.normalize("NFC", " ".join(str("" if value is None else value).split()))
    if len(name) > MAX_NAME_LENGTH or any(unicodedata.category(char) in ("Cc", "Cs", "Cn") for char in name):
        raise LabelError(
            f"the class name {reprlib.repr(name)} has control characters or over {MAX_NAME_LENGTH} letters"
        )
    return sys.intern(name)


def outline(label: object, kind: Kind, points: ArrayLike) -> Shape:
    return Shape(class_name(label), kind, np.array(points, np.float64))


def pairs(coordinates: Sequence[object]) -> Floats:
    """x1, y1, x2, y2 ... → (N, 2)."""
    if not coordinates or len(coordinates) % 2:
        raise LabelError(f"a shape has {len(coordinates)} coordinates; expected an x and a y for each point")
    return np.array([number(value, "a coordinate") for value in coordinates]).reshape(-1, 2)


def box(label: object, left: float, top: float, right: float, bottom: float, kind: Kind = "box") -> Shape:
    return outline(label, kind, [[left, top], [right, top], [right, bottom], [left, bottom]])


def turned_box(label: object, cx: float, cy: float, width: float, height: float, clockwise_degrees: float) -> Shape:
    return outline(label, "rotated", corners(np.array([[cx, cy, width, height, -clockwise_degrees]]))[0])


def ellipse(label: object, cx: float, cy: float, rx: float, ry: float, clockwise_degrees: float = 0) -> Shape:
    steps = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    offsets = np.stack([rx * np.cos(steps), ry * np.sin(steps)], axis=1)
    return outline(label, "circle", turn(offsets, clockwise_degrees) + np.array([cx, cy]))


def turn(offsets: Floats, clockwise_degrees: float) -> Floats:
    cos, sin = np.cos(np.radians(clockwise_degrees)), np.sin(np.radians(clockwise_degrees))
    turned: Floats = offsets @ np.array([[cos, sin], [-sin, cos]])
    return turned


def quadrilateral(label: object, points: Floats) -> Shape:
    """A rotated box from four corners in any order. They come out clockwise, from the same first corner."""
    offsets = points - points.mean(axis=0)
    bearings = np.arctan2(offsets[:, 1], offsets[:, 0])
    return outline(label, "rotated", points[np.argsort((bearings - bearings[0]) % (2 * np.pi), kind="stable")])


def four_corners(shape: Shape) -> Floats:
    """For formats that know only boxes: a rotated box as it is, and the upright box around any other shape."""
    return shape.points if shape.kind == "rotated" else box("", *shape.xyxy).points
