"""Choosing the frames of a belt that are worth inspecting. The same video always gives the same choice."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from flawline.belts.background import Background, thumbnail_size
from flawline.belts.layout import Layout, Point, Position, edges_of
from flawline.belts.motion import Odometer
from flawline.errors import ImageError
from flawline.images import Pixels
from flawline.video import Picture

# Lengths are shares of the view's, along the belt.
_STEP = 1 / 4  # between inspected frames: a part of up to half the view is seen whole before the middle
_LEARNING_STEP = 1 / 15
_LEAST_STEP = 1 / 50  # below it, the belt only jitters
_LONGEST_GAP = 1 / 3  # that parts can be followed across, when frames are lost
_LEARNING = 1.0  # of the background, before any frame is handed on
_LIVE_LEARNING = 0.45  # which ends before the first part to enter has reached the middle

_MOST_SKIPPED = 10  # frames, on a slow belt
_MOST_LOST = 250  # frames, after which nothing can be said of a belt that seemed to stand
_MOST_HELD = 24  # frames, while the background is learnt
_HEARTBEAT_NS = 1_000_000_000


@dataclass(frozen=True)
class Pick:
    position: Position
    picture: Picture | None = None  # None unless it is to be inspected
    is_last: bool = False

    @property
    def pixels(self) -> Pixels | None:
        return self.picture.pixels if self.picture else None


class Picker:
    """For a `live` camera it also reports the belt's position between picks, so that no verdict waits for one."""

    def __init__(self, layout: Layout, live: bool = False) -> None:
        self._layout, self._live = layout, live
        self._odometer: Odometer | None = None
        self._background: Background | None = None
        self._held: list[Pick] = []
        self._now = self._picked = self._reported = Position(0, 0, (0, 0), (1, 1))
        self._latest: Picture | None = None
        self._length, self._longest_part, self._surprises = 1.0, 0.0, 0
        self._unlit = 0  # frames in a row

    def pick(self, pictures: Iterable[Picture | ImageError], trail: list[Point] | None = None) -> Iterator[Pick]:
        """`trail` receives the belt's travel at every frame."""
        lost, fault = 0, ""
        for number, picture in enumerate(pictures, 1):
            if isinstance(picture, ImageError):
                lost, fault = lost + 1, str(picture)
            elif fault := self._unfit(picture):
                break
            else:
                yield from self._take(number, picture, lost)
                lost = 0
            if trail is not None:
                trail.append(self._now.travel)
        yield from self._end(fault, is_last=True)

    def _unfit(self, picture: Picture) -> str:
        if self._odometer and picture.size != self._now.size:
            return "the picture changed from {}x{} to {}x{}".format(*self._now.size, *picture.size)
        if not self._odometer and not self._layout.count_line.lies_in(picture.size):
            return "the count line lies outside the picture, which is {}x{}".format(*picture.size)
        return ""

    def _take(self, number: int, picture: Picture, lost: int) -> Iterator[Pick]:
        if not self._odometer:
            self._odometer = Odometer(picture.size, self._layout.count_line)
            self._length = self._layout.count_line.view_length(picture.size)
        if lost > _MOST_LOST or lost * self._odometer.speed > _LONGEST_GAP * self._length:
            yield from self._end(f"{lost} frames in a row are damaged")
        self._odometer.advance(picture, lost + 1)
        self._now = Position(number, time.time_ns(), self._odometer.travel, picture.size)
        is_first, self._latest = self._latest is None, picture
        if is_first or self._is_due(self._odometer):
            self._surprises = self._odometer.surprises
            yield from self._choose(picture)
        elif self._live and (
            self._moved(self._reported) >= _LEAST_STEP
            or self._now.captured_ns - self._reported.captured_ns > _HEARTBEAT_NS
        ):
            self._reported = self._now
            if not self._held:
                yield Pick(self._now)

    def _is_due(self, odometer: Odometer) -> bool:
        moved, skipped = self._moved(self._picked), self._now.number - self._picked.number
        if self._is_learning():
            return moved >= _LEARNING_STEP or (skipped >= 5 * _MOST_SKIPPED and odometer.surprises > self._surprises)
        if moved < _LEAST_STEP and odometer.surprises == self._surprises:
            return False
        if self._layout.every:
            return skipped >= self._layout.every
        step = min(_STEP, (1 - self._longest_part) / 3)  # a long part is wholly in view only briefly
        return skipped >= _MOST_SKIPPED or moved + odometer.speed / self._length / 2 >= step

    def _moved(self, since: Position) -> float:
        return math.dist(self._now.travel, since.travel) / self._length

    def _is_learning(self) -> bool:
        return self._layout.find == "background" and not self._background

    def _choose(self, picture: Picture) -> Iterator[Pick]:
        self._picked = self._reported = self._now
        self._held.append(Pick(replace(self._now, picked=True), picture))
        learnt = self._moved(self._held[0].position) >= (_LIVE_LEARNING if self._live else _LEARNING)
        if not self._is_learning() or learnt or len(self._held) >= _MOST_HELD:
            yield from self._release()

    def _release(self) -> Iterator[Pick]:
        held, self._held = self._held, []
        if held and self._is_learning():
            (across, down), small = self._layout.count_line.normal, thumbnail_size(self._now.size)
            samples = [pick.picture.thumbnail(small) for pick in held if pick.picture]
            self._background = Background(samples, self._now.size, runs_down=abs(down) > abs(across))
        for pick in held:
            try:
                yield self._search(pick.position, pick.picture) if pick.picture else pick
                self._unlit = 0
            except ImageError as error:
                self._unlit += 1
                yield Pick(replace(pick.position, picked=False, ends=True, fault=str(error) * (self._unlit == 1)))
        if self._unlit > _MOST_SKIPPED:  # the belt runs on in this light
            self._background, self._unlit = None, 0

    def _search(self, position: Position, picture: Picture) -> Pick:
        if self._background:
            outlines = self._background.find(picture.thumbnail(thumbnail_size(picture.size)), position.travel)
            depths = [self._layout.count_line.depth(edges_of(outline)) for outline in outlines]
            self._longest_part = min(max(depths, default=0) / self._length, 0.9)
            position = replace(position, outlines=outlines, picked=bool(outlines))
        if position.picked and picture.is_smeared:
            return Pick(replace(position, fault="the video frame is built on a damaged one"))
        return Pick(position, picture if position.picked else None)

    def _end(self, fault: str, is_last: bool = False) -> Iterator[Pick]:
        if self._latest and self._moved(self._picked) >= _LEAST_STEP:
            yield from self._choose(self._latest)
        yield from self._release()
        self._latest = None
        self._now = replace(self._now, number=self._now.number + 1, captured_ns=time.time_ns())
        yield Pick(replace(self._now, fault=fault, ends=True), is_last=is_last)
