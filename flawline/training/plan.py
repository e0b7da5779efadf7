"""Every setting that follows from the data, so that the user has none to choose."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from flawline.data.dataset import Sample
from flawline.detector import View
from flawline.errors import FlawlineError, ImageError
from flawline.geometry import Floats
from flawline.images import Pixels, load_pixels
from flawline.preprocessing import Preprocessing, levels
from flawline.tiling import GRID, plan_tiles, round_up

SMALL_DEFECT_PX = 22  # frames shrink until the smallest tenth of the defects is down to this size
SMALLEST_FRAME_PX = 192
CROP_PX = (128, 320)

_SURVEYED_IMAGES = 200
_SURVEYED_PIXELS = 200_000_000
_SURVEYED_LABELS = 5000


@dataclass(frozen=True)
class Plan:
    classes: list[str]
    preprocessing: Preprocessing
    view: View
    finest_stride: int  # small defects need fine cells
    coarsest_stride: int  # huge ones need a wide view
    large_defects: bool
    transpose: bool  # whether defects run in no particular direction, so that swapping x and y gives a likely image

    def __str__(self) -> str:
        colour = "grey" if self.preprocessing.channels == 1 else "colour"
        return (
            f"{self.preprocessing.bits}-bit {colour} at {self.preprocessing.scale:.0%} size, "
            f"{self.view.tile[0]}x{self.view.tile[1]} px at a time, "
            f"strides {self.finest_stride} to {self.coarsest_stride}, {self.view.reach} px crops"
        )


def make_plan(samples: Sequence[Sample], classes: list[str], scale: float | None = None) -> Plan:
    scale = scale or choose_scale(samples)
    sides, labels = _defect_sides(samples)
    sides = sides * scale
    longer = sides.max(axis=1)
    width, height = (max(round(side * scale), 1) for side in _usual_size(samples))
    crop = min(round_up(np.clip(1.2 * np.percentile(longer, 90), *CROP_PX)), round_up(max(width, height, 64)))
    overlap = min(crop, round_up(max(1.5 * longer.max(), 64)))
    tile = plan_tiles(width, height, overlap)[0]
    slants = np.log(sides[:, 0] / sides[:, 1])
    return Plan(
        classes,
        _choose_preprocessing(samples, scale),
        View((tile.x.length, tile.y.length), overlap, crop),
        finest_stride=4 if np.percentile(np.sqrt(sides.prod(axis=1)), 25) < 10 else 8,
        coarsest_stride=32 if np.percentile(longer, 75) > 200 else 16,
        large_defects=bool(np.percentile(longer, 75) > 96),
        transpose=all(abs(slants[labels == label].mean()) < 0.25 for label in set(labels)),
    )


def choose_scale(samples: Sequence[Sample]) -> float:
    """The model's pixels for each pixel of a frame. Frames shrink only as far as their small defects allow."""
    sides, _ = _defect_sides(samples)
    if not len(sides):
        return 1.0
    longest = max(_usual_size(samples))
    wanted = longest * SMALL_DEFECT_PX / np.percentile(np.sqrt(sides.prod(axis=1)), 10)
    return float(min(max(round(wanted / GRID) * GRID, SMALLEST_FRAME_PX) / longest, 1))


def _usual_size(samples: Sequence[Sample]) -> tuple[int, int]:
    return sorted((sample.size for sample in samples), key=lambda size: size[0] * size[1])[len(samples) // 2]


def _defect_sides(samples: Sequence[Sample]) -> tuple[Floats, Pixels]:
    """(N, 2) widths and heights, and (N,) class names."""
    shapes = [shape for sample in samples for shape in sample.shapes]
    shapes = random.Random(0).sample(shapes, min(len(shapes), _SURVEYED_LABELS))
    sides = np.reshape([np.ptp(shape.points, axis=0) for shape in shapes], (-1, 2))
    return np.maximum(sides, 1.0), np.array([shape.label for shape in shapes])


def _choose_preprocessing(samples: Sequence[Sample], scale: float) -> Preprocessing:
    thumbnails, peaks = [], []
    for pixels in _survey(samples):
        step = max(round((pixels.shape[0] * pixels.shape[1]) ** 0.5 / 256), 1)
        thumbnails.append((pixels[::step, ::step].copy(), _has_colour(pixels)))
        if pixels.dtype == np.uint16:
            peaks += [int(pixels.min()), int(pixels.max())]
    if not thumbnails:
        raise FlawlineError("None of the training images can be decoded. `flawline inspect` gives each one's reason.")
    chosen = Preprocessing(channels=3 if any(colour for _, colour in thumbnails) else 1)
    if peaks:
        chosen = _with_window(chosen, min(peaks), max(peaks))
    means, lowest, highest = np.transpose([levels(chosen.convert(thumbnail)) for thumbnail, _ in thumbnails])
    brightness = _exposure_margin(means.min()), 255 - _exposure_margin(255 - means.max())
    min_contrast = round(float(np.clip((highest - lowest).min() / 4, 1, 24)), 1)
    return replace(chosen, scale=scale, brightness=brightness, min_contrast=min_contrast)


def _exposure_margin(gap: float) -> float:
    """How near to black or white a frame's mean may come, given how near the training images come.

    On dark-field and backlit lines good parts come all the way, and only the lack of contrast tells a blank frame.
    """
    return float(min(gap // 3, 32)) if gap > 24 else 0.0


def _with_window(preprocessing: Preprocessing, lowest: int, highest: int) -> Preprocessing:
    """The camera's whole range, or the part around the training images where they use little of it."""
    bits = next(bits for bits in (10, 12, 14, 16) if highest < 2**bits)
    margin = max((highest - lowest) // 2, 64)
    return replace(preprocessing, bits=bits, window=(max(lowest - margin, 0), min(highest + margin, 2**bits - 1)))


def _survey(samples: Sequence[Sample]) -> Iterator[Pixels]:
    """A few images, with every class among the first."""
    shuffled = random.Random(0).sample(samples, len(samples))
    examples = {shape.label: sample for sample in shuffled for shape in sample.shapes}
    pixels_left = _SURVEYED_PIXELS
    for sample in [*examples.values(), *shuffled[:_SURVEYED_IMAGES]]:
        with suppress(ImageError):
            yield load_pixels(sample.image)
            if (pixels_left := pixels_left - sample.size[0] * sample.size[1]) < 0:
                return


def _has_colour(pixels: Pixels) -> bool:
    """Grey pictures are often saved as colour, where compression leaves the channels a few levels apart."""
    if pixels.ndim == 2:
        return False
    red, green, blue = pixels[::2, ::2].transpose(2, 0, 1)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return bool(np.count_nonzero(spread > 0.05 * int(green.max())) > 8)
