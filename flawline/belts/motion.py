"""How far a belt has moved, from the pictures alone."""

import math

import cv2
import numpy as np

from flawline.belts.layout import CountLine, Point, Size
from flawline.images import Pixels
from flawline.video import Picture

_PIXELS = 112 * 112  # of the thumbnails that are compared. The lengths below are theirs.
_KEY_DISTANCE = 3.0  # a shorter shift is measured too long, so the error must not add up from frame to frame
_NOISE, _SURPRISE = 6, 25  # levels, at the pixel that has changed most
_DETAIL = 24  # levels. No more counts, or a bright rail that trembles would outweigh the belt.
_SLANT = 1.5  # the most that a belt moves along the count line, for what it moves across
_SIGMAS = 5.0  # that a match stands out by
_LEAST_EXPLAINED = 0.04  # of the difference between two pictures, by a shift


class Odometer:
    """Correlates each frame with an earlier one.

    Whatever stands still, such as rails and shading, correlates equally at a shift and at its opposite. Subtracting
    the one from the other leaves only what has moved, be it the belt's texture or just one part.
    """

    def __init__(self, size: Size, count_line: CountLine) -> None:
        shrink = max(math.sqrt(size[0] * size[1] / _PIXELS), 1)
        width, height = (cv2.getOptimalDFTSize(max(round(side / shrink), 16)) for side in size)
        self._size, self._scale = (width, height), np.divide(size, (width, height))
        self._shifts = [np.fft.fftfreq(side, 1 / side).astype(np.float32) for side in (width, height)]
        x, y = np.meshgrid(*self._shifts)
        across, along = (x * i + y * j for i, j in (count_line.normal, (count_line.normal[1], -count_line.normal[0])))
        self._allowed = (np.abs(along) <= _SLANT * np.abs(across) + 1).astype(np.float32)
        self._short = (np.hypot(x, y) < _KEY_DISTANCE) * np.uint8(255)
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
        shift = self._measure(detail, spectrum, expected, is_faint=change < _SURPRISE)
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

    def _measure(self, detail: Pixels, spectrum: Pixels, expected: Pixels, is_faint: bool) -> Pixels | None:
        if self._key is None:
            return None
        (width, height), (_, key_detail, key_spectrum) = self._size, self._key
        product = cv2.mulSpectrums(spectrum, key_spectrum, 0, conjB=True)
        both = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        wrapped = cv2.copyMakeBorder(both, 1, 1, 1, 1, cv2.BORDER_WRAP)
        moving = both - cv2.flip(wrapped[2:, 2:], -1)
        # Identical parts in a row match at several shifts, of which the one nearest the expected is right.
        across, down = (
            np.maximum(1 - 2 * np.abs(shifts - np.float32(likely)) / len(shifts), 0.2)
            for shifts, likely in zip(self._shifts, expected, strict=True)
        )
        weighted = moving * across * down[:, None] * self._allowed
        # The subtraction displaces the peaks of a regular pattern, such as slats. Those of `both` are true.
        is_peak = cv2.compare(both, cv2.dilate(wrapped, None)[1:-1, 1:-1], cv2.CMP_GE) | self._short
        _, best, _, (x, y) = cv2.minMaxLoc(weighted, is_peak)
        _, highest, _, elsewhere = cv2.minMaxLoc(weighted)
        surface = moving if best < highest / 3 or self._short[y, x] else both
        x, y = elsewhere if best < highest / 3 else (x, y)
        shift = np.array([self._shifts[0][x], self._shifts[1][y]], np.float64)

        difference, spread = cv2.norm(detail, key_detail, cv2.NORM_L2SQR) / 2, cv2.norm(moving) / math.sqrt(both.size)
        explained = _LEAST_EXPLAINED + math.hypot(*(shift - expected) / self._size)  # a jolt needs more proof
        by_chance = 2 * math.sqrt(difference / both.size) * cv2.norm(detail)  # of noise with what stands still
        noise = _SIGMAS * by_chance if is_faint else min(_SIGMAS * spread, difference / 3)
        if moving[y, x] <= max(explained * difference, noise):
            return None
        shift[0] += _summit(surface[y, x - 1], surface[y, x], surface[y, (x + 1) % width])
        shift[1] += _summit(surface[y - 1, x], surface[y, x], surface[(y + 1) % height, x])
        return shift


def _summit(before: float, at: float, after: float) -> float:
    """Of the parabola through three neighbours, from the middle one."""
    bend = float(before - 2 * at + after)
    return min(max(float(before - after) / (2 * bend), -1), 1) if bend < 0 else 0.0
