"""Training batches: square crops and mosaics, cut from a bounded pool of decoded images."""

import logging
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flawline import geometry
from flawline.data.dataset import Sample
from flawline.errors import FlawlineError, ImageError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.tiling import PADDING
from flawline.training.plan import Plan

log = logging.getLogger(__name__)

POOL_BYTES = 1 << 29

_AT_A_DEFECT = 0.7  # the share of crops that are placed on one; the others fall anywhere
_ZOOM = 1.3
_MOSAIC = 0.7


@dataclass(frozen=True, eq=False)
class Batch:
    images: Pixels  # (B, side, side, channels) uint8
    labels: Floats  # (B, most labels, 5) left, top, right, bottom, class id; rows of -1 fill up


@dataclass(frozen=True, eq=False)
class _Example:
    image: Pixels  # at the model's scale
    labels: Floats  # (N, 5), as in Batch


class _Pool:
    """Holds the whole set if it fits, and otherwise a window that moves through it."""

    def __init__(self, samples: Sequence[Sample], plan: Plan, rng: random.Random) -> None:
        self._plan, self._rng = plan, rng
        self._waiting = deque(rng.sample(samples, len(samples)))
        self._held: deque[tuple[Sample, _Example]] = deque()
        self._bytes = 0
        self._credit = 0  # pixels that may be decoded: a large frame has to serve many crops

    def draw(self, pixels_wanted: int) -> _Example:
        self._credit += 3 * pixels_wanted
        while self._waiting and (self._credit > 0 or not self._held):
            self._load(self._waiting.popleft())
        if not self._held:
            raise FlawlineError("None of the training images can be decoded.")
        return self._rng.choice(self._held)[1]

    def _load(self, sample: Sample) -> None:
        try:
            image = self._plan.preprocessing.convert(self._plan.preprocessing.load(sample.image))
        except ImageError as error:
            log.warning("%s is left out: %s", sample.image, error)
            return
        truth = sample.truth(self._plan.classes)
        edges = geometry.to_xyxy(truth.boxes) * np.tile(np.divide(image.shape[1::-1], sample.size), 2)
        self._held.append((sample, _Example(image, np.column_stack([edges, truth.class_ids]))))
        self._bytes += image.nbytes
        self._credit -= image.shape[0] * image.shape[1]
        while self._bytes > POOL_BYTES and len(self._held) > 1:
            oldest, example = self._held.popleft()
            self._bytes -= example.image.nbytes
            self._waiting.append(oldest)


class Sampler:
    def __init__(self, samples: Sequence[Sample], plan: Plan, seed: int) -> None:
        self._plan = plan
        self._rng = random.Random(seed)
        self._pool = _Pool(samples, plan, self._rng)

    def batch(self, size: int, mosaics: bool = True) -> Batch:
        side = self._plan.view.reach
        images = np.empty((size, side, side, self._plan.preprocessing.channels), np.uint8)
        found = [self._fill(image, mosaics and self._rng.random() < _MOSAIC) for image in images]
        labels = np.full((size, max(1, *map(len, found)), 5), -1, np.float32)
        for row, boxes in zip(labels, found, strict=True):
            row[: len(boxes)] = boxes
        return Batch(images, labels)

    def _fill(self, canvas: Pixels, mosaic: bool) -> Floats:
        if not mosaic:
            return self._paint(canvas)
        x, y = (round(len(canvas) * self._rng.uniform(0.3, 0.7)) for _ in "xy")
        return np.concatenate(
            [
                self._paint(canvas[top:bottom, left:right]) + np.array([left, top, left, top, 0])
                for top, bottom in ((0, y), (y, None))
                for left, right in ((0, x), (x, None))
            ]
        )

    def _paint(self, region: Pixels) -> Floats:
        """Fill a region with a zoomed, flipped and relit piece of some image. Returns the labels that it shows."""
        rng = self._rng
        height, width = region.shape[:2]
        example = self._pool.draw(width * height)
        transposed = self._plan.transpose and rng.random() < 0.5
        size = (height, width) if transposed else (width, height)
        focus = rng.choice(example.labels) if len(example.labels) and rng.random() < _AT_A_DEFECT else None

        zoom = _ZOOM ** rng.uniform(-1, 1)
        gains, shifts = [], []
        for axis in (0, 1):
            gain = zoom * rng.uniform(0.92, 1.08)
            spot = None if focus is None else rng.uniform(focus[axis], focus[axis + 2])
            start = self._window_start(size[axis] / gain, example.image.shape[1 - axis], spot)
            flipped = rng.random() < 0.5
            gains.append(-gain if flipped else gain)
            shifts.append(size[axis] + start * gain if flipped else -start * gain)
        # Labels measure from pixel edges, and OpenCV from pixel centres.
        matrix = np.column_stack([np.diag(gains), np.add(shifts, np.subtract(gains, 1) / 2)])
        piece = cv2.warpAffine(example.image, matrix, size, borderValue=(PADDING,) * 3)
        contrast = rng.uniform(0.8, 1.25)
        piece = cv2.addWeighted(piece, contrast, piece, 0, (1 - contrast) * 128 + rng.uniform(-25, 25))
        region[:] = np.atleast_3d(piece.swapaxes(0, 1) if transposed else piece)

        ends = np.sort(example.labels[:, :4].reshape(-1, 2, 2) * gains + shifts, axis=1)
        labels = _visible(ends, example.labels[:, 4], size)
        return labels[:, [1, 0, 3, 2, 4]] if transposed else labels

    def _window_start(self, window: float, length: int, spot: float | None) -> float:
        """A window may hang a little over the image's edge, as the padded tiles do on the line."""
        low, high = sorted((0, length - window))
        low, high = low - 0.1 * window, high + 0.1 * window
        if spot is None:
            return self._rng.uniform(low, high)
        return min(max(spot - self._rng.uniform(0.1, 0.9) * window, low), high)


def _visible(ends: Floats, class_ids: Floats, size: tuple[int, int]) -> Floats:
    """Clip (N, 2, 2) corner pairs. A sliver is dropped, but any real stretch of a long defect is still a defect."""
    clipped = np.minimum(np.maximum(ends, 0), size)
    shown, whole = clipped[:, 1] - clipped[:, 0], ends[:, 1] - ends[:, 0]
    keep = ((shown > 0.3 * whole) | (shown > 24)).all(axis=1)
    return np.column_stack([clipped.reshape(-1, 4), class_ids])[keep]
