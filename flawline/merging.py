"""From a network's many overlapping guesses to one box for each defect."""

import cv2
import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Floats, Indices

SAME_DEFECT_IOU = 0.45
MAX_DEFECTS_A_TILE = 300

_VOTING_IOU = 0.55
_ELONGATED = 3.0  # length over width
_STRAIGHT = 0.3  # the width that a piece may have across the line, as a share of its length along it
_COMPARABLE = 0.3  # a fainter box than this share of a defect's score cannot lengthen it


def suppress(found: Detections) -> Detections:
    """The strongest of each cluster of upright boxes. Strongest first."""
    return found[_strongest(_edges_by_class(found), found.scores)] if len(found) > 1 else found


def vote(found: Detections) -> Detections:
    """As `suppress`, with each box moved to the mean of those that agree with it."""
    if len(found) < 2:
        return found
    apart = _edges_by_class(found)
    keep = _strongest(apart, found.scores)[:MAX_DEFECTS_A_TILE]
    shared = geometry.intersection_xyxy(apart[keep], apart)
    areas = found.boxes[:, 2] * found.boxes[:, 3]
    votes = (shared >= _VOTING_IOU * (areas[keep, None] + areas - shared)) * found.scores
    return Detections(votes @ found.boxes / votes.sum(axis=1, keepdims=True), found.scores[keep], found.class_ids[keep])


def join_pieces(found: Detections, reach: float) -> Detections:
    """Make one defect of the pieces that continue each other along a line. Strongest first.

    A defect comes in pieces when it crosses tiles, or is longer than `reach`, the most that the network sees at once.
    Pieces that only lie side by side stay apart, and so do compact defects, however close.
    """
    found = found.strongest_first()
    longer, shorter = found.boxes[:, 2:4].max(axis=1), found.boxes[:, 2:4].min(axis=1)
    free = (longer >= reach / 2) | (longer >= _ELONGATED * shorter)
    edges, boxes = geometry.to_xyxy(found.boxes), found.boxes.copy()
    pieces = np.flatnonzero(free)
    piece_edges = edges[pieces]
    absorbed = np.zeros(len(found), bool)
    for first in pieces:
        if not free[first]:
            continue
        free[first] = False
        chain = [first]
        for link in chain:  # grows while we walk it
            near = pieces[geometry.intersection_xyxy(edges[None, link], piece_edges)[0] > 0]
            for other in near[free[near] & (found.class_ids[near] == found.class_ids[first])]:
                if _continues(found.boxes[link], found.boxes[other]):
                    free[other], absorbed[other] = False, True
                    if found.scores[other] >= _COMPARABLE * found.scores[first]:
                        chain.append(other)
        boxes[first] = _around(found.boxes[chain])
    return Detections(boxes, found.scores, found.class_ids)[~absorbed]


def _edges_by_class(found: Detections) -> Floats:
    """Left, top, right and bottom, shifted so that boxes of different classes never overlap."""
    edges = geometry.to_xyxy(found.boxes)
    apart: Floats = edges + (found.class_ids * (edges.max() - edges.min() + 1))[:, None]
    return apart


def _strongest(edges: Floats, scores: Floats) -> Indices:
    corner_and_size = np.concatenate([edges[:, :2], edges[:, 2:] - edges[:, :2]], axis=1)
    return np.asarray(cv2.dnn.NMSBoxes(corner_and_size, scores, 0, SAME_DEFECT_IOU))  # type: ignore[arg-type]


def _continues(first: Floats, second: Floats) -> bool:
    """Whether both boxes touch and could be drawn around stretches of the line through their centres."""
    step = second[:2] - first[:2]
    if not geometry.intersection(first[None], second[None]).item():
        return False
    direction = step / max(float(np.hypot(*step)), 1e-9)
    return _follows(first, direction) and _follows(second, direction)


def _follows(box: Floats, direction: Floats) -> bool:
    radians = np.radians(box[4])
    cos = abs(direction[0] * np.cos(radians) - direction[1] * np.sin(radians))
    sin = abs(direction[0] * np.sin(radians) + direction[1] * np.cos(radians))
    length = box[2] * cos + box[3] * sin
    # A slanting line fills an upright box from corner to corner, so only the excess over that counts as width.
    width = box[3] * cos + box[2] * sin if box[4] else abs(box[3] * cos - box[2] * sin)
    return bool(width <= _STRAIGHT * length)


def _around(boxes: Floats) -> Floats:
    points = geometry.corners(boxes).reshape(-1, 2)
    if boxes[:, 4].any():
        return geometry.enclosing_box(points)
    box: Floats = geometry.from_xyxy([*points.min(axis=0), *points.max(axis=0)])[0]
    return box
