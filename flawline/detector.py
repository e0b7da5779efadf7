"""From a prepared frame to its defects, whatever runs the network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.merging import join_pieces, suppress, vote
from flawline.preprocessing import Prepared
from flawline.threads import map_ordered
from flawline.tiling import Tile, plan_tiles

# A uint8 tile → (4 + classes, rows, columns): from each cell's centre, the distances in pixels to a box's left, top,
# right and bottom, and then a logit for each class.
Network = Callable[[Pixels], Floats]

SCORE_FLOOR = 0.02  # nothing fainter is ever reported

_FLOOR_LOGIT = float(np.log(SCORE_FLOOR / (1 - SCORE_FLOOR)))
_MAX_GUESSES_A_TILE = 3000
_SEAM = 16  # px on each side. Two tiles place a defect's centre slightly apart, so here both report it.
# Distances to left, top, right and bottom → the centre's offset, width, height and angle.
_TO_BOX = np.array([[-0.5, 0, 1, 0, 0], [0, -0.5, 0, 1, 0], [0.5, 0, 1, 0, 0], [0, 0.5, 0, 1, 0]])


@dataclass(frozen=True)
class View:
    """How a network looks at a frame, in the model's pixels."""

    tile: tuple[int, int]  # width and height of the tiles of a usual frame
    overlap: int
    reach: int  # the side of the training crops: it has never seen a longer box


@dataclass(frozen=True)
class Detector:
    network: Network
    view: View

    def detect(self, frame: Prepared) -> Detections:
        """In pixels of the original frame, strongest first."""
        height, width = frame.image.shape[:2]
        tiles = plan_tiles(width, height, self.view.overlap)
        if len(tiles) == 1:
            found = self._look(frame.image, tiles[0])
        else:
            found = _stitch(tiles, list(map_ordered(partial(self._look, frame.image), tiles, pool="tiles")))
        if max(width, height) > self.view.reach:
            found = join_pieces(found, self.view.reach)
        stretch = (frame.frame_size[0] / width, frame.frame_size[1] / height) * 2
        edges = np.minimum(np.maximum(geometry.to_xyxy(found.boxes) * stretch, 0), frame.frame_size * 2)
        boxes = geometry.from_xyxy(edges)
        return Detections(boxes, found.scores, found.class_ids)[boxes[:, 2] * boxes[:, 3] > 0]

    def _look(self, image: Pixels, tile: Tile) -> Detections:
        output = self.network(tile.cut(image))
        if not np.isfinite(output).all():
            raise ImageError("the model's output is not a number")
        columns = output.shape[2]
        output = output.reshape(len(output), -1)
        logits = output[4:].max(axis=0)
        cells = np.flatnonzero(logits > _FLOOR_LOGIT)
        if len(cells) > _MAX_GUESSES_A_TILE:
            cells = cells[np.argpartition(-logits[cells], _MAX_GUESSES_A_TILE)[:_MAX_GUESSES_A_TILE]]
        guesses = output[:, cells]
        stride = tile.x.length / columns
        boxes = guesses[:4].T @ _TO_BOX
        boxes[:, 0] += cells % columns * stride + (tile.x.start + stride / 2)
        boxes[:, 1] += cells // columns * stride + (tile.y.start + stride / 2)
        np.maximum(boxes[:, 2:4], 1, out=boxes[:, 2:4])
        scores = 1 / (1 + np.exp(-logits[cells], dtype=np.float64))
        return vote(Detections(boxes, scores, guesses[4:].argmax(axis=0)))


def _stitch(tiles: tuple[Tile, ...], findings: list[Detections]) -> Detections:
    """Take from each tile the defects that it owns, and count those on a seam once."""
    kept: list[Detections] = []
    on_seams: list[Detections] = []
    for tile, found in zip(tiles, findings, strict=True):
        low, high = np.transpose([tile.x.core, tile.y.core])
        depth = np.minimum(found.boxes[:, :2] - low, high - found.boxes[:, :2]).min(axis=1)
        kept.append(found[depth > 2 * _SEAM])
        on_seams.append(found[(depth >= -_SEAM) & (depth <= 2 * _SEAM)])
    return Detections.concatenate([*kept, suppress(Detections.concatenate(on_seams))]).strongest_first()
