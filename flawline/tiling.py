"""Cutting a frame into tiles of one size that cover every pixel."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import cv2

from flawline.images import Pixels

GRID = 32  # the coarsest stride: on this grid, a tile's cells are the whole frame's cells
TILE_SIDE = 1280
PADDING = 128  # the level beyond a frame's edge, in training too


@dataclass(frozen=True)
class Span:
    """A tile's extent on one axis. It answers for the defects whose centre lies in its core."""

    start: int
    length: int
    core: tuple[float, float]


@dataclass(frozen=True)
class Tile:
    x: Span
    y: Span

    def cut(self, image: Pixels) -> Pixels:
        pixels = image[self.y.start : self.y.start + self.y.length, self.x.start : self.x.start + self.x.length]
        below, right = self.y.length - pixels.shape[0], self.x.length - pixels.shape[1]
        if not (below or right) and pixels.flags.c_contiguous and pixels.flags.writeable:
            return pixels
        return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PADDING,) * 3)


@lru_cache(maxsize=64)
def plan_tiles(width: int, height: int, overlap: int, window: int = TILE_SIDE) -> tuple[Tile, ...]:
    """As few tiles as fit the area limit. A defect no longer than `overlap` is whole in the tile that owns it."""
    longest = max(window, window**2 // round_up(min(width, height)) // GRID * GRID)  # strips get long tiles
    return tuple(Tile(x, y) for y in _spans(height, longest, overlap) for x in _spans(width, longest, overlap))


def round_up(length: float) -> int:
    return math.ceil(length / GRID) * GRID


def _spans(length: int, longest: int, overlap: int) -> list[Span]:
    length, overlap = round_up(length), round_up(overlap)
    count = max(math.ceil((length - overlap) / (longest - overlap)), 1)
    side = round_up((length + (count - 1) * overlap) / count)
    starts = [min(i * (side - overlap), length - side) for i in range(count)]
    seams = [-math.inf, *((before + side + after) / 2 for before, after in pairwise(starts)), math.inf]
    return [Span(start, side, core) for start, core in zip(starts, pairwise(seams), strict=True)]
