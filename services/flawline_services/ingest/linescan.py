"""A line-scan camera's strips, joined into frames that overlap, so that a defect on a seam is whole in one of them."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flawline.errors import ImageError
from flawline.images import Pixels, decode, encode_png, load_pixels
from flawline.v1.frames_pb2 import Frame, Seam
from flawline_services.ingest.feed import Feed
from flawline_services.ingest.folder import FolderSource, natural_order
from flawline_services.plant.schema import LineScan


class LineScanSource:
    def __init__(self, feed: Feed, root: Path, settings: LineScan) -> None:
        self._feed, self._root, self._settings = feed, root, settings
        self._folder = FolderSource(feed, root, in_order=True)
        self._strips: list[tuple[Frame, Pixels]] = []
        self._tail: Pixels | None = None  # the last rows of the frame before
        self._layout: tuple[object, ...] | None = None
        self._names: list[str] = []  # of the last two strips

    def parcels(self) -> Iterator[list[Frame]]:
        last_strip_at = time.monotonic()
        for strips in self._folder.parcels():
            for strip in strips:
                yield list(self._add(strip))
                last_strip_at = time.monotonic()
            if time.monotonic() - last_strip_at > self._feed.camera.timeout_s:  # the material has stopped
                yield self._finish_frame()
        if not self._feed.stop.is_set():  # otherwise these strips are read again at the next start
            yield self._finish_frame()

    def _add(self, strip: Frame) -> Iterator[Frame]:
        if not self._names:
            self._resume_before(strip.source)
        if missing := self._missing_before(strip.source):
            yield from self._interrupt()
            fault = f"{missing} of the strips before this one never arrived"
            source = f"before {strip.source}"
            yield self._feed.frame(self._feed.identity("gap", strip.frame_id), source, strip.sequence, fault=fault)
        try:
            pixels = self._decode(strip)
        except ImageError as error:
            yield from self._interrupt()
            strip.fault = str(error)
            yield strip
            return
        self._strips.append((strip, pixels))
        if sum(len(pixels) for _, pixels in self._strips) >= self._settings.rows:
            yield from self._finish_frame()

    def _decode(self, strip: Frame) -> Pixels:
        if strip.fault:
            raise ImageError(strip.fault)
        pixels = decode(strip.image)
        self._layout = self._layout or _layout(pixels)
        if _layout(pixels) != self._layout:
            raise ImageError("camera fault: the strip's width, channels or depth differ from those before it")
        return pixels

    def _finish_frame(self) -> list[Frame]:
        if not self._strips:
            return []
        strips, self._strips = self._strips, []
        joined = np.concatenate([*([] if self._tail is None else [self._tail]), *(pixels for _, pixels in strips)])
        first, last = strips[0][0], strips[-1][0]
        frame = self._feed.frame(
            self._feed.identity("strips", *(strip.frame_id for strip, _ in strips)),
            f"{first.source}..{last.source}",
            last.sequence,
            last.captured_at.ToNanoseconds(),
            image=encode_png(joined),
            seam=Seam(shared_rows=0 if self._tail is None else len(self._tail), height=len(joined)),
            file_stamps=[stamp for strip, _ in strips for stamp in strip.file_stamps],
        )
        self._keep_tail(joined)
        return [frame]

    def _keep_tail(self, pixels: Pixels) -> None:
        self._tail = pixels[max(len(pixels) - self._settings.overlap, 0) :].copy()

    def _interrupt(self) -> list[Frame]:
        """What comes next does not continue what came before."""
        frames = self._finish_frame()
        self._tail = None
        return frames

    def _missing_before(self, name: str) -> int:
        """Only names that have counted up by one can show a gap; others may be times of day."""
        self._names = [*self._names[-2:], name]
        numbers = [int(found[-1]) for each in self._names if (found := re.findall(r"\d+", each))]
        if len(numbers) == 3 and numbers[1] - numbers[0] == 1:
            return max(numbers[2] - numbers[1] - 1, 0)
        return 0

    def _resume_before(self, name: str) -> None:
        """After a restart, the first frame starts with the end of the strips that were inspected already."""
        earlier = [done for done in self._folder.done_before if natural_order(done) < natural_order(name)]
        self._names = earlier[-2:]
        rows: list[Pixels] = []
        while earlier and sum(map(len, rows)) < self._settings.overlap:
            try:
                pixels = load_pixels(self._root / earlier.pop())
            except ImageError:
                break
            if rows and _layout(pixels) != _layout(rows[0]):
                break
            rows.insert(0, pixels)
        if rows:
            self._layout = _layout(rows[0])
            self._keep_tail(np.concatenate(rows))


def _layout(pixels: Pixels) -> tuple[object, ...]:
    return *pixels.shape[1:], pixels.dtype
