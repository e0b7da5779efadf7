"""Within one frame: which of a model's boxes are parts, where the picture cuts them, and what lies on each."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline import geometry
from flawline.belts.layout import Edges, Size
from flawline.detections import Detections
from flawline.geometry import Floats
from flawline.specification import Specification
from flawline.verdicts import ANOMALY

_REACH = 0.15  # of a part's width: the furthest that a chip's or a burr's centre lies outside it
_DOUBTFUL = 0.5  # of its threshold: a box that scores this is followed as a part, though it cannot make one pass


def review_thresholds(found: Detections, specification: Specification) -> Floats:
    thresholds: Floats = np.array([each.review for each in specification.thresholds.values()])[found.class_ids]
    return thresholds


def parts_among(found: Detections, specification: Specification) -> list[Floats]:
    """Their outlines. A box within a larger one is a second opinion on that part, or a defect on it."""
    is_anomaly = np.array([label == ANOMALY for label in specification.thresholds])[found.class_ids]
    strength = np.where(is_anomaly, 0, found.scores / review_thresholds(found, specification))
    boxes, strength = found.boxes[strength >= _DOUBTFUL], strength[strength >= _DOUBTFUL]
    areas = boxes[:, 2] * boxes[:, 3]
    overlaps = geometry.intersection(boxes, boxes) > 0.6 * np.minimum.outer(areas, areas)
    kept: list[int] = []
    for i in np.argsort(-np.where(strength >= 1, 1 + areas, strength), kind="stable").tolist():
        if not overlaps[i, kept].any():
            kept.append(i)
    return list(geometry.corners(boxes[kept]))


def lies_on(found: Detections, outline: Floats) -> NDArray[np.bool_]:
    """For each box, whether it belongs to the part. One on the joint between two parts belongs to both."""
    contour = outline.astype(np.float32)
    depths = [cv2.pointPolygonTest(contour, centre, True) for centre in found.boxes[:, :2].tolist()]
    reach = np.minimum(found.boxes[:, 2:4].min(axis=1) / 2, _REACH * min(cv2.boundingRect(contour)[2:]))
    is_on: NDArray[np.bool_] = np.array(depths) >= -reach
    return is_on


def outline_of(box: Edges) -> Floats:
    outline: Floats = geometry.corners(geometry.from_xyxy(box))[0]
    return outline


def area(box: Edges) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def alike(one: Edges, other: Edges) -> bool:
    """In width and height, as far as one part is from frame to frame."""
    sides = [sorted(box[i + 2] - box[i] for box in (one, other)) for i in (0, 1)]
    return all(shorter > 0.7 * longer for shorter, longer in sides)


def common(one: Edges, other: Edges) -> Edges:
    return max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])


def visible(box: Edges, size: Size, beyond: float = 0) -> Edges:
    return common(box, (-beyond, -beyond, size[0] + beyond, size[1] + beyond))


def cut_edges(box: Edges, size: Size, margin: float) -> tuple[bool, ...]:
    """Those at which the picture ends, rather than the part."""
    return box[0] < margin, box[1] < margin, box[2] > size[0] - margin, box[3] > size[1] - margin


def completed(region: Edges, expected: Edges, cut: Sequence[bool]) -> Edges:
    """The region, and what is known to lie beyond the picture's edge."""
    edges = list(region)
    for i, furthest in enumerate((min, min, max, max)):
        if cut[i]:
            opposite = (i + 2) % 4
            edges[i] = furthest(
                region[i], expected[i] + (0 if cut[opposite] else region[opposite] - expected[opposite])
            )
    return edges[0], edges[1], edges[2], edges[3]
