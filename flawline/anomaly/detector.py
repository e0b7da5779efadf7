"""From prepared frames to heat maps and their regions. It needs no torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.detector import SCORE_FLOOR, Network, View, by_frame
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.preprocessing import Prepared
from flawline.tiling import GRID, Span, Tile

CELL = 16  # px at the model's scale. The network gives a logit for each.
USUAL_WORST = -1.5  # the logit of the strangest cell of a usual good part: a score of 0.18
MAX_REGIONS = 100

_FINER = 4  # a region's edges are interpolated to this fraction of a cell


@dataclass(frozen=True)
class AnomalyDetector:
    network: Network  # for each tile, (rows, columns) logits
    view: View

    def detect_many(self, frames: Iterable[Prepared | ImageError]) -> Iterator[Detections | ImageError]:
        """As `Detector.detect_many`. There is always a region, so that every part has a score."""
        for mapped in self._maps(frames):
            yield mapped if isinstance(mapped, ImageError) else regions(*mapped)

    def heat_map(self, frame: Prepared) -> Floats:
        """A score for each pixel of the original frame."""
        (mapped,) = self._maps([frame])
        if isinstance(mapped, ImageError):
            raise mapped
        return np.asarray(cv2.resize(_scores(mapped[0]).astype(np.float32), frame.frame_size), np.float32)

    def _maps(self, frames: Iterable[Prepared | ImageError]) -> Iterator[tuple[Floats, tuple[int, int]] | ImageError]:
        fitted = (
            frame if isinstance(frame, ImageError) else Prepared(on_grid(frame.image), frame.frame_size)
            for frame in frames
        )
        for job in by_frame(self.network, self.view, fitted, _own_cells):
            if isinstance(job, ImageError):
                yield job
            else:
                across = sum(tile.y == job.tiles[0].y for tile in job.tiles)
                rows = [job.findings[start : start + across] for start in range(0, len(job.tiles), across)]
                yield np.block(rows), job.frame_size


def on_grid(image: Pixels) -> Pixels:
    """Stretched to fill its tiles. Padding would draw an edge of its own next to the part's."""
    height, width = (max(round(side / GRID), 1) * GRID for side in image.shape[:2])
    return image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))


def regions(logits: Floats, frame_size: tuple[int, int]) -> Detections:
    """Each patch of cells that is stranger than a usual good part's worst, or else the strangest cell."""
    _, patches, boxes, _ = cv2.connectedComponentsWithStats((logits >= min(USUAL_WORST, logits.max())).view(np.uint8))
    peaks = np.full(len(boxes), -np.inf)
    np.maximum.at(peaks, patches.ravel().astype(np.intp), logits.ravel())
    strongest = 1 + np.argsort(-peaks[1:], kind="stable")[:MAX_REGIONS]
    edges = []
    for patch in strongest:
        left, top, width, height = boxes[patch, :4]
        around = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
        own = np.where(np.isin(patches[around], (0, patch)), logits[around], USUAL_WORST)
        edges.append(_half_height_box(own) + [max(left - 1, 0), max(top - 1, 0)] * 2)
    cell = np.divide(frame_size, logits.shape[::-1])
    scores = np.maximum(_scores(peaks[strongest]), SCORE_FLOOR)
    return Detections(geometry.from_xyxy(np.array(edges) * np.tile(cell, 2)), scores, np.zeros(len(scores), np.int64))


def _half_height_box(logits: Floats) -> Floats:
    """Left, top, right and bottom in cells. The network sees a strong defect from afar, so its skirt is left out."""
    fine = cv2.resize(logits, None, fx=_FINER, fy=_FINER)
    level = min((fine.max() + USUAL_WORST) / 2, fine.max() - 0.25)
    left, top, width, height = cv2.boundingRect((fine >= level).view(np.uint8))
    return np.array([edge / _FINER for edge in (left, top, left + width, top + height)])


def _own_cells(logits: Floats, tile: Tile) -> Floats:
    def core(span: Span) -> slice:
        return slice(*(int(np.clip(edge - span.start, 0, span.length)) // CELL for edge in span.core))

    return logits[core(tile.y), core(tile.x)]


def _scores(logits: Floats) -> Floats:
    """High logits are squeezed, or strong anomalies would all round to 1 and no threshold could part them."""
    squeezed = np.minimum(logits, 2) + 2 * np.log(np.maximum(logits, 2) / 2)
    scores: Floats = (1 + np.tanh(squeezed / 2, dtype=np.float64)) / 2
    return scores
