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
_GREATEST_GAIN = 4.0
_ADAPTATION = 0.05  # of the background to each frame
_SQUARE = np.ones((3, 3), np.uint8)


def thumbnail_size(size: Size) -> Size:
    shrink = 2 ** max(round(math.log2(size[0] * size[1] / _PIXELS) / 2), 0)
    return max(size[0] // shrink, 1), max(size[1] // shrink, 1)


class Background:
    def __init__(self, samples: Sequence[Pixels], size: Size) -> None:
        """Learns from RGB thumbnails of the moving belt."""
        self._empty, self._separator = EmptyBelt.learn(samples), Separator()
        self._scale = np.divide(size, samples[0].shape[1::-1])
        self._last: tuple[Pixels, Pixels, Point] | None = None  # a thumbnail, the mask of its parts, and the travel

    def find(self, thumbnail: Pixels, travel: Point) -> list[Floats]:
        """The parts' convex outlines, in the frame's pixels. Raises ImageError if the light has failed."""
        shift = np.subtract(travel, self._last[2] if self._last else travel) / self._scale
        picture = cv2.convertScaleAbs(thumbnail, alpha=1 / self._gain(thumbnail, shift))
        empty, faint = cv2.convertScaleAbs(self._empty.picture), _FAINT * self._empty.contrast
        beyond = cv2.max(  # a pixel's slack, for a camera that trembles
            cv2.subtract(picture, cv2.dilate(empty, _SQUARE)), cv2.subtract(cv2.erode(empty, _SQUARE), picture)
        )
        differs, unlike_belt = _above(beyond, faint), _above(cv2.absdiff(picture, self._empty.surface), faint)
        mask = cv2.morphologyEx(cv2.bitwise_and(differs, unlike_belt), cv2.MORPH_OPEN, _SQUARE)
        off_belt = _above(cv2.absdiff(empty, self._empty.surface), self._empty.contrast)
        blobs = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        distinct, scenery = _above(beyond, self._empty.contrast), self._scenery(blobs, mask, picture, shift, off_belt)
        weak = [blob for blob in blobs if _count(distinct, blob) < 0.25 * _count(mask, blob) + _SPECK]
        cv2.drawContours(mask, [*weak, *scenery], -1, 0, cv2.FILLED)
        uncovered = cv2.subtract(off_belt, unlike_belt)  # a part lay there all the while that the belt was learnt
        cv2.accumulateWeighted(
            picture, self._empty.picture, 1, cv2.drawContours(uncovered, scenery, -1, 255, cv2.FILLED)
        )
        free = cv2.bitwise_not(cv2.dilate(differs, _SQUARE, iterations=2))
        cv2.accumulateWeighted(picture, self._empty.picture, _ADAPTATION, free)
        self._last = picture, mask, travel
        return [outline * self._scale for outline in self._separator.outlines(mask, shift)]

    def _scenery(
        self, blobs: Sequence[Pixels], mask: Pixels, picture: Pixels, shift: Floats, off_belt: Pixels
    ) -> list[Pixels]:
        """The blobs that stood still while the belt moved, unless one part has taken the place of the next.

        A rail that has shifted looks like a row of such parts, but lies beside its old self.
        """
        if not self._last or math.hypot(*shift) < 3:
            return []
        changed, size = _above(cv2.absdiff(picture, self._last[0]), _FAINT * self._empty.contrast), mask.shape[::-1]
        carried = cv2.warpAffine(self._last[1], np.column_stack([np.eye(2), shift.round()]), size, borderValue=255)
        still = [blob for blob in blobs if _count(changed, blob) < 0.01 * _count(mask, blob)]
        rails = cv2.dilate(off_belt, _SQUARE, iterations=3) if still else off_belt
        return [
            blob
            for blob in still
            if _count(carried, blob) < _count(mask, blob) / 2 or _count(rails, blob) > max(cv2.boundingRect(blob)[2:])
        ]

    def _gain(self, thumbnail: Pixels, shift: Floats) -> float:
        """The light's strength against that of the background, judged where no part is expected."""
        track = self._empty.track
        free = (
            np.roll(self._last[1], shift.round().astype(int)[::-1], axis=(0, 1))[::5, ::5] == 0 if self._last else False
        )
        if (sampled := free & track[::5, ::5]).sum() > 0.05 * track[::5, ::5].sum():
            times = gain(thumbnail[::5, ::5][sampled], self._empty.picture[::5, ::5][sampled])
        else:
            times = gain(belt_colour(thumbnail[None], track), belt_colour(self._empty.surface[None], track))
        if not 1 / _GREATEST_GAIN < times < _GREATEST_GAIN:
            raise ImageError(f"the belt is {times:.2f} times as bright as at the start")
        return times


def _above(difference: Pixels, level: float) -> Pixels:
    """In any channel."""
    return cv2.bitwise_not(cv2.inRange(difference, (0, 0, 0), (level,) * 3))


def _count(mask: Pixels, blob: Pixels) -> int:
    """In the box around the blob."""
    x, y, width, height = cv2.boundingRect(blob)
    return cv2.countNonZero(mask[y : y + height, x : x + width])
