"""The wood paper's scratch synthesis, for lines that have many good parts and few scratched ones."""

import cv2
import numpy as np

from flawline import geometry
from flawline.geometry import Floats
from flawline.images import Pixels

_FADE = 3  # px from the centre line at which nothing is left: two fading pixels on each side
_FRAYED = 0.25  # the share of edge pixels that get the mean grey
_LENGTH = (0.15, 0.6)  # of the shorter side, or of a 512 px window
_BEND = 0.1


def add_scratch(pixels: Pixels, rng: np.random.Generator) -> Floats:
    """Draws on `pixels`, and returns the scratch's box of least area."""
    size = np.array(pixels.shape[1::-1])
    length, angle = rng.uniform(*_LENGTH) * min(size.min(), 512), rng.uniform(0, np.pi)
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    margin = np.minimum(length * (abs(along) / 2 + _BEND) + _FADE, size / 2)
    middle, steps = rng.uniform(margin, size - margin), np.linspace(-0.5, 0.5, 32)[:, None]
    bend = np.polyfit([-0.5, rng.uniform(-0.2, 0.2), 0.5], [0, rng.uniform(-_BEND, _BEND), 0], 2)
    curve = middle + length * (steps * along + np.polyval(bend, steps) * across)

    (left, top), (right, bottom) = (
        (curve.min(axis=0) - _FADE).clip(0).astype(int),
        (curve.max(axis=0) + _FADE + 1).astype(int),
    )
    region = np.atleast_3d(pixels[top:bottom, left:right])
    off_curve = np.ones(region.shape[:2], np.uint8)
    cv2.polylines(off_curve, [(curve - (left, top)).astype(np.int32)], False, 0)
    distance = cv2.distanceTransform(off_curve, cv2.DIST_L2, 3)[..., None]

    white = 2 ** max(int(pixels.max()).bit_length(), 8) - 1
    mean = region.mean(axis=(0, 1))
    centre = mean + white * rng.uniform(0.2, 0.35) * (-1 if mean.mean() > 0.7 * white else 1)
    drawn = region + (centre - region) * (1 - distance / _FADE).clip(0)
    frayed = (distance > 1.5) & (distance < _FADE) & (rng.random(distance.shape) < _FRAYED)
    region[:] = np.where(frayed, mean, drawn).clip(0, white).round()
    box = geometry.enclosing_box(curve)
    box[2:4] += 2 * _FADE - 1
    return box
