"""From a mask of all that is not belt to the outlines of single parts, also where they touch."""

import itertools
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from flawline.belts.layout import Edges, edges_of, moved
from flawline.geometry import Floats
from flawline.images import Pixels

_LEAST_AREA = 12  # pixels of the mask, as are the lengths below
_CRUMB = 0.04  # of a usual part's area
_CONVEX = 0.95  # the share of its hull that a blob fills if it has no neck
_NECK = 0.6  # of the width of the parts on each side
_ALIKE = 0.08  # how far identical parts differ in size
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class Separator:
    """Round parts come apart at the necks between them. Flush ones do by their size, once some have come singly."""

    def __init__(self) -> None:
        self._sizes: deque[Floats] = deque(maxlen=60)  # of the latest whole parts
        self._areas: deque[float] = deque(maxlen=60)  # the same, with the crumbs
        self._last: list[Edges] = []

    def outlines(self, mask: Pixels, shift: Floats) -> list[Floats]:
        """`shift` is the belt's movement since the last call."""
        usual, limits = self._usual_size(), np.array(mask.shape[::-1])
        outlines = [hull for blob in _blobs(mask) for hull in _cut_at_necks(blob, usual)]
        if usual is not None:
            expected = [moved(box, *shift) for box in self._last]
            outlines = [part for outline in outlines for part in _cut_by_size(outline, usual, limits, expected)]
        areas = [cv2.contourArea(outline) for outline in outlines]
        self._areas.extend(area for area, outline in zip(areas, outlines, strict=True) if _is_whole(outline, limits))
        least = max(_CRUMB * sorted(self._areas)[3 * len(self._areas) // 4] if self._areas else 0, _LEAST_AREA)
        outlines = [outline for area, outline in zip(areas, outlines, strict=True) if area >= least]
        self._sizes.extend(np.ptp(outline, axis=0) for outline in outlines if _is_whole(outline, limits))
        self._last = [edges_of(outline) for outline in outlines]
        return outlines

    def _usual_size(self) -> Floats | None:
        """None unless most parts are alike."""
        if len(self._sizes) < 3:
            return None
        sizes = np.array(self._sizes)
        usual: Floats = np.sort(sizes, axis=0)[len(sizes) // 3]
        return usual if (np.abs(sizes - usual) <= _slack(usual)).all(axis=1).mean() > 0.6 else None


def _is_whole(outline: Floats, limits: Floats) -> bool:
    return bool(outline.min() > 0 and (outline < limits).all())


def _slack(size: Floats) -> Floats:
    return _ALIKE * size + 1


def _blobs(mask: Pixels) -> Iterator[list[Pixels]]:
    """Each one's contour, followed by those of the gaps between parts that it encloses. Bores are convex."""
    contours, tree = cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
    parents = tree[0, :, 3].tolist() if contours else []
    blobs = {i: [contour] for i, contour in enumerate(contours) if parents[i] < 0}
    for contour, parent in zip(contours, parents, strict=True):
        if parent in blobs and cv2.contourArea(contour) > _LEAST_AREA and _solidity(contour) < 0.75:
            blobs[parent].append(contour)
    yield from blobs.values()


def _solidity(contour: Pixels) -> float:
    return cv2.contourArea(contour) / max(cv2.contourArea(cv2.convexHull(contour)), 1)


def _hull(pixels: Pixels) -> Floats:
    """Around whole pixels, whose places are those of their top left corners."""
    corners = cv2.convexHull(pixels).reshape(-1, 1, 2) + _CORNERS
    hull = cv2.convexHull(corners.reshape(-1, 2).astype(np.float32))[:, 0]
    outermost = hull[[*hull.argmin(axis=0), *hull.argmax(axis=0)]]
    fewer = np.concatenate([cv2.approxPolyDP(hull, 1, True).reshape(-1, 2), outermost])
    return cv2.convexHull(fewer)[:, 0].astype(np.float32)


def _cut_at_necks(blob: list[Pixels], usual: Floats | None) -> list[Floats]:
    x, y, width, height = cv2.boundingRect(blob[0])
    is_small = usual is not None and ((width, height) <= usual + _slack(usual)).all()
    if is_small or (len(blob) == 1 and _solidity(blob[0]) > _CONVEX):
        return [_hull(blob[0])]
    filled = cv2.drawContours(np.zeros((height + 2, width + 2), np.uint8), blob, -1, 1, -1, offset=(1 - x, 1 - y))
    depth = cv2.distanceTransform(filled, cv2.DIST_L2, 5)
    count, cores = cv2.connectedComponents((depth > _NECK * depth.max()).astype(np.uint8))
    # A lobe is a part of its own only if it is about as thick as the thickest.
    thick = [core for core in range(1, count) if depth[cores == core].max() > 0.75 * depth.max()]
    if len(thick) < 2 or depth.max() < 3:
        return [_hull(blob[0])]
    nearest = cv2.distanceTransformWithLabels((~np.isin(cores, thick)).astype(np.uint8), cv2.DIST_L2, 5)[1] * filled
    pieces = [cv2.findNonZero((nearest == label).astype(np.uint8)) for label in range(1, nearest.max() + 1)]
    hulls = [_hull(piece + np.array([x - 1, y - 1], np.int32)) for piece in pieces]
    # The arcs of a ring, or the arms of a bracket, are thick in places too.
    is_solid = max(len(piece) / cv2.contourArea(hull) for piece, hull in zip(pieces, hulls, strict=True)) > 0.85
    return hulls if is_solid and depth.max() > 0.1 * min(width, height) else [_hull(blob[0])]


def _cut_by_size(outline: Floats, usual: Floats, limits: Floats, expected: list[Edges]) -> list[Floats]:
    """A row of parts is as wide as one, and a whole number of them long or else runs out of the picture."""
    box = edges_of(outline)
    size = np.subtract(box[2:], box[:2])
    along = int(np.argmax(size - usual))
    low, high, pitch, slack = box[along], box[along + 2], usual[along], _slack(usual)
    if size[along] < pitch + 2 * slack[along] or size[1 - along] > usual[1 - along] + 2 * slack[1 - along]:
        return [outline]
    if cv2.contourArea(outline) < 0.8 * size.prod():
        return [outline]
    if low > 0 and high < limits[along]:
        count = round(size[along] / pitch)
        if abs(size[along] / count - pitch) > slack[along] or abs(size - usual)[1 - along] > slack[1 - along]:
            return [outline]
        joint, pitch = low, size[along] / count
    elif low > 0 or high < limits[along]:
        joint = low if low > 0 else high
    else:
        in_row = [each[along] for each in expected if box[1 - along] < sum(each[1 - along :: 2]) / 2 < box[3 - along]]
        joint = sorted(in_row)[len(in_row) // 2] if in_row else low
    joints = np.arange(low + (joint - low) % pitch, high, pitch)
    cuts = [low, *joints[(joints > low + slack[along]) & (joints < high - slack[along])], high]
    pieces = []
    for start, end in itertools.pairwise(cuts):
        corner, extent = np.array(box[:2]), size.copy()
        corner[along], extent[along] = start, end - start
        pieces.append((corner + _CORNERS * extent).astype(np.float32))
    return pieces
