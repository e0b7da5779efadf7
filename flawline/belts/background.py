"""Finding parts with no training, as whatever differs from the empty belt and moves with it."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from flawline.belts.blobs import Separator
from flawline.belts.empty import EmptyBelt, belt_colour, gain
from flawline.belts.layout import Point, Size
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import Pixels

_PIXELS = 220 * 220  # of the thumbnails that are searched, give or take a factor of two
_FAINT = 0.65  # of the contrast: so much belongs to a part, if enough of it has the full contrast
_SPECK = 12  # pixels of the belt's pattern that may have it together
_SLIVER = 6  # pixels wide
_GREATEST_GAIN = 4.0
_ADAPTATION = 0.05  # of the background to each frame
_SQUARE = np.ones((3, 3), np.uint8)


def thumbnail_size(size: Size) -> Size:
    shrink = 2 ** max(round(math.log2(size[0] * size[1] / _PIXELS) / 2), 0)
    return max(size[0] // shrink, 1), max(size[1] // shrink, 1)


class Background:
    def __init__(self, samples: Sequence[Pixels], size: Size, runs_down: bool) -> None:
        """Learns from RGB thumbnails of the moving belt."""
        self._empty, self._separator = EmptyBelt.learn(samples, runs_down), Separator()
        self._scale = np.divide(size, samples[0].shape[1::-1])
        self._last: tuple[Pixels, Pixels, Point] | None = None  # a thumbnail, the mask of its parts, and the travel

    def find(self, thumbnail: Pixels, travel: Point) -> list[Floats]:
        """The parts' convex outlines, in the frame's pixels. Raises ImageError if the light has failed."""
        shift = np.subtract(travel, self._last[2] if self._last else travel) / self._scale
        empty, contrast = cv2.convertScaleAbs(self._empty.picture), self._empty.contrast
        fixtures, expected = _above(cv2.absdiff(empty, self._empty.surface), contrast), self._expected(shift)
        picture = cv2.convertScaleAbs(thumbnail, alpha=1 / self._gain(thumbnail, cv2.bitwise_or(fixtures, expected)))
        beyond = cv2.max(  # a pixel's slack, for a camera that trembles
            cv2.subtract(picture, cv2.dilate(empty, _SQUARE)), cv2.subtract(cv2.erode(empty, _SQUARE), picture)
        )
        differs, distinct = _above(beyond, _FAINT * contrast), _above(beyond, contrast)
        unlike_belt = _above(cv2.absdiff(picture, self._empty.surface), _FAINT * contrast)
        mask = cv2.morphologyEx(cv2.bitwise_and(differs, unlike_belt), cv2.MORPH_OPEN, _SQUARE)

        blobs = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        weak = [blob for blob in blobs if _is_weak(blob, mask, distinct, fixtures)]
        scenery = []
        if self._last and math.hypot(*shift) >= 3:
            changed = _above(cv2.absdiff(picture, self._last[0]), _FAINT * contrast)
            scenery = [blob for blob in blobs if _is_scenery(blob, mask, changed, expected, fixtures)]
        cv2.drawContours(mask, [*weak, *scenery], -1, 0, cv2.FILLED)

        uncovered = cv2.subtract(fixtures, unlike_belt)  # a part lay there all the while that the belt was learnt
        cv2.accumulateWeighted(picture, self._empty.picture, 1, cv2.drawContours(uncovered, scenery, -1, 255, -1))
        free = cv2.bitwise_not(cv2.dilate(cv2.bitwise_or(mask, distinct), _SQUARE, iterations=2))
        cv2.accumulateWeighted(picture, self._empty.picture, _ADAPTATION, free)
        self._last = picture, mask, travel
        return [outline * self._scale for outline in self._separator.outlines(mask, shift)]

    def _expected(self, shift: Floats) -> Pixels:
        """Where parts may be: those of the last frame, moved on, and any in the stretch that has come into view."""
        mask = self._last[1] if self._last else np.full(self._empty.track.shape, 255, np.uint8)
        return cv2.warpAffine(mask, np.column_stack([np.eye(2), shift.round()]), mask.shape[::-1], borderValue=255)

    def _gain(self, thumbnail: Pixels, covered: Pixels) -> float:
        """The light's strength against that of the background, judged on bare belt."""
        bare, track = covered[::5, ::5] == 0, self._empty.track
        if bare.mean() > 0.03:
            times = gain(thumbnail[::5, ::5][bare], self._empty.surface[::5, ::5][bare])
        else:
            times = gain(belt_colour(thumbnail[None], track), belt_colour(self._empty.surface[None], track))
        if not 1 / _GREATEST_GAIN < times < _GREATEST_GAIN:
            raise ImageError(f"the belt is {times:.2f} times as bright as at the start")
        return times


def _is_weak(blob: Pixels, mask: Pixels, distinct: Pixels, fixtures: Pixels) -> bool:
    """It is faint, or a glint on a rail, or a sliver beside one."""
    pixels, width = _count(mask, blob), min(cv2.boundingRect(blob)[2:])
    is_slight = pixels < 0.02 * mask.size or width < 0.1 * min(mask.shape)
    is_glint = is_slight and _count(fixtures, blob, margin=_SLIVER * (width <= _SLIVER)) > pixels / 2
    return _count(distinct, blob) < 0.25 * pixels + _SPECK or is_glint


def _is_scenery(blob: Pixels, mask: Pixels, changed: Pixels, expected: Pixels, fixtures: Pixels) -> bool:
    """It stood still while the belt moved, and not because one part has taken the place of the next.

    A rail that has shifted looks like a row of such parts, but lies beside its old self.
    """
    pixels = _count(mask, blob)
    if _count(changed, blob) >= 0.01 * pixels:
        return False
    return _count(expected, blob) < pixels / 2 or _count(fixtures, blob, margin=3) > max(cv2.boundingRect(blob)[2:])


def _above(difference: Pixels, level: float) -> Pixels:
    """In any channel."""
    return cv2.bitwise_not(cv2.inRange(difference, (0, 0, 0), (level,) * 3))


def _count(mask: Pixels, blob: Pixels, margin: int = 0) -> int:
    """In the box around the blob."""
    x, y, width, height = cv2.boundingRect(blob)
    return cv2.countNonZero(mask[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin])
