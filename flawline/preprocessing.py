"""From a camera's pixels to the network's: the same steps in training, evaluation and serving."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from flawline.errors import ImageError
from flawline.images import ImageSource, Pixels, load_pixels

_SMALLEST_PX = 16  # on the longer side, at the model's scale
_DEPTH_HINT = "if the camera gives 10 to 14 bits, declare its bit_depth (--bit-depth on the command line)"


@dataclass(frozen=True, eq=False)
class Prepared:
    image: Pixels  # uint8, at the model's scale
    frame_size: tuple[int, int]  # width and height before scaling


@dataclass(frozen=True)
class Preprocessing:
    """Fixed at training. Nothing here adapts to a frame: stretching each one would hide a dying lamp."""

    channels: Literal[1, 3] = 1
    scale: float = 1.0  # the model's pixels for each pixel of the frame
    bits: int = 8  # depth of the training images
    window: tuple[int, int] = (0, 255)  # their levels that become black and white
    brightness: tuple[float, float] = (0.0, 255.0)  # a frame whose mean is outside was not lit as in training
    min_contrast: float = 1.0  # a frame with a narrower range of levels shows nothing
    integer_grey: bool = False  # the ceramic paper's conversion
    smooth_texture: bool = False  # the wood paper's filter

    def prepare(self, source: ImageSource, bit_depth: int | None = None) -> Prepared:
        """Decode and convert a frame, or raise ImageError if no verdict can be drawn from it."""
        pixels = self.load(source)
        image = self.convert(pixels, bit_depth)
        if max(image.shape[:2]) < _SMALLEST_PX:
            raise ImageError(f"the frame is only {pixels.shape[1]}x{pixels.shape[0]}, too small to show a defect")
        self._check_exposure(pixels, image, bit_depth)
        return Prepared(image, (pixels.shape[1], pixels.shape[0]))

    def try_prepare(self, source: ImageSource, bit_depth: int | None = None) -> Prepared | ImageError:
        try:
            return self.prepare(source, bit_depth)
        except ImageError as error:
            return ImageError(str(error))  # without the traceback, which holds the pixels

    def load(self, source: ImageSource) -> Pixels:
        return load_pixels(source, colour=self.channels == 3 or self.integer_grey)

    def convert(self, pixels: Pixels, bit_depth: int | None = None) -> Pixels:
        image = self.to_8_bits(pixels, bit_depth)
        if self.channels == 1 and image.ndim == 3:
            image = integer_grey(image) if self.integer_grey else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        image = resize(image, self.scale)
        if self.smooth_texture:
            from flawline.smoothing import smooth_texture  # Numba is slow to import

            image = smooth_texture(image)
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if self.channels == 3 and image.ndim == 2 else image

    def to_8_bits(self, pixels: Pixels, bit_depth: int | None = None) -> Pixels:
        """`bit_depth` tells a model trained on 8 bits how much of a 16-bit frame's range the camera uses."""
        if pixels.dtype == np.uint8:
            if self.bits == 8:
                return pixels
            gain = (2**self.bits - 1) / 255
        elif self.bits == 8:
            white = 2 ** (bit_depth or 16) - 1
            if (peak := int(pixels.max())) > white:
                raise ImageError(f"the frame reaches level {peak}, above the declared bit depth of {bit_depth}")
            gain = 255 / white
        else:
            gain = 1.0
        low, high = self.window
        step = 255 / (high - low)
        return cv2.addWeighted(pixels, gain * step, pixels, 0, -low * step, dtype=cv2.CV_8U)  # rounds and clips

    def _check_exposure(self, pixels: Pixels, image: Pixels, bit_depth: int | None) -> None:
        mean, lowest, highest = levels(image)
        at_full_scale = pixels.dtype == np.uint16 and self.bits == 8 and bit_depth is None
        if at_full_scale and (highest <= 16 or mean < self.brightness[0]):  # 12 bits reach 16 of 255
            raise ImageError(f"the 16-bit frame is near black at full scale; {_DEPTH_HINT}")
        if self.bits > 8 and mean > 224 and int(pixels.max()) >= 2**self.bits:
            raise ImageError(f"the frame is near white, with levels beyond the {self.bits} bits of the training images")
        if not self.brightness[0] <= mean <= self.brightness[1]:
            shade = "black" if mean < self.brightness[0] else "white"
            raise ImageError(f"the frame is blank: near {shade} (mean level {mean:.0f}), unlike any training image")
        if highest - lowest < self.min_contrast:
            raise ImageError(f"the frame is blank: its levels only run from {lowest:.0f} to {highest:.0f}")


def integer_grey(image: Pixels) -> Pixels:
    """(38 R + 75 G + 15 B) >> 7."""
    weighted = sum(image[..., channel] * np.uint16(weight) for channel, weight in enumerate((38, 75, 15)))
    grey: Pixels = np.right_shift(weighted, 7).astype(np.uint8)
    return grey


def levels(image: Pixels) -> tuple[float, float, float]:
    """The mean level, and the lowest and highest of the channel that varies most."""
    planes = [image] if image.ndim == 2 else cv2.split(image)
    lowest, highest = max((cv2.minMaxLoc(plane)[:2] for plane in planes), key=lambda ends: ends[1] - ends[0])
    return sum(cv2.mean(image)) / len(planes), lowest, highest


def resize(image: Pixels, scale: float) -> Pixels:
    """Every source pixel counts: linear interpolation alone would skip some below half size."""
    if scale == 1:
        return image
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA)
