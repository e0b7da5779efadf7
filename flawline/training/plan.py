"""Every setting that follows from the data, so that the user has none to choose."""

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

import numpy as np

from flawline.data.dataset import Sample, Shape
from flawline.detector import View
from flawline.errors import FlawlineError, ImageError
from flawline.geometry import Floats, enclosing_box
from flawline.images import Pixels, load_pixels
from flawline.preprocessing import Preprocessing, levels
from flawline.tiling import GRID, plan_tiles, round_up

if TYPE_CHECKING:
    from flawline.recipes.base import Recipe

SMALL_DEFECT_PX = 22  # frames shrink until the smallest tenth of the defects is down to this size
NARROW_DEFECT_PX = 8  # or the narrowest quarter of some class to this width
SMALLEST_FRAME_PX = 192
CROP_PX = (128, 320)

_SMALL_DEFECTS_A_CROP = 10  # side by side. In a larger crop they are so few that a step hardly learns of them.
_SURVEYED_IMAGES = 200
_SURVEYED_PIXELS = 200_000_000
_SURVEYED_LABELS = 5000


@dataclass(frozen=True, eq=False)
class Plan:
    classes: list[str]
    preprocessing: Preprocessing
    view: View
    sides: Floats  # (N, 2) width and height of a sample of the labels, in the model's pixels
    transpose: bool  # whether defects run in no particular direction, so that swapping x and y gives a likely image

    @property
    def rotated(self) -> bool:
        return self.view.rotated

    @property
    def scratch_class(self) -> int | None:
        """The class of drawn scratches."""
        named = (i for i, label in enumerate(self.classes) if re.search("scratch|kratzer|[划刮劃]", label.lower()))
        return next(named, 0 if len(self.classes) == 1 else None)

    def percentile(self, share: float, of: Literal["size", "length"]) -> float:
        """A defect's size is the side of a square of its area."""
        return float(np.percentile(np.sqrt(self.sides.prod(axis=1)) if of == "size" else self.sides.max(axis=1), share))

    def __str__(self) -> str:
        colour = "grey" if self.preprocessing.channels == 1 else "colour"
        return (
            f"{self.preprocessing.bits}-bit {colour} at {self.preprocessing.scale:.0%} size, "
            f"{self.view.tile[0]}x{self.view.tile[1]} px at a time, {self.view.reach} px crops, "
            f"{'rotated' if self.rotated else 'upright'} boxes"
        )


def make_plan(samples: Sequence[Sample], classes: list[str], recipe: "Recipe", scale: float | None = None) -> Plan:
    scale = scale or choose_scale(samples)
    shapes = _some_shapes(samples)
    # Some tools save every box as a rotated one, and drawn scratches alone do not make a set rotated.
    real = (shape for sample in samples if not sample.synthetic for shape in sample.shapes if shape.kind == "rotated")
    rotated = recipe.rotated and any(
        abs(enclosing_box(shape.points)[4]) > 1 for shape in islice(real, _SURVEYED_LABELS)
    )
    sides = _sides(shapes, scale, rotated)

    longer = sides.max(axis=1)
    width, height = (max(round(side * scale), 1) for side in usual_size(samples))
    small = np.percentile(np.sqrt(sides.prod(axis=1)), 25)
    wanted = min(1.2 * np.percentile(longer, 90), _SMALL_DEFECTS_A_CROP * small)
    crop = recipe.crop or round_up(np.clip(wanted, *CROP_PX))
    crop = min(max(crop, 64), round_up(max(width, height, 64)))
    overlap = min(crop, round_up(max(1.5 * longer.max(), 64)), recipe.window // 2)
    tile = plan_tiles(width, height, overlap, recipe.window)[0]
    return Plan(
        classes,
        choose_preprocessing(samples, scale, recipe.integer_grey, recipe.smooth_texture),
        View((tile.x.length, tile.y.length), overlap, crop, recipe.window, rotated),
        sides,
        _run_in_any_direction(shapes),
    )


def plan_as_before(samples: Sequence[Sample], classes: list[str], preprocessing: Preprocessing, view: View) -> Plan:
    """For a model that goes on learning, and so must go on seeing frames as it has. No image is opened."""
    shapes = _some_shapes(samples)
    sides = _sides(shapes, preprocessing.scale, view.rotated)
    return Plan(classes, preprocessing, view, sides, _run_in_any_direction(shapes))


def choose_scale(samples: Sequence[Sample]) -> float:
    """The model's pixels for each pixel of a frame. Frames shrink only as far as their small defects allow."""
    shapes = _some_shapes(samples)
    if not shapes:
        return 1.0
    sides, labels = _upright_sides(shapes), np.array([shape.label for shape in shapes])
    narrowest = min(np.percentile(sides[labels == label].min(axis=1), 25) for label in set(labels))
    longest = max(usual_size(samples))
    wanted = longest * max(
        SMALL_DEFECT_PX / np.percentile(np.sqrt(sides.prod(axis=1)), 10), NARROW_DEFECT_PX / narrowest
    )
    return float(min(max(round(wanted / GRID) * GRID, SMALLEST_FRAME_PX) / longest, 1))


def usual_size(samples: Sequence[Sample]) -> tuple[int, int]:
    return sorted((sample.size for sample in samples), key=lambda size: size[0] * size[1])[len(samples) // 2]


def _some_shapes(samples: Sequence[Sample]) -> list[Shape]:
    """A random choice, with every class in it."""
    shapes = [shape for sample in samples for shape in sample.shapes]
    chosen = random.Random(0).sample(shapes, min(len(shapes), _SURVEYED_LABELS))
    seen = {shape.label for shape in chosen}
    return chosen + [shape for shape in shapes if shape.label not in seen]


def _upright_sides(shapes: Sequence[Shape]) -> Floats:
    return np.maximum(np.reshape([np.ptp(shape.points, axis=0) for shape in shapes], (-1, 2)), 1.0)


def _sides(shapes: Sequence[Shape], scale: float, rotated: bool) -> Floats:
    if not rotated:
        return _upright_sides(shapes) * scale
    turned: Floats = np.array([enclosing_box(shape.points)[2:4] for shape in shapes]).clip(min=1) * scale
    return turned


def _run_in_any_direction(shapes: Sequence[Shape]) -> bool:
    sides, labels = _upright_sides(shapes), np.array([shape.label for shape in shapes])
    slants = np.log(sides[:, 0] / sides[:, 1])
    return all(_is_about_zero(slants[labels == label]) for label in set(labels))


def _is_about_zero(values: Floats) -> bool:
    """Whether their mean is small, or within what chance would give."""
    return bool(abs(values.mean()) < max(0.25, 2 * values.std() / len(values) ** 0.5))


def choose_preprocessing(
    samples: Sequence[Sample], scale: float, integer_grey: bool = False, smooth_texture: bool = False
) -> Preprocessing:
    thumbnails, peaks = [], []
    for pixels in _survey(samples):
        step = max(round((pixels.shape[0] * pixels.shape[1]) ** 0.5 / 256), 1)
        thumbnails.append((pixels[::step, ::step].copy(), _has_colour(pixels)))
        if pixels.dtype == np.uint16:
            peaks += [int(pixels.min()), int(pixels.max())]
    if not thumbnails:
        raise FlawlineError("None of the training images can be decoded. `flawline inspect` gives each one's reason.")
    colour = any(colour for _, colour in thumbnails) and not (integer_grey or smooth_texture)
    chosen = Preprocessing(3 if colour else 1, integer_grey=integer_grey, smooth_texture=smooth_texture)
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
