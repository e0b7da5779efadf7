"""Making one defect of the pieces that continue each other along a line.

A defect comes in pieces when it crosses tiles, or is longer than anything the network saw in training. Pieces that lie
side by side stay apart, and so do compact defects, however close.
"""

import numpy as np
from numpy.typing import NDArray

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Floats, Indices

Flags = NDArray[np.bool_]

_CERTAIN = 0.2  # the share of the smaller piece that the other covers
_ELONGATED = 3.0  # length over width
_STRAIGHT = 0.3  # the width that a piece may have across the line, as a share of its length along it
_COMPARABLE = 0.25  # a box with less than this share of another's score cannot lengthen it
_ROWS_AT_ONCE = 256


def join_pieces(found: Detections, reach: float) -> Detections:
    """`found` is strongest first, and so is the outcome. `reach` is the side of the training crops."""
    longer, shorter = found.boxes[:, 2:4].max(axis=1), found.boxes[:, 2:4].min(axis=1)
    pieces = np.flatnonzero((longer >= reach / 2) | (longer >= _ELONGATED * shorter))
    if len(pieces) < 2:
        return found
    before, after, certain = _possible_links(found[pieces])
    if not len(before):
        return found
    chains = _chains(found.boxes[pieces, :2], before, after, certain)
    boxes, keep = found.boxes.copy(), np.ones(len(found), bool)
    for chain in np.flatnonzero(np.bincount(chains) > 1):
        members = pieces[chains == chain]
        strong = found.scores[members] >= _COMPARABLE * found.scores[members[0]]
        boxes[members[0]], keep[members[1:]] = _around(found.boxes[members[strong]]), False
    joined = Detections(boxes, found.scores, found.class_ids)[keep]
    # Rotated boxes stay tight when joined, so chains that meet end to end can be joined in turn.
    return join_pieces(joined, reach) if geometry.is_rotated(boxes) else joined


def _possible_links(pieces: Detections) -> tuple[Indices, Indices, Flags]:
    """The pairs that touch and could both be drawn around the line through their centres, left or upper one first.

    A pair that overlaps a good deal is certain.
    """
    first, second, shared = _touching(pieces.boxes)
    step = pieces.boxes[second, :2] - pieces.boxes[first, :2]
    direction = step / np.maximum(np.hypot(*step.T), 1e-9)[:, None]
    ratio = pieces.scores[first] / pieces.scores[second]
    possible = (
        (step @ [1, 0.618] > 0)  # a slant at which hardly any scratch lies square to it
        & (pieces.class_ids[first] == pieces.class_ids[second])
        & (np.minimum(ratio, 1 / ratio) >= _COMPARABLE)
        & _follow(pieces.boxes[first], direction)
        & _follow(pieces.boxes[second], direction)
    )
    areas = pieces.boxes[:, 2] * pieces.boxes[:, 3]
    certain = shared >= _CERTAIN * np.minimum(areas[first], areas[second])
    return first[possible], second[possible], certain[possible]


def _touching(boxes: Floats) -> tuple[Indices, Indices, Floats]:
    """Pairs and their shared areas. Band by band, so that the work on a huge frame grows only with its pieces."""
    edges = geometry.to_xyxy(boxes)
    axis = int(np.ptp(boxes[:, 1]) > np.ptp(boxes[:, 0]))
    pairs = []
    for band in np.array_split(np.argsort(boxes[:, axis]), len(boxes) // _ROWS_AT_ONCE + 1):
        low, high = edges[band, axis].min(), edges[band, axis + 2].max()
        near = np.flatnonzero((edges[:, axis] < high) & (edges[:, axis + 2] > low))
        i, j = np.nonzero(shared := geometry.intersection(boxes[band], boxes[near]))
        pairs.append([band[i], near[j], shared[i, j]])
    first, second, areas = np.concatenate(pairs, axis=1)
    return first.astype(int), second.astype(int), areas


def _follow(boxes: Floats, direction: Floats) -> Flags:
    radians = np.radians(boxes[:, 4])
    cos = abs(direction[:, 0] * np.cos(radians) - direction[:, 1] * np.sin(radians))
    sin = abs(direction[:, 0] * np.sin(radians) + direction[:, 1] * np.cos(radians))
    w, h = boxes[:, 2], boxes[:, 3]
    # A slanting line fills an upright box from corner to corner, so only the excess over that counts as width.
    width = np.where(boxes[:, 4], h * cos + w * sin, abs(h * cos - w * sin))
    follows: Flags = width <= _STRAIGHT * (w * cos + h * sin)
    return follows


def _chains(centres: Floats, before: Indices, after: Indices, certain: Flags) -> Indices:
    """For each piece, its chain's number. Besides its certain ones, a piece has at most one neighbour each way.

    Of all ways to link the most pieces, the one with the least squared steps never crosses between parallel scratches.
    """
    from scipy import sparse

    count = len(centres)
    costs = 1 + ((centres[after] - centres[before]) ** 2).sum(axis=1)
    links = sparse.coo_array((costs, (before, after)), shape=(count, count))
    loose_ends = sparse.eye_array(count) * 4 * costs.max()
    rows, columns = sparse.csgraph.min_weight_full_bipartite_matching(sparse.hstack([links, loose_ends]).tocsr())
    linked = columns < count
    ends = np.append(rows[linked], before[certain]), np.append(columns[linked], after[certain])
    chosen = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    chains: Indices = sparse.csgraph.connected_components(chosen, directed=False)[1]
    return chains


def _around(boxes: Floats) -> Floats:
    points = geometry.corners(boxes).reshape(-1, 2)
    if geometry.is_rotated(boxes):
        return geometry.enclosing_box(points)
    box: Floats = geometry.from_xyxy([*points.min(axis=0), *points.max(axis=0)])[0]
    return box
