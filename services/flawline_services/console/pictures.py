"""Evidence as a browser can show it: previews with the defects drawn on, and tiles down to the frame's pixels."""

import asyncio
import math
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.drawing import class_colour
from flawline.errors import FlawlineError
from flawline.images import Pixels, decode, encode_jpeg, encode_png, read_header
from flawline.preprocessing import Preprocessing, resize
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, Result, View
from flawline_services.evidence import read_evidence
from flawline_services.shelf import Shelf
from flawline_services.store import Store

TILE = 512
PREVIEW = 640
LIVE_SHARE = 0.02  # of one core, for the previews of pages that refresh themselves

_QUICK_PIXELS = 8_000_000
_PREVIEWS_KEPT = 256
_FRAME_BYTES_KEPT = 256 << 20  # and two frames of any size, since a review shows two
_FORGET_AFTER_S = 120


@dataclass
class _Frame:
    pixels: Pixels
    levels: list[Pixels]  # in 8 bits, each half the size of the one before
    used_at: float = 0


def is_quick_to_preview(view: View) -> bool:
    return bool(view.image.key) and (view.width * view.height <= _QUICK_PIXELS or _has_stand_in(view))


class Pictures:
    """It decodes one frame at a time, which bounds the memory and the processor time that it takes from the lines."""

    def __init__(self, store: Store, shelf: Shelf) -> None:
        self._store, self._shelf, self._decoding = store, shelf, threading.Lock()
        self._frames = OrderedDict[tuple[str, str, int], _Frame]()
        self._previews = OrderedDict[tuple[str, int, bool], bytes]()
        self._rested_at = 0.0

    def is_rested(self) -> bool:
        """Whether the previews so far have stayed within LIVE_SHARE."""
        return time.monotonic() >= self._rested_at

    def size(self, view: View) -> tuple[int, int]:
        if view.width:
            return view.width, view.height
        header = read_header(self._read(view))
        return header.width, header.height

    def preview(self, result: Result, number: int, plain: bool, live: bool) -> bytes:
        """A JPEG of the part in one view. Empty if the frame is damaged, lost or expired."""
        key = result.result_id, number, plain
        if (preview := self._previews.get(key)) is not None:
            return preview
        with self._decoding:
            began, preview = time.thread_time(), b""
            with suppress(FlawlineError):
                preview = encode_jpeg(self._draw(result, result.views[number], plain), 85)
            self._previews[key] = preview
            if len(self._previews) > _PREVIEWS_KEPT:
                self._previews.popitem(last=False)
            if live:
                self._rested_at = max(self._rested_at, time.monotonic()) + (time.thread_time() - began) / LIVE_SHARE
        return preview

    def tile(self, result: Result, view: View, level: int, column: int, row: int) -> bytes:
        """A PNG at level 0, which has the frame's own pixels, and a JPEG above. Raises IndexError outside the frame."""
        tile = self._frame(result, view).levels[level][row * TILE :, column * TILE :][:TILE, :TILE]
        if not tile.size:
            raise IndexError
        return encode_jpeg(tile) if level else encode_png(tile)

    def levels_at(self, result: Result, view: View, x: int, y: int) -> list[int]:
        """As the camera gave them."""
        return [int(level) for level in np.atleast_1d(self._frame(result, view).pixels[y, x])]

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_FORGET_AFTER_S / 4)
            if self._decoding.acquire(blocking=False):
                since = time.monotonic() - _FORGET_AFTER_S
                self._frames = OrderedDict((key, each) for key, each in self._frames.items() if each.used_at > since)
                self._decoding.release()

    def _frame(self, result: Result, view: View) -> _Frame:
        key = view.image.sha256, result.model, view.bit_depth
        with self._decoding:
            if key not in self._frames:
                frames = self._frames.values()
                while len(frames) > 1 and sum(frame.pixels.nbytes for frame in frames) > _FRAME_BYTES_KEPT:
                    self._frames.popitem(last=False)
                pixels = decode(self._read(view))
                levels = [self._to_8_bits(pixels, result, view)]
                while max(levels[-1].shape[:2]) > TILE:
                    size = [math.ceil(side / 2) for side in levels[-1].shape[1::-1]]
                    levels.append(cv2.resize(levels[-1], size, interpolation=cv2.INTER_AREA))
                self._frames[key] = _Frame(pixels, levels)
            self._frames.move_to_end(key)
            self._frames[key].used_at = time.monotonic()
            return self._frames[key]

    def _draw(self, result: Result, view: View, plain: bool) -> Pixels:
        if view.width * view.height > _QUICK_PIXELS and _has_stand_in(view) and not plain:
            annotated = decode(read_evidence(view.annotated, self._store))
            return resize(annotated, PREVIEW / max(annotated.shape[:2]))
        pixels, origin = decode(self._read(view)), np.zeros(2, int)
        if view.HasField("region"):
            part = view.region
            origin = np.clip([part.left, part.top], 0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
            right, bottom = np.maximum(np.ceil([part.right, part.bottom]), origin + 1).astype(int)
            pixels = pixels[origin[1] : bottom, origin[0] : right]
        scale = PREVIEW / max(pixels.shape[:2])
        picture = self._to_8_bits(resize(pixels, scale), result, view)
        if picture.ndim == 2 and view.defects and not plain:
            picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
        for defect in () if plain else reversed(view.defects):  # boldly, to show in a thumbnail and across the hall
            corners = (np.array([(corner.x, corner.y) for corner in defect.polygon]) - origin) * scale
            around = [(corners + 8 * np.sign(corners - corners.mean(axis=0))).round().astype(np.int32)]
            for colour, thickness in (((0, 0, 0), 11), (class_colour(defect.label), 6)):
                cv2.polylines(picture, around, True, colour, thickness, cv2.LINE_AA)
        return picture

    def _read(self, view: View) -> bytes:
        if not view.image.key:
            raise FlawlineError("The camera delivered no picture.")
        return read_evidence(view.image, self._store)

    def _to_8_bits(self, pixels: Pixels, result: Result, view: View) -> Pixels:
        """As the model saw it or, if none did, at the least depth that holds it."""
        if pixels.dtype == np.uint8:
            return pixels
        if view.verdict != VERDICT_NOT_INSPECTED:
            with suppress(FlawlineError):
                preprocessing = self._shelf.card(result.product, result.model).preprocessing
                return preprocessing.to_8_bits(pixels, view.bit_depth or None)
        return Preprocessing().to_8_bits(pixels, max(int(pixels.max()).bit_length(), view.bit_depth, 8))


def _has_stand_in(view: View) -> bool:
    return bool(view.annotated.key) and not view.HasField("region")
