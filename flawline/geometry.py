"""Boxes, upright or rotated.

A box is (cx, cy, w, h, degrees) in pixels, with the origin at the frame's top left corner. The angle turns the side
`w` counter-clockwise on screen, so a box with w > h at 45 degrees leans like `/`. Upright boxes have angle 0.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]

_UNIT_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def is_rotated(boxes: Floats) -> bool:
    return bool(np.count_nonzero(boxes[:, 4]))


def from_xyxy(boxes_xyxy: ArrayLike) -> Floats:
    """(N, 4) left, top, right, bottom → (N, 5) upright boxes."""
    edges = np.asarray(boxes_xyxy, np.float64).reshape(-1, 4)
    boxes = np.zeros((len(edges), 5))
    boxes[:, :2] = (edges[:, :2] + edges[:, 2:]) / 2
    boxes[:, 2:4] = edges[:, 2:] - edges[:, :2]
    return boxes


def to_xyxy(boxes: Floats) -> Floats:
    """(N, 5) boxes → (N, 4) left, top, right, bottom of the upright boxes around them."""
    half = np.ptp(corners(boxes), axis=1) / 2 if is_rotated(boxes) else boxes[:, 2:4] / 2
    return np.concatenate([boxes[:, :2] - half, boxes[:, :2] + half], axis=1)


def clip(boxes: Floats, size: tuple[int, int]) -> Floats:
    """Upright boxes cut to a frame's width and height. A rotated box may stick out, but not lie wholly outside."""
    inside = from_xyxy(np.minimum(np.maximum(to_xyxy(boxes), 0), size * 2))
    return np.where(inside[:, 2:3] * inside[:, 3:4] > 0, boxes, inside) if is_rotated(boxes) else inside


def corners(boxes: Floats) -> Floats:
    """(N, 5) boxes → (N, 4, 2), clockwise on screen from the corner that is top left at angle 0."""
    if not is_rotated(boxes):
        upright: Floats = boxes[:, None, :2] + boxes[:, None, 2:4] * _UNIT_CORNERS
        return upright
    radians = np.radians(boxes[:, 4:])
    cos, sin = np.cos(radians), np.sin(radians)
    along, across = boxes[:, 2:3] * _UNIT_CORNERS[:, 0], boxes[:, 3:4] * _UNIT_CORNERS[:, 1]
    return np.stack([boxes[:, :1] + along * cos + across * sin, boxes[:, 1:2] - along * sin + across * cos], axis=2)


def enclosing_box(points: ArrayLike) -> Floats:
    """The (5,) box of least area around (N, 2) points in any order, with its angle in (-45, 45]."""
    (cx, cy), (w, h), clockwise = cv2.minAreaRect(np.asarray(points, np.float32))
    quarter_turns = np.ceil((-clockwise - 45) / 90)
    if quarter_turns % 2:
        w, h = h, w
    return np.array([cx, cy, w, h, -clockwise - 90 * quarter_turns + 0.0])


def intersection_xyxy(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) → (N, M) shared areas."""
    width = np.minimum(first[:, 2:3], second[:, 2]) - np.maximum(first[:, 0:1], second[:, 0])
    height = np.minimum(first[:, 3:4], second[:, 3]) - np.maximum(first[:, 1:2], second[:, 1])
    shared: Floats = np.maximum(width, 0) * np.maximum(height, 0)
    return shared


def intersection(first: Floats, second: Floats) -> Floats:
    """(N, 5) and (M, 5) → (N, M) shared areas."""
    shared = intersection_xyxy(to_xyxy(first), to_xyxy(second))
    if is_rotated(first) or is_rotated(second):
        import shapely  # OpenCV's intersection is wrong where edges coincide

        i, j = np.nonzero(shared)
        outlines, others = shapely.polygons(corners(first)), shapely.polygons(corners(second))
        shared[i, j] = shapely.area(shapely.intersection(outlines[i], others[j], grid_size=1e-4))
    return shared


def iou(first: Floats, second: Floats) -> Floats:
    """(N, 5) and (M, 5) → (N, M) intersection over union."""
    shared = intersection(first, second)
    union = (first[:, 2] * first[:, 3])[:, None] + second[:, 2] * second[:, 3] - shared
    overlap: Floats = shared / np.maximum(union, 1e-9)
    return overlap
