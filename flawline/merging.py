"""From a network's many overlapping guesses to one box for each defect."""

import cv2
import numpy as np

from flawline import geometry
from flawline.detections import Detections

SAME_DEFECT_IOU = 0.45
MAX_DEFECTS_A_TILE = 300

_SAME_ROTATED_IOU = 0.3  # a thin box loses its overlap with a twin within a few degrees
_VOTING_IOU = 0.55


def suppress(found: Detections) -> Detections:
    """The strongest of each cluster of boxes. Strongest first."""
    if len(found) < 2:
        return found
    boxes = _apart_by_class(found)
    if geometry.is_rotated(boxes):  # by true shape, so that parallel and crossing scratches all stay
        shapes = [((cx, cy), (w, h), -degrees) for cx, cy, w, h, degrees in boxes.tolist()]
        return found[np.asarray(cv2.dnn.NMSBoxesRotated(shapes, found.scores.tolist(), 0, _SAME_ROTATED_IOU))]
    return found[_strongest_upright(boxes, found)]


def vote(found: Detections) -> Detections:
    """As `suppress`, with each upright box moved to the mean of those that agree with it."""
    if len(found) < 2 or geometry.is_rotated(found.boxes):
        return suppress(found)[:MAX_DEFECTS_A_TILE]
    boxes = _apart_by_class(found)
    keep = _strongest_upright(boxes, found)[:MAX_DEFECTS_A_TILE]
    edges, areas = geometry.to_xyxy(boxes), boxes[:, 2] * boxes[:, 3]
    shared = geometry.intersection_xyxy(edges[keep], edges)
    votes = (shared >= _VOTING_IOU * (areas[keep, None] + areas - shared)) * found.scores
    return Detections(votes @ found.boxes / votes.sum(axis=1, keepdims=True), found.scores[keep], found.class_ids[keep])


def _apart_by_class(found: Detections) -> geometry.Floats:
    """The boxes, shifted so that those of different classes never overlap."""
    boxes = found.boxes.copy()
    boxes[:, 0] += found.class_ids * 4 * abs(boxes).max()
    return boxes


def _strongest_upright(boxes: geometry.Floats, found: Detections) -> geometry.Indices:
    corner_and_size = np.concatenate([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, 2:4]], axis=1)
    return np.asarray(cv2.dnn.NMSBoxes(corner_and_size, found.scores, 0, SAME_DEFECT_IOU))  # type: ignore[arg-type]
