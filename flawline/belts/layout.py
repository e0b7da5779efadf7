"""How a camera's view of a belt is set up, and what is known of the belt at one frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2

from flawline.geometry import Floats

Point = tuple[float, float]
Size = tuple[int, int]  # width and height
Edges = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class CountLine:
    start: Point
    end: Point

    @cached_property
    def normal(self) -> Point:
        length = math.dist(self.start, self.end)
        return (self.end[1] - self.start[1]) / length, (self.start[0] - self.end[0]) / length

    def across(self, x: float, y: float) -> float:
        """How much of a movement goes across the line."""
        return x * self.normal[0] + y * self.normal[1]

    def distance(self, box: Edges) -> float:
        """Of the box's centre. The sign tells the side."""
        return self.across((box[0] + box[2]) / 2 - self.start[0], (box[1] + box[3]) / 2 - self.start[1])

    def depth(self, box: Edges) -> float:
        """The box's length across the line."""
        return abs(self.across(box[2] - box[0], 0)) + abs(self.across(0, box[3] - box[1]))

    def is_level_with(self, box: Edges) -> bool:
        """Whether some of the box lies between the line's ends."""
        (x, y), (down, left) = self.start, self.normal
        along = [(i - x) * -left + (j - y) * down for i in box[::2] for j in box[1::2]]
        return max(along) >= 0 and min(along) <= math.dist(self.start, self.end)

    def view_length(self, size: Size) -> float:
        """How far the belt moves to get through the picture."""
        return 1 / max(abs(self.normal[0]) / size[0], abs(self.normal[1]) / size[1])

    def lies_in(self, size: Size) -> bool:
        start, end = ((round(x), round(y)) for x, y in (self.start, self.end))
        return cv2.clipLine((1, 1, size[0] - 1, size[1] - 1), start, end)[0]


@dataclass(frozen=True)
class Layout:
    find: Literal["background", "model"]
    count_line: CountLine
    every: int | None = None  # inspect one frame in so many; None: by the belt's speed


@dataclass(frozen=True, eq=False)
class Position:
    number: int  # of the frame, from 1
    captured_ns: int
    travel: Point  # of the belt since the first frame, in pixels
    size: Size
    picked: bool = False  # to be inspected
    outlines: Sequence[Floats] | None = None  # (N, 2) each, of the parts on the background; None if nobody looked
    fault: str = ""
    ends: bool = False  # no part can be followed any further


def moved(box: Edges, x: float, y: float) -> Edges:
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def edges_of(outline: Floats) -> Edges:
    (left, top), (right, bottom) = outline.min(axis=0).tolist(), outline.max(axis=0).tolist()
    return left, top, right, bottom
