"""Pictures for people: frames with their defects drawn on."""

import threading
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np

from flawline import geometry
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.preprocessing import Preprocessing, resize
from flawline.verdicts import Defect, Threshold, Verdict

Colour = tuple[int, int, int]

VERDICT_COLOURS: dict[Verdict, Colour] = {
    Verdict.OK: (22, 128, 61),
    Verdict.NG: (200, 30, 30),
    Verdict.REVIEW: (180, 100, 0),
    Verdict.NOT_INSPECTED: (90, 90, 100),
}
_PALETTE: list[Colour] = [  # without green, which means OK
    (255, 196, 0),
    (0, 214, 255),
    (255, 122, 200),
    (255, 140, 60),
    (185, 160, 255),
    (255, 110, 110),
    (225, 235, 90),
    (120, 180, 255),
    (240, 200, 160),
]
_FIRST_CJK = "\u2e80"
_CJK_FONTS = (
    "/usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc",
    "/usr/share/fonts/truetype/wqy/wqy-microhei.ttc",
    "/usr/share/fonts/truetype/droid/DroidSansFallbackFull.ttf",
    "C:/Windows/Fonts/msyh.ttc",
    "/System/Library/Fonts/Hiragino Sans GB.ttc",
)
_WRITING = threading.Lock()  # a font keeps its size and glyphs, so two threads that use it corrupt the heap
_MAX_CAPTIONS = 40  # more would bury the picture
_MARGIN = 2  # px between a defect and its outline, which would otherwise hide a small one


def class_colour(label: str) -> Colour:
    return _PALETTE[zlib.crc32(label.encode()) % len(_PALETTE)]


def draw(
    pixels: Pixels, boxes: Floats, captions: Sequence[str], colours: Sequence[Colour], longest: int = 2048
) -> Pixels:
    """An RGB copy, at most `longest` pixels a side, with (N, 5) boxes drawn on. The first box ends up on top."""
    return _draw_outlines(pixels, geometry.corners(boxes), captions, colours, longest)


def annotate(pixels: Pixels, verdict: Verdict, defects: Sequence[Defect], longest: int = 2048) -> Pixels:
    """A frame with its defects, in a border that names the verdict. Pixels stay where they are."""
    picture = _draw_outlines(
        pixels,
        np.reshape([defect.polygon for defect in defects], (-1, 4, 2)),
        [f"{defect.label} {defect.score:.2f}" for defect in defects],
        [class_colour(defect.label) for defect in defects],
        longest,
    )
    height, width = picture.shape[:2]
    size = _text_size(picture)
    cv2.rectangle(picture, (0, 0), (width - 1, height - 1), VERDICT_COLOURS[verdict], size // 5)
    _caption(picture, verdict.replace("_", " "), (width, height), size * 4 // 3, VERDICT_COLOURS[verdict], (255,) * 3)
    return picture


def with_heat(pixels: Pixels, heat: Floats, threshold: Threshold) -> Pixels:
    """An RGB copy of an 8-bit frame, clear where scores are low, amber at the review threshold and red from NG."""
    scores, stops = np.linspace(0, 1, 256), [0.6 * threshold.review, threshold.review, threshold.ng]
    tints = np.stack([np.interp(scores, stops, channel) for channel in ([255] * 3, [220, 160, 0], [0] * 3)], axis=1)
    levels = (heat * 255).astype(np.uint8)
    opacity = np.interp(scores, stops, [0, 0.3, 0.45]).astype(np.float32)[levels]
    picture = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels
    return cv2.blendLinear(picture, tints.astype(np.uint8)[levels], 1 - opacity, opacity)


def _draw_outlines(
    pixels: Pixels, outlines: Floats, captions: Sequence[str], colours: Sequence[Colour], longest: int
) -> Pixels:
    scale = min(longest / max(pixels.shape[:2]), 1)
    picture = resize(pixels, scale)
    if picture.dtype == np.uint16:  # without a model's window, the least depth that holds it
        picture = Preprocessing().to_8_bits(picture, max(int(picture.max()).bit_length(), 8))
    picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB) if picture.ndim == 2 else picture.copy()
    outwards = np.sign(4 * outlines - outlines.sum(axis=1, keepdims=True))
    outlines = np.rint(outlines * scale + _MARGIN * outwards).astype(np.int32)
    size = _text_size(picture)
    for outline, colour in zip(outlines[::-1], colours[::-1], strict=True):
        cv2.polylines(picture, [outline], True, colour, max(size // 9, 1 if max(picture.shape) < 256 else 2))
    for i, corner in reversed(list(enumerate(outlines[:_MAX_CAPTIONS].min(axis=1).tolist()))):
        if captions[i]:
            _caption(picture, captions[i], corner, size, colours[i], (0, 0, 0))
    return picture


def _caption(picture: Pixels, text: str, above: Sequence[int], size: int, background: Colour, ink: Colour) -> None:
    """Text on a tag that stands on a point, moved inside the picture where it would stick out."""
    tag = _tag(text, size, background, ink)
    left, top = max(min(above[0], picture.shape[1] - tag.shape[1]), 0), max(above[1] - len(tag), 0)
    covered = picture[top : top + len(tag), left : left + tag.shape[1]]
    covered[:] = tag[: len(covered), : covered.shape[1]]


@lru_cache(maxsize=1024)
def _tag(text: str, size: int, background: Colour, ink: Colour) -> Pixels:
    tag = np.full((size + 3, text_width(text, size) + 5, 3), background, np.uint8)
    write_text(tag, text, (2, size - 1), ink, size)
    return tag


def _text_size(picture: Pixels) -> int:
    return max(round((picture.shape[0] * picture.shape[1]) ** 0.5 / 70), 11)


def write_text(picture: Pixels, text: str, at: tuple[int, int], ink: Colour, size: int, weight: int = 500) -> None:
    with _WRITING:
        cv2.putText(picture, text, at, ink, _font_for(text), size, weight)


def text_width(text: str, size: int) -> int:
    with _WRITING:
        return cv2.getTextSize((0, 0), text, (0, 0), _font_for(text), size)[2]


def _font_for(text: str) -> cv2.FontFace:
    """OpenCV's own font has no Chinese, Japanese or Korean, so those need one of the system's."""
    return _font(wide=max(text, default="") >= _FIRST_CJK)


@cache
def _font(wide: bool) -> cv2.FontFace:
    return cv2.FontFace(next((file for file in _CJK_FONTS if wide and Path(file).exists()), "sans"))
