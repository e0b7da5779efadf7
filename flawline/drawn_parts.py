"""Drawn parts with known defects, for the demo and for tests: brushed steel flanges on a dark belt."""

from pathlib import Path

import cv2
import numpy as np

from flawline.images import Pixels, encode_jpeg

SIDE = 288
DEFECTS = ("pit", "scratch", "stain")

Label = tuple[str, tuple[int, int, int, int]]  # the class, and left, top, right, bottom

_RADIUS, _BORE, _BOLT_CIRCLE, _BOLT = 126, 30, 104, 9


def draw_part(rng: np.random.Generator, defects: int) -> tuple[Pixels, list[Label]]:
    centre = SIDE / 2 + rng.uniform(-8, 8, 2)
    picture = _flange(rng, centre)
    labels = []
    turn = rng.uniform(0, 2 * np.pi)
    for i in range(defects):
        place = centre + rng.uniform(56, 74) * _towards(turn + 2 * np.pi * i / defects)
        kind = DEFECTS[rng.integers(len(DEFECTS))]
        cover, change = _mark(rng, kind, place)
        picture += cover * change
        left, top, width, height = cv2.boundingRect((cover > 0.2).astype(np.uint8))
        labels.append((kind, (left - 3, top - 3, left + width + 3, top + height + 3)))
    picture += rng.normal(0, 2.5, picture.shape)
    return picture.clip(0, 255).astype(np.uint8), labels


def write_labelled_parts(folder: Path, count: int, seed: int) -> None:
    """Pictures with Pascal VOC labels. A third are good parts."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for number in range(count):
        picture, labels = draw_part(rng, (0, 1, 3)[number % 3])
        (folder / f"part-{number:03}.jpg").write_bytes(encode_jpeg(picture))
        (folder / f"part-{number:03}.xml").write_text(voc_text(labels))


def voc_text(labels: list[Label]) -> str:
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(f"  <object><name>{kind}</name>{box.format(*edges)}</object>\n" for kind, edges in labels)
    return f"<annotation>\n{objects}</annotation>\n"


def _flange(rng: np.random.Generator, centre: Pixels) -> Pixels:
    y, x = np.indices((SIDE, SIDE), np.float32)
    radius, angle = np.hypot(x - centre[0], y - centre[1]), np.arctan2(y - centre[1], x - centre[0])
    metal = np.minimum(_RADIUS - radius, radius - _BORE)  # pixels to the nearest edge
    turn = rng.uniform(0, np.pi)
    for bolt in range(6):
        hole = centre + _BOLT_CIRCLE * _towards(turn + bolt * np.pi / 3)
        metal = np.minimum(metal, np.hypot(x - hole[0], y - hole[1]) - _BOLT)
    grooves = np.interp(radius, np.arange(SIDE), rng.normal(0, 5, SIDE))
    steel = rng.uniform(140, 165) + 22 * np.cos(2 * angle + rng.uniform(0, 2 * np.pi)) + grooves + 35 * (metal < 3)
    belt = 36 + 3 * np.sin(y / 1.5)
    picture: Pixels = belt + (steel - belt) * metal.clip(0, 1)
    return picture


def _mark(rng: np.random.Generator, kind: str, place: Pixels) -> tuple[Pixels, float]:
    """How much of each pixel the defect covers, and the change in level where it covers all."""
    cover = np.zeros((SIDE, SIDE), np.uint8)
    if kind == "pit":
        cv2.circle(cover, _point(place), int(rng.integers(3, 6)), 255, cv2.FILLED, cv2.LINE_AA)
        blur, change = 0.8, -rng.uniform(70, 110)
    elif kind == "scratch":
        half = rng.uniform(14, 26) * _towards(rng.uniform(0, np.pi))
        points = np.array([place - half, place + rng.uniform(-2, 2, 2), place + half], np.int32)
        cv2.polylines(cover, [points], False, 255, 2, cv2.LINE_AA)
        blur, change = 0.5, rng.uniform(60, 90)
    else:
        for _ in range(4):
            cv2.circle(cover, _point(place + rng.uniform(-7, 7, 2)), int(rng.integers(6, 11)), 255, cv2.FILLED)
        blur, change = 2.0, -rng.uniform(35, 55)
    return cv2.GaussianBlur(cover / 255, (0, 0), blur), change


def _towards(radians: float) -> Pixels:
    return np.array([np.cos(radians), np.sin(radians)])


def _point(place: Pixels) -> tuple[int, int]:
    return round(place[0]), round(place[1])
