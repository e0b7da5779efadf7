"""Training batches: square crops and mosaics, zoomed, flipped and relit."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flawline import geometry
from flawline.data.dataset import Sample
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.recipes.base import Recipe
from flawline.tiling import PADDING
from flawline.training.plan import Plan
from flawline.training.pool import Example, Pool

_AT_A_DEFECT = 0.7  # the share of crops that are placed on one; the others fall anywhere
_ZOOM = 1.3
_CONTRAST = 1.25
_BRIGHTNESS = 25


@dataclass(frozen=True, eq=False)
class Batch:
    images: Pixels  # (B, side, side, channels) uint8
    labels: Floats  # (B, most labels, 6) a box and its class id; rows of -1 fill up


class Sampler:
    def __init__(self, samples: Sequence[Sample], plan: Plan, recipe: Recipe, seed: int) -> None:
        self._plan, self._recipe = plan, recipe
        self._rng, self._generator = random.Random(seed), np.random.default_rng(seed)
        self._pool = Pool(samples, plan, recipe.synthesis, seed)

    def become_one_of(self, copies: int, seed: int) -> None:
        """In a forked process, which should not draw what the others draw."""
        self._rng, self._generator = random.Random(seed), np.random.default_rng(seed)
        self._pool.become_one_of(copies, seed)

    def batch(self, mosaics: bool = True) -> Batch:
        side, count = self._plan.view.reach, self._recipe.batch_size
        images = np.empty((count, side, side, self._plan.preprocessing.channels), np.uint8)
        found = [self._fill(image, mosaics and self._rng.random() < self._recipe.mosaic) for image in images]
        labels = np.full((count, max(1, *map(len, found)), 6), -1, np.float32)
        for row, boxes in zip(labels, found, strict=True):
            row[: len(boxes)] = boxes
        if self._recipe.noise:
            spread = self._generator.uniform(0, self._recipe.noise, (count, 1, 1, 1)).astype(np.float32)
            noise = self._generator.standard_normal(images.shape[1:], np.float32)
            images = (images + spread * noise + 0.5).clip(0, 255).astype(np.uint8)
        return Batch(images, labels)

    def _fill(self, canvas: Pixels, mosaic: bool) -> Floats:
        if not mosaic:
            return self._paint(canvas)
        x, y = (round(len(canvas) * self._rng.uniform(0.3, 0.7)) for _ in "xy")
        return np.concatenate(
            [
                self._paint(canvas[top:bottom, left:right]) + np.array([left, top, 0, 0, 0, 0])
                for top, bottom in ((0, y), (y, None))
                for left, right in ((0, x), (x, None))
            ]
        )

    def _paint(self, region: Pixels) -> Floats:
        """Fill a region with a piece of some image. Returns the labels that it shows."""
        rng, size = self._rng, (region.shape[1], region.shape[0])
        example = self._pool.draw(size[0] * size[1])
        linear = np.diag([rng.choice((-1.0, 1.0)) for _ in "xy"])
        if rng.random() < self._recipe.zoomed:
            linear *= _ZOOM ** rng.uniform(-1, 1) * np.array([rng.uniform(0.92, 1.08) for _ in "xy"])
        if self._plan.transpose and rng.random() < 0.5:
            linear = linear[::-1]
        shift = np.divide(size, 2) - linear @ self._window_centre(example, size @ abs(np.linalg.inv(linear)).T)
        shift = shift.round()
        if self._plan.transpose and self._plan.rotated:  # an upright box would come loose from its defect
            turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.uniform(-45, 45), 1)
            linear, shift = turn[:, :2] @ linear, turn[:, :2] @ shift + turn[:, 2]

        # Labels measure from pixel edges, and OpenCV from pixel centres.
        matrix = np.column_stack([linear, shift + (linear.sum(axis=1) - 1) / 2])
        piece = cv2.warpAffine(example.image, matrix, size, borderValue=(PADDING,) * 3)
        contrast = _CONTRAST ** (rng.uniform(-1, 1) ** 5)  # mostly slight, since levels tell classes apart
        region[:] = np.atleast_3d(
            cv2.addWeighted(piece, contrast, piece, 0, (1 - contrast) * 128 + _BRIGHTNESS * rng.uniform(-1, 1) ** 5)
        )

        boxes = self._jittered(example) if self._recipe.box_jitter else example.truth.boxes
        outlines = geometry.corners(boxes) @ linear.T + shift
        shown, whole = (_clip_rotated if self._plan.rotated else _clip_upright)(outlines, size)
        # A sliver is dropped, but any real stretch of a long defect is still a defect.
        keep = ((shown[:, 2:4] > 0.3 * whole) | (shown[:, 2:4] > 24)).all(axis=1)
        return np.column_stack([shown, example.truth.class_ids])[keep]

    def _window_centre(self, example: Example, window: Floats) -> list[float]:
        """A window may hang a little over the image's edge, as the padded tiles do on the line."""
        rng, spot = self._rng, None
        if len(example.truth) and rng.random() < _AT_A_DEFECT:
            first, second, _, fourth = geometry.corners(example.truth.boxes[[rng.randrange(len(example.truth))]])[0]
            spot = first + rng.random() * (second - first) + rng.random() * (fourth - first)
        centre = []
        for axis, (side, length) in enumerate(zip(window.tolist(), example.image.shape[1::-1], strict=True)):
            slack = abs(length - side) / 2 + 0.1 * side
            low, high = length / 2 - slack, length / 2 + slack
            wanted = rng.uniform(low, high) if spot is None else spot[axis] + rng.uniform(-0.4, 0.4) * side
            centre.append(min(max(wanted, low), high))
        return centre

    def _jittered(self, example: Example) -> Floats:
        """The wood paper's: real labels are a little off either way, and those of drawn scratches are too tight."""
        boxes, uniform = example.truth.boxes.copy(), self._generator.uniform
        if example.synthetic:
            is_short = boxes[:, 2:4] < boxes[:, [3, 2]]
            boxes[:, 2:4] *= np.where(is_short, uniform(1.2, 1.4, is_short.shape), uniform(1.1, 1.2, is_short.shape))
        else:
            boxes[:, 2:4] *= uniform(0.9, 1.1, (len(boxes), 1))
        return boxes


def _clip_upright(outlines: Floats, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """For (N, 4, 2) corners: the boxes of what a window shows, and the (N, 2) sides of the whole."""
    low, high = outlines.min(axis=1), outlines.max(axis=1)
    return geometry.from_xyxy(np.minimum(np.maximum(np.concatenate([low, high], axis=1), 0), size * 2)), high - low


def _clip_rotated(outlines: Floats, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """As above. A box keeps the stretch of its long axis that is in the window, and has that as its first side."""
    first, second = outlines[:, 1] - outlines[:, 0], outlines[:, 3] - outlines[:, 0]
    sides = np.linalg.norm([first, second], axis=2).T
    axis = np.where(sides[:, :1] >= sides[:, 1:], first, second) + 1e-9
    whole, centres = -np.sort(-sides), outlines.mean(axis=1)
    crossings = np.sort([-centres / axis, (size - centres) / axis], axis=0)  # in lengths of the axis, from the centre
    start, end = crossings[0].max(axis=1).clip(-0.5, 0.5), crossings[1].min(axis=1).clip(-0.5, 0.5)
    middles, degrees = centres + axis * ((start + end) / 2)[:, None], np.degrees(np.arctan2(-axis[:, 1], axis[:, 0]))
    return np.column_stack([middles, whole[:, 0] * (end - start), whole[:, 1], degrees]), whole
