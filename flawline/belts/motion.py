"""How far a belt has moved, from the pictures alone."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from flawline.belts.layout import CountLine, Point, Size
from flawline.images import Pixels
from flawline.video import Picture

_PIXELS = 112 * 112  # of the thumbnails that are compared. The lengths below are theirs.
_KEY_DISTANCE = 3.0  # a shorter shift is measured roughly, so its error must not add up from frame to frame
_SLANT = 1.5  # the most that a belt moves along the count line, for what it moves across
_NOISE, _SURPRISE = 6, 25  # levels, at the pixel that has changed most
_DETAIL = 24  # levels. No more counts, or a bright rail that trembles would outweigh the belt.
_SIGMAS = 5.0  # that a match stands out by
_LEAST_EXPLAINED = 0.04  # of the difference between two pictures, by a shift
_FEWEST_KEYS, _MOST_KEYS = 6, 24  # whose mean shows what stands still
_PATIENCE = 12  # frames, with a key that matches none of them
_NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)


class _Thumbnail(NamedTuple):
    grey: Pixels
    detail: Pixels
    spectrum: Pixels  # of the detail


class Odometer:
    """Correlates each frame with an earlier one, the key, after taking out rails and all else that stands still.

    At first that is not known. It correlates equally at a shift and at its opposite, though, so subtracting the one
    from the other leaves only what has moved, be it the belt's texture or a single part.
    """

    def __init__(self, size: Size, count_line: CountLine) -> None:
        shrink = max(math.sqrt(size[0] * size[1] / _PIXELS), 1)
        width, height = (cv2.getOptimalDFTSize(max(round(side / shrink), 16)) for side in size)
        self._size, self._scale = (width, height), np.divide(size, (width, height))
        self._shifts = [np.fft.fftfreq(side, 1 / side).astype(np.float32) for side in (width, height)]
        (x, y), (i, j) = np.meshgrid(*self._shifts), count_line.normal
        self._allowed = (np.abs(x * j - y * i) <= _SLANT * np.abs(x * i + y * j) + 1).astype(np.float32)
        self._short = np.hypot(x, y) < _KEY_DISTANCE
        self._key: _Thumbnail | None = None
        self._grey: Pixels = np.zeros((height, width), np.uint8)  # of the latest frame
        self._keys, self._still = 0, np.zeros((height, width), np.float32)  # how many, and their mean spectrum
        self._key_travel: Pixels = np.zeros(2)
        self._shift: Pixels = np.zeros(2)  # since the key
        self._velocity: Pixels = np.zeros(2)
        self._unmatched = self._stuck = 0  # frames in a row
        self.surprises = 0  # how often the picture has changed in a way that no movement explains

    @property
    def travel(self) -> Point:
        x, y = ((self._key_travel + self._shift) * self._scale).tolist()
        return x, y

    @property
    def speed(self) -> float:
        """In pixels a frame."""
        return math.hypot(*self._velocity * self._scale)

    def advance(self, picture: Picture, frames: int = 1) -> None:
        """`frames` is more than 1 after some were lost."""
        before = self._grey
        grey = self._grey = picture.grey(self._size)
        change = cv2.norm(grey, self._key.grey, cv2.NORM_INF) if self._key else math.inf
        if change < _NOISE:
            self._shift, self._velocity = np.zeros(2), np.zeros(2)
            return
        detail = cv2.subtract(grey, cv2.blur(grey, (5, 5)), dtype=cv2.CV_32F).clip(-_DETAIL, _DETAIL)
        now = _Thumbnail(grey, detail, cv2.dft(detail))
        shift = self._measure(now, self._key, frames, is_faint=change < _SURPRISE) if self._key else None
        is_stuck = shift is not None and math.dist(shift, self._shift) < 0.02
        self._stuck = self._stuck + 1 if is_stuck and cv2.norm(grey, before, cv2.NORM_INF) > _SURPRISE else 0
        if self._stuck > 1:  # the match stands still and the picture does not, so the key shows nothing of the belt
            shift = None
        if shift is not None:
            self._shift, self._velocity = shift, (shift - self._shift) / frames
        elif change < _SURPRISE:
            self._shift, self._velocity = np.zeros(2), np.zeros(2)
        else:
            self.surprises += 1
            self._shift, self._velocity = self._shift + self._velocity * (frames - 1), np.zeros(2)
        self._unmatched = self._unmatched + 1 if shift is None else 0
        is_stale = shift is None and (change >= _SURPRISE or self._unmatched % _PATIENCE == 0)
        if is_stale or math.hypot(*self._shift) >= _KEY_DISTANCE:
            self._key, self._key_travel, self._shift = now, self._key_travel + self._shift, np.zeros(2)
            if shift is not None:  # or the parts on a belt that stands would come to count as scenery
                self._keys += 1
                cv2.accumulateWeighted(now.spectrum, self._still, 1 / min(self._keys, _MOST_KEYS))

    def _measure(self, now: _Thumbnail, key: _Thumbnail, frames: int, is_faint: bool) -> Pixels | None:
        still = self._still if (is_settled := self._keys >= _FEWEST_KEYS) else 0
        product = cv2.mulSpectrums(now.spectrum - still, key.spectrum - still, 0, conjB=True)
        both = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        moving = both - cv2.flip(_wrapped(both)[2:, 2:], -1)
        match = both if is_settled else moving  # the subtraction would displace the peaks of slats
        expected = self._shift + self._velocity * frames
        x, y = self._best(
            np.where(self._short, np.minimum(match, 4 * moving), match),
            expected,
            expected if frames > 1 else self._shift,
        )
        shift = np.array([self._shifts[0][x], self._shifts[1][y]], np.float64)

        difference = cv2.norm(now.detail, key.detail, cv2.NORM_L2SQR) / 2
        explained = _LEAST_EXPLAINED + math.hypot(*(shift - expected) / self._size)  # a jolt needs more proof
        if is_faint:  # noise alone, on a belt that stands, correlates a little with all that is in the picture
            proof, noise = moving[y, x], 2 * _SIGMAS * math.sqrt(difference / both.size) * cv2.norm(now.detail)
        else:
            proof = moving[y, x] if self._short[y, x] else min(match[y, x], 10 * moving[y, x])
            noise = min(_SIGMAS * cv2.norm(moving) / math.sqrt(both.size), difference / 3)
        if proof <= max(explained * difference, noise):
            return None
        around = _wrapped(match)[y : y + 3, x : x + 3]
        finer: Pixels = shift + np.array([_summit(*around[1].tolist()), _summit(*around[:, 1].tolist())])
        return finer

    def _best(self, match: Pixels, expected: Pixels, unmoved: Pixels) -> tuple[int, int]:
        """Identical parts in a row match at several shifts. The shortest is likely right, or the one expected."""
        across, down = (
            np.maximum(1 - (2 * np.abs(shifts - least) + np.abs(shifts - likely)) / len(shifts), 0.1)
            for shifts, least, likely in zip(self._shifts, unmoved.tolist(), expected.tolist(), strict=True)
        )
        whole = match + cv2.dilate(_wrapped(match), _NEIGHBOURS)[1:-1, 1:-1] / 2  # a peak may lie between two pixels
        x, y = cv2.minMaxLoc(whole * across * down[:, None] * self._allowed)[3]
        return x, y


def _wrapped(correlation: Pixels) -> Pixels:
    return cv2.copyMakeBorder(correlation, 1, 1, 1, 1, cv2.BORDER_WRAP)


def _summit(before: float, at: float, after: float) -> float:
    """Of the parabola through three neighbours, from the middle one."""
    bend = before - 2 * at + after
    return min(max((before - after) / (2 * bend), -1), 1) if bend < 0 else 0.0
