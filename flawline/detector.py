"""From prepared frames to their defects, whatever runs the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.joining import join_pieces
from flawline.merging import suppress, vote
from flawline.preprocessing import Prepared
from flawline.tiling import TILE_SIDE, Tile, plan_tiles

# For each uint8 tile, (5 + classes, guesses): a box in the tile's pixels, and a logit for each class.
# It may read some tiles ahead.
Network = Callable[[Iterable[Pixels]], Iterable[Floats]]

Finding = TypeVar("Finding")

SCORE_FLOOR = 0.02  # nothing fainter is ever reported

_FLOOR_LOGIT = float(np.log(SCORE_FLOOR / (1 - SCORE_FLOOR)))
_MAX_GUESSES_A_TILE = 3000
_SEAM = 16  # px on each side. Two tiles place a defect's centre slightly apart, so here both report it.


@dataclass(frozen=True)
class View:
    """How a network looks at a frame, in the model's pixels."""

    tile: tuple[int, int]  # width and height of the tiles of a usual frame
    overlap: int
    reach: int  # the side of the training crops: it has never seen a longer box
    window: int = TILE_SIDE  # the side of the largest tile
    rotated: bool = False

    def tiles(self, image: Pixels) -> tuple[Tile, ...]:
        return plan_tiles(image.shape[1], image.shape[0], self.overlap, self.window)


@dataclass(frozen=True)
class Job(Generic[Finding]):
    """A frame whose tiles are with the network. It does not hold on to the pixels."""

    size: tuple[int, int]
    frame_size: tuple[int, int]
    tiles: tuple[Tile, ...]
    findings: list[Finding] = field(default_factory=list)  # for each tile


def by_frame(
    network: Network, view: View, frames: Iterable[Prepared | ImageError], read: Callable[[Floats, Tile], Finding]
) -> Iterator[Job[Finding] | ImageError]:
    """For each frame, what `read` makes of its tiles' outputs. An error passes through in its place."""
    jobs: deque[Job[Finding] | ImageError] = deque()

    def tiles() -> Iterator[Pixels]:
        for frame in frames:
            if isinstance(frame, ImageError):
                jobs.append(frame)
                continue
            height, width = frame.image.shape[:2]
            plan = view.tiles(frame.image)
            jobs.append(Job((width, height), frame.frame_size, plan))
            yield from (tile.cut(frame.image) for tile in plan)

    seen = 0
    for output in network(tiles()):
        while isinstance(job := jobs[0], ImageError):
            jobs.popleft()
            yield job
        if np.isfinite(output).all():
            job.findings.append(read(output, job.tiles[seen]))
        if not (seen := (seen + 1) % len(job.tiles)):
            jobs.popleft()
            yield job if len(job.findings) == len(job.tiles) else ImageError("the model's output is not a number")
    yield from (error for error in jobs if isinstance(error, ImageError))


@dataclass(frozen=True)
class Detector:
    network: Network
    view: View

    def detect(self, frame: Prepared) -> Detections:
        (found,) = self.detect_many([frame])
        if isinstance(found, ImageError):
            raise found
        return found

    def detect_many(self, frames: Iterable[Prepared | ImageError]) -> Iterator[Detections | ImageError]:
        """For each frame, in its original pixels and strongest first. An error passes through in its place."""
        for job in by_frame(self.network, self.view, frames, _read):
            yield job if isinstance(job, ImageError) else self._finish(job)

    def _finish(self, job: Job[Detections]) -> Detections:
        found = job.findings[0] if len(job.tiles) == 1 else _stitch(job.tiles, job.findings)
        if not len(found):
            return found
        if max(job.size) > self.view.reach:
            found = join_pieces(found, self.view.reach)
        found = found.scaled(job.frame_size[0] / job.size[0], job.frame_size[1] / job.size[1])
        boxes = geometry.clip(found.boxes, job.frame_size)
        found, is_in_frame = Detections(boxes, found.scores, found.class_ids), boxes[:, 2] * boxes[:, 3] > 0
        return found if is_in_frame.all() else found[is_in_frame]


def _read(output: Floats, tile: Tile) -> Detections:
    logits = output[5:].max(axis=0)
    (kept,) = (logits > _FLOOR_LOGIT).nonzero()
    if not len(kept):
        return Detections.empty()
    if len(kept) > _MAX_GUESSES_A_TILE:
        kept = kept[np.argpartition(-logits[kept], _MAX_GUESSES_A_TILE)[:_MAX_GUESSES_A_TILE]]
    guesses = output.take(kept, axis=1)
    boxes = guesses[:5].T + np.array([tile.x.start, tile.y.start, 0.0, 0.0, 0.0])
    np.maximum(boxes[:, 2:4], 1, out=boxes[:, 2:4])
    scores = 1 / (1 + np.exp(-logits[kept], dtype=np.float64))
    return vote(Detections(boxes, scores, guesses[5:].argmax(axis=0)))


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
