"""The decoded training images: the whole set if it fits, and otherwise a window that moves through it."""

import logging
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flawline.data.dataset import Sample
from flawline.detections import Detections
from flawline.errors import FlawlineError, ImageError
from flawline.images import Pixels
from flawline.scratches import add_scratch
from flawline.training.plan import Plan

log = logging.getLogger(__name__)

POOL_BYTES = 1 << 29

_MOST_POOLS = 4


@dataclass(frozen=True, eq=False)
class Example:
    image: Pixels  # at the model's scale, like the labels
    truth: Detections
    synthetic: bool


class Pool:
    def __init__(self, samples: Sequence[Sample], plan: Plan, synthesis: bool, seed: int) -> None:
        """With `synthesis`, each good image is also held with scratches drawn on."""
        self._plan, self._rng, self._generator = plan, random.Random(seed), np.random.default_rng(seed)
        entries = [(sample, False) for sample in samples] + [(s, True) for s in samples if synthesis and not s.shapes]
        self._waiting = deque(self._rng.sample(entries, len(entries)))
        self._held: deque[tuple[Sample, Example]] = deque()
        self._bytes, self._room = 0, POOL_BYTES
        self._credit = 0  # pixels that may be decoded: a large frame has to serve many crops

    def become_one_of(self, copies: int, seed: int) -> None:
        """In a forked process. Together the copies hold at most `_MOST_POOLS` times as much as one."""
        self._rng.seed(seed)
        self._waiting = deque(self._rng.sample(self._waiting, len(self._waiting)))
        self._room = min(POOL_BYTES, _MOST_POOLS * POOL_BYTES // copies)

    def draw(self, pixels_wanted: int) -> Example:
        self._credit += 3 * pixels_wanted
        while self._waiting and (self._credit > 0 or not self._held):
            sample, synthetic = self._waiting.popleft()
            try:
                self._hold(sample, self._load(sample, synthetic))
            except ImageError as error:
                log.warning("%s is left out: %s", sample.image, error)
        if not self._held:
            raise FlawlineError("None of the training images can be decoded.")
        return self._rng.choice(self._held)[1]

    def _load(self, sample: Sample, synthetic: bool) -> Example:
        plan = self._plan
        pixels, truth = plan.preprocessing.load(sample.image), sample.truth(plan.classes, plan.rotated)
        if synthetic:
            pixels, count = pixels.copy(), int(self._generator.integers(1, 4))
            boxes = np.array([add_scratch(pixels, self._generator) for _ in range(count)])
            truth = Detections(boxes, np.ones(count), np.full(count, plan.scratch_class))
        image = plan.preprocessing.convert(pixels)
        return Example(image, truth.scaled(*np.divide(image.shape[1::-1], sample.size)), synthetic)

    def _hold(self, sample: Sample, example: Example) -> None:
        self._held.append((sample, example))
        self._bytes += example.image.nbytes
        self._credit -= example.image.shape[0] * example.image.shape[1]
        while self._bytes > self._room and len(self._held) > 1:
            oldest, example = self._held.popleft()
            self._bytes -= example.image.nbytes
            self._waiting.append((oldest, example.synthetic))
