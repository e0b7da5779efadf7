"""What a belt looks like without parts, learnt from frames that may all be full of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.geometry import Floats
from flawline.images import Pixels

LEAST_CONTRAST = 22  # levels, in some colour channel. Seams, stains and soft shadows on a belt stay below it.

_HEADROOM = 2.3  # over nine tenths of the belt's pattern
_DARK = 12.0  # levels, summed over the channels: so little tells nothing of the light
_AROUND = np.ones((15, 15), np.uint8)


@dataclass(frozen=True)
class EmptyBelt:
    picture: Floats  # with the rails, and all else that stands still
    surface: Pixels  # the belt's own colour under the light at each pixel, also where something hides it
    track: Pixels  # true where things move, and close by
    contrast: float  # a difference from `picture` that the belt's own pattern does not reach

    @classmethod
    def learn(cls, samples: Sequence[Pixels], runs_down: bool) -> Self:
        """From RGB thumbnails of a belt that moves across the picture, or else up or down."""
        usual = np.median([sample[::4, ::4] for sample in samples], axis=0)
        stack = np.stack([cv2.convertScaleAbs(each, alpha=1 / gain(each[::4, ::4], usual)) for each in samples])
        changing = (np.ptp(stack, axis=0).max(axis=2) > LEAST_CONTRAST).astype(np.uint8)
        track = cv2.dilate(changing, _AROUND) > 0 if changing.any() else changing == 0
        colour = belt_colour(stack, track)
        surface = _surface(stack[:, ::4, ::4], colour)
        surface = cv2.resize(surface, track.shape[::-1])
        nearest_first = np.argsort(distance(stack, surface), axis=0, kind="stable")
        nearest, near = np.take_along_axis(stack, nearest_first[[0, len(stack) // 8], ..., None], axis=0)
        nearest = np.where(distance(nearest, surface)[..., None] <= LEAST_CONTRAST, nearest, near)
        alike = distance(stack, nearest)[..., None] <= LEAST_CONTRAST
        picture = ((stack * alike).sum(axis=0) / alike.sum(axis=0)).astype(np.float32)
        on_belt = track & (distance(picture, surface) <= LEAST_CONTRAST)
        reach = np.ones((len(track) // 4 | 1, 1) if runs_down else (1, track.shape[1] // 4 | 1), np.uint8)
        never_bare = (cv2.morphologyEx(changing * on_belt, cv2.MORPH_CLOSE, reach) > 0) & ~on_belt
        picture[never_bare] = surface[never_bare]
        contrasts = sorted(map(_contrast_above_texture, distance(stack, picture.round())[:, on_belt]))
        return cls(picture, surface, track, contrasts[len(stack) // 3])


def distance(pixels: Pixels, others: Pixels) -> Pixels:
    difference = np.abs(pixels.astype(np.int16) - others.astype(np.int16))
    greatest: Pixels = np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2])
    return greatest


def gain(now: Pixels, before: Pixels) -> float:
    """How much brighter most of these RGB colours have become."""
    levels, earlier = (pixels.sum(axis=-1).ravel() + _DARK for pixels in (now, before))
    middle = np.quantile(levels / earlier, 0.5, method="nearest")
    alike = np.abs(levels - middle * earlier) <= 3 * LEAST_CONTRAST * middle  # a median alone would side with slats
    return float(levels[alike].sum() / earlier[alike].sum())


def belt_colour(stack: Pixels, track: Pixels) -> Pixels:
    """Of the common colours on the track, the one that is spread widest: a belt lies all around its parts."""
    stack, track = stack[:, ::2, ::2], track[::2, ::2]
    rest, candidates = stack[:, track].reshape(-1, 3), list[tuple[float, Pixels]]()
    least = len(rest) / 20
    while len(rest) > least:
        cells = (rest // 16) @ np.array([256, 16, 1])
        alike = distance(rest, rest[cells == np.bincount(cells).argmax()].mean(axis=0)) <= LEAST_CONTRAST
        if alike.sum() > least or not candidates:
            colour = np.median(rest[alike], axis=0)
            candidates.append((_spread(distance(stack, colour) <= LEAST_CONTRAST, track), colour))
        rest = rest[~alike]
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _spread(shown: Pixels, track: Pixels) -> float:
    """A colour scores for being in every row and column, for reaching every pixel, and for lining the track."""
    rim = track & (cv2.erode(track.astype(np.uint8), np.ones((3, 3))) == 0)
    within = shown[:, track.any(axis=1)][:, :, track.any(axis=0)]
    crossed = (within.mean(axis=1) > 0.05).mean() * (within.mean(axis=2) > 0.05).mean()
    return float(crossed + within.any(axis=0).mean() + shown[:, rim].sum() / max(len(shown) * rim.sum(), 1))


def _surface(stack: Pixels, colour: Pixels) -> Pixels:
    """A smooth fit that spreads out from the pixels of that colour, as a lens's shading does."""
    y, x = np.indices(stack.shape[1:3]) / max(stack.shape[1:3]) - 0.5
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
    surface = np.broadcast_to(colour, stack.shape[1:])
    for _ in range(5):
        alike = distance(stack, surface) <= 0.7 * LEAST_CONTRAST
        weighted = terms * alike.sum(axis=0)[..., None]
        stiffness = 1e-4 * (alike.sum() + 1) * np.eye(6)  # where there is no belt to fit, it stays flat
        sums = np.einsum("ijk,ijc->kc", terms, ((stack - colour) * alike[..., None]).sum(axis=0))
        surface = colour + terms @ np.linalg.solve(np.einsum("ijk,ijl->kl", weighted, terms) + stiffness, sums)
    return surface.clip(0, 255).round().astype(np.uint8)


def _contrast_above_texture(differences: Pixels) -> float:
    """Those of parts are in among them, so the limit rises only as far as the belt's own reach."""
    below, limit = np.bincount(differences.ravel(), minlength=256).cumsum(), float(LEAST_CONTRAST)
    for _ in range(8):
        limit = max(_HEADROOM * int(np.searchsorted(below, 0.9 * below[min(int(limit), 255)])), LEAST_CONTRAST)
    return limit
