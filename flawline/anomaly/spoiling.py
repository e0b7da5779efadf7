"""Drawing defects of no particular kind on good parts: lines, spots, stains and patches of foreign surface."""

import cv2
import numpy as np

from flawline.geometry import Floats
from flawline.images import Pixels

_VISIBLE = 6  # grey levels
_LIGHTING_PX = (63, 63)


def spoil(image: Pixels, donor: Pixels, rng: np.random.Generator) -> tuple[Pixels, Floats, Floats]:
    """Returns the spoilt image, where a defect must be noticed, and where anything was touched.

    `donor` is of the same size. In the middle of a large patch nothing need look wrong, so only its rim counts.
    """
    spoilt = np.atleast_3d(image).astype(np.float32)
    marked, touched = np.zeros((2, *image.shape[:2]), np.float32)
    for kind in rng.choice(["line", "spot", "stain", "patch"], rng.integers(1, 4)):
        cover = _cover(kind, image.shape[:2], rng)
        foreign = kind == "patch" or (kind == "stain" and rng.random() < 0.4)
        surface = _lit_like(np.atleast_3d(donor), spoilt, rng) if foreign else _shaded(spoilt, rng)
        change = cover[..., None] * (surface.clip(0, 255) - spoilt)
        spoilt += change
        touched = np.maximum(touched, cover)
        if kind == "patch":
            cv2.morphologyEx(cover, cv2.MORPH_GRADIENT, np.ones((5, 5)), dst=cover)
        marked = np.maximum(marked, cover * (abs(change).max(axis=2) > _VISIBLE))
    return spoilt.round().astype(np.uint8).reshape(image.shape), marked, touched


def _cover(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """How much of each pixel the defect covers."""
    cover, place = np.zeros(shape, np.uint8), rng.uniform(0, shape[::-1])
    if kind == "line":
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.25, 8).cumsum()
        points = place + _towards(headings).cumsum(axis=0) * rng.uniform(2.5, 12)
        cv2.polylines(cover, [points.astype(np.int32)], False, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    else:
        radius = np.exp(rng.uniform(*np.log({"spot": (3, 9), "stain": (6, 30), "patch": (30, 160)}[kind])))
        count = rng.integers(4, 9)
        turns = np.sort(rng.random(count)) if kind == "patch" else np.arange(count + 3) / (count + 3)
        outline = _towards(2 * np.pi * turns) * (1, rng.uniform(0.4, 1)) * rng.uniform(0.7, 1.3, (len(turns), 1))
        points = place + radius * outline @ _towards(rng.uniform(0, np.pi) + np.array([0, np.pi / 2]))
        cv2.fillPoly(cover, [points.astype(np.int32)], 255, cv2.LINE_AA)
    return np.asarray(cv2.GaussianBlur(cover / np.float32(255), (0, 0), rng.uniform(0.4, 1.1)), np.float32)


def _shaded(image: Floats, rng: np.random.Generator) -> Floats:
    gain = rng.uniform(0.25, 0.7) if rng.random() < 0.7 else rng.uniform(1.4, 2)
    if image.shape[2] == 3 and rng.random() < 0.3:
        return image * np.exp(rng.uniform(-0.5, 0.5, 3), dtype=np.float32)
    return image * gain if gain < 1 else (image + 16) * gain - 16  # so that something shows on black


def _lit_like(donor: Pixels, image: Floats, rng: np.random.Generator) -> Floats:
    """Nearly, so that the texture differs more than the brightness."""
    wanted, had = (np.atleast_3d(cv2.blur(each.astype(np.float32), _LIGHTING_PX)) + 3 for each in (image, donor))
    return np.asarray(donor * wanted / had * np.exp(rng.uniform(-0.3, 0.3)), np.float32)


def _towards(radians: Floats) -> Floats:
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1)
