"""How far a belt has moved, from the pictures alone."""

import math

import cv2
import numpy as np

from flawline.belts.layout import Point, Size
from flawline.images import Pixels
from flawline.video import Picture

_PIXELS = 112 * 112  # of the thumbnails that are compared. The lengths below are theirs.
_KEY_DISTANCE = 3.0  # a shorter shift is measured too long, so the error must not add up from frame to frame
_NOISE, _SURPRISE = 6, 25  # levels, at the pixel that has changed most
_DETAIL = 24  # levels. No more counts, or a bright rail that trembles would outweigh the belt.
_SIGMAS = 5.0  # that a match stands out by
_LEAST_EXPLAINED = 0.04  # of the difference between two pictures, by a shift


class Odometer:
    """Correlates each frame with an earlier one.

    Whatever stands still, such as rails and shading, correlates equally at a shift and at its opposite. Subtracting
    the one from the other leaves only what has moved, be it the belt's texture or just one part.
    """

    def __init__(self, size: Size) -> None:
        shrink = max(math.sqrt(size[0] * size[1] / _PIXELS), 1)
        width, height = (cv2.getOptimalDFTSize(max(round(side / shrink), 16)) for side in size)
        self._size, self._scale = (width, height), np.divide(size, (width, height))
        self._shifts = [np.fft.fftfreq(side, 1 / side).astype(np.float32) for side in (width, height)]
        self._key: tuple[Pixels, Pixels, Pixels] | None = None  # a thumbnail, its detail, and the spectrum of that
        self._key_travel, self._shift, self._velocity = np.zeros(2), np.zeros(2), np.zeros(2)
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
        grey = picture.grey(self._size)
        change = cv2.norm(grey, self._key[0], cv2.NORM_INF) if self._key else math.inf
        if change < _NOISE:
            self._shift, self._velocity = np.zeros(2), np.zeros(2)
            return
        detail = cv2.subtract(grey, cv2.blur(grey, (5, 5)), dtype=cv2.CV_32F).clip(-_DETAIL, _DETAIL)
        spectrum, expected = cv2.dft(detail), self._shift + self._velocity * frames
        shift = self._measure(detail, spectrum, expected)
        if shift is not None:
            self._shift, self._velocity = shift, (shift - self._shift) / frames
        elif change < _SURPRISE:
            self._shift, self._velocity = np.zeros(2), np.zeros(2)
        else:
            self.surprises += 1
            self._shift, self._velocity = expected if frames > 1 else self._shift, np.zeros(2)
        if (shift is None and change >= _SURPRISE) or math.hypot(*self._shift) >= _KEY_DISTANCE:
            self._key = grey, detail, spectrum
            self._key_travel, self._shift = self._key_travel + self._shift, np.zeros(2)

    def _measure(self, detail: Pixels, spectrum: Pixels, expected: Pixels) -> Pixels | None:
        if self._key is None:
            return None
        (width, height), (_, key_detail, key_spectrum) = self._size, self._key
        product = cv2.mulSpectrums(spectrum, key_spectrum, 0, conjB=True)
        odd = product - cv2.mulSpectrums(key_spectrum, spectrum, 0, conjB=True)
        match = cv2.idft(odd, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        # Identical parts in a row match at several shifts, of which the one nearest the expected is right.
        across, down = (
            np.maximum(1 - 2 * np.abs(shifts - np.float32(likely)) / len(shifts), 0.2)
            for shifts, likely in zip(self._shifts, expected, strict=True)
        )
        x, y = cv2.minMaxLoc(match * across * down[:, None])[3]
        difference, spread = cv2.norm(detail, key_detail, cv2.NORM_L2SQR) / 2, cv2.norm(match) / math.sqrt(match.size)
        if match[y, x] <= max(_LEAST_EXPLAINED * difference, min(_SIGMAS * spread, difference / 3)):
            return None
        finer_x = _summit(match[y, x - 1], match[y, x], match[y, (x + 1) % width])
        finer_y = _summit(match[y - 1, x], match[y, x], match[(y + 1) % height, x])
        return np.array([self._shifts[0][x] + finer_x, self._shifts[1][y] + finer_y], np.float64)


def _summit(before: float, at: float, after: float) -> float:
    """Of the parabola through three neighbours, from the middle one."""
    bend = float(before - 2 * at + after)
    return min(max(float(before - after) / (2 * bend), -1), 1) if bend < 0 else 0.0
