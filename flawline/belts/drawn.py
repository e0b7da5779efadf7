"""A drawn belt whose parts and defects are known, for tests and benchmarks."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.belts.layout import Size
from flawline.drawn_parts import Label, draw_part
from flawline.images import Pixels

_LEVEL, _TEXTURE_PX = 40, 1500


@dataclass(frozen=True, eq=False)
class Piece:
    picture: Pixels  # grey
    mask: Pixels  # uint8; the belt shows where it is 0
    defects: Sequence[Label] = ()

    @classmethod
    def flange(cls, rng: np.random.Generator, defects: int) -> Self:
        picture, labels = draw_part(rng, defects)
        rim = cv2.convexHull(cv2.findNonZero((picture > 80).astype(np.uint8)))
        x, y, width, height = cv2.boundingRect(rim)
        mask, crop = cv2.fillConvexPoly(np.zeros_like(picture), rim, 1), np.s_[y : y + height, x : x + width]
        return cls(picture[crop], mask[crop], [(kind, (a - x, b - y, c - x, d - y)) for kind, (a, b, c, d) in labels])

    @classmethod
    def ceramic(cls, rng: np.random.Generator, defects: int) -> Self:
        """A washer of some 150 px, perhaps cracked, chipped or stained."""
        side = int(rng.integers(144, 160))
        radius = np.hypot(*np.indices((side, side)) - (side - 1) / 2)
        grain = cv2.GaussianBlur(rng.normal(0, 9, radius.shape), (0, 0), 1.5)
        picture = rng.uniform(185, 220) + grain - 30 * (radius > side / 2 - 4)
        labels, turn = [], rng.uniform(0, 2 * np.pi)
        for angle in turn + np.linspace(0, 2 * np.pi, defects, endpoint=False):
            kind, cover = ("chip", "crack", "stain")[rng.integers(3)], np.zeros((side, side), np.uint8)
            spoke = side / 2 + np.outer([0.2, 0.27, 0.34, 0.41, 0.48], [np.cos(angle), np.sin(angle)]) * side
            if kind == "crack":
                cv2.polylines(
                    cover, [(spoke + rng.uniform(-4, 4, (5, 2))).astype(np.int32)], False, 255, 3, cv2.LINE_AA
                )
            else:
                spots = spoke[4 if kind == "chip" else 2] + rng.uniform(-14, 14, (12, 2))
                cv2.fillConvexPoly(cover, cv2.convexHull(spots.astype(np.int32)), 255)
            picture -= cv2.GaussianBlur(cover / 255, (0, 0), 2.5 if kind == "stain" else 0.6) * (
                rng.uniform(45, 70) if kind == "stain" else rng.uniform(90, 130)
            )
            x, y, width, height = cv2.boundingRect(cover * (radius < side / 2))
            labels.append((kind, (x - 3, y - 3, x + width + 3, y + height + 3)))
        mask = (side * 0.16 < radius) & (radius < side / 2)
        return cls(picture.clip(0, 255).astype(np.uint8), mask.astype(np.uint8), labels)


@dataclass(frozen=True)
class Placed:
    piece: Piece
    left: int  # in the frame, before the belt has moved
    top: int


class DrawnBelt:
    """It carries its parts to the right, between two rails."""

    def __init__(self, parts: Sequence[Placed], size: Size, texture: float = 4, seed: int = 0) -> None:
        self.parts, self.size = sorted(parts, key=lambda part: part.left), size
        self._longest = max((part.piece.mask.shape[1] for part in parts), default=0)
        noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(size[1], _TEXTURE_PX)), (0, 0), 2)
        band = (_LEVEL + texture * noise / noise.std()).clip(0, 255).astype(np.uint8)
        self._band = np.tile(band, (1, size[0] // _TEXTURE_PX + 2))

    def in_view(self, travel: float) -> list[Placed]:
        """Wholly or partly, each at its place in the frame."""
        shift = round(travel)
        first, last = (
            bisect.bisect(self.parts, left - shift, key=lambda part: part.left)
            for left in (-self._longest, self.size[0] - 1)
        )
        placed = [Placed(part.piece, part.left + shift, part.top) for part in self.parts[first:last]]
        return [part for part in placed if part.left + part.piece.mask.shape[1] > 0]

    def frame(self, travel: float) -> Pixels:
        (width, height), start = self.size, -round(travel) % _TEXTURE_PX
        frame = self._band[:, start : start + width].copy()
        frame[: height // 60] = frame[height - height // 60 :] = 150
        for part in self.in_view(travel):
            area = frame[part.top :, max(part.left, 0) :]
            shown = np.s_[: area.shape[0], max(-part.left, 0) : width - part.left]
            mask = part.piece.mask[shown]
            np.copyto(area[: mask.shape[0], : mask.shape[1]], part.piece.picture[shown], where=mask > 0)
        return frame


def journey(rng: np.random.Generator, length: float, speed: float, mishaps: float = 1 / 400) -> Iterator[float]:
    """The travel at each frame of a belt that jitters and, with the chance `mishaps` a frame, stops or runs back."""
    travel = 0.0
    while travel < length:
        steps = [speed * rng.uniform(0.9, 1)]
        if rng.random() < mishaps:
            back = [-speed * 0.7] * int(rng.integers(5, 45)) if rng.random() < 0.5 else []
            steps = [speed / 2, *np.diff(rng.uniform(-2, 2, rng.integers(5, 30))), *back, 0, speed / 2]
        for step in steps:
            yield travel
            travel += step
