"""RTSP and USB cameras, which do not wait: what cannot be inspected in time is recorded as dropped."""

import itertools
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from flawline.belts.layout import Layout, Position
from flawline.belts.picking import Picker
from flawline.errors import ImageError
from flawline.images import Pixels
from flawline.v1.frames_pb2 import Frame
from flawline.video import Picture, encode_frame, read_pictures
from flawline_services.ingest.feed import Feed
from flawline_services.ingest.readers import start_reader
from flawline_services.plant.schema import Stream, Usb
from flawline_services.retrying import Backoff

log = logging.getLogger(__name__)

MAX_AGE_S = 2.0
MAX_BUFFERED_BYTES = 256 << 20

_BLACK = 8  # a picture with no brighter level shows nothing, even in a dark field
_PARCEL_FRAMES = 8
_DROPPED = "dropped: the line could not keep up"

Pictures = Iterator[Picture | ImageError]


def open_camera(source: Stream | Usb, timeout_s: float) -> Iterator[Pixels | ImageError]:
    for picture in camera_pictures(source, timeout_s):
        yield picture if isinstance(picture, ImageError) else picture.pixels


def camera_pictures(source: Stream | Usb, timeout_s: float) -> Pictures:
    if isinstance(source, Stream):
        yield from read_pictures(source.url, timeout_s)
        return
    camera = cv2.VideoCapture(source.index)
    try:
        if not camera.isOpened():
            yield ImageError("no such device, or it is in use")
        while (picture := camera.read()[1]) is not None:
            yield Picture(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))
    finally:
        camera.release()


@dataclass
class _Capture:
    sequence: int
    captured_ns: int
    pixels: Pixels | None
    position: Position | None = None  # on a belt, where some captures never have pixels
    is_dropped: bool = False


class _Connection:
    """Reads on a thread of its own, so that a driver that hangs can be left behind."""

    def __init__(self, source: "LiveSource") -> None:
        self._source = source
        self._changed = threading.Condition()
        self._captures: deque[_Capture] = deque()
        self._held: deque[_Capture] = deque()  # those that still have their pixels
        self._news_at = time.monotonic()
        self._repeats = 0
        self.run = uuid.uuid4().hex[:12]  # of a belt, which is not followed from one connection to the next
        self.fault = ""
        start_reader(self._read, source.feed.camera.timeout_s)

    def take(self) -> list[_Capture]:
        """Raises ImageError once the camera has failed and all that it delivered before is taken."""
        with self._changed:
            self._changed.wait_for(lambda: self._captures or self.fault, timeout=0.1)
            timeout_s = self._source.feed.camera.timeout_s
            if time.monotonic() - self._news_at > timeout_s:
                frozen = self._repeats > 2
                self.close(
                    f"the picture has been frozen for {timeout_s:g} s" if frozen else f"no picture for {timeout_s:g} s"
                )
            if self.fault and not self._captures:
                raise ImageError(self.fault)
            self._drop_stale()
            for _ in range(min(len(self._held), _PARCEL_FRAMES)):
                self._held.popleft()
            captures = []
            while self._captures and not (self._held and self._captures[0] is self._held[0]):
                captures.append(self._captures.popleft())
            return captures

    def close(self, fault: str) -> None:
        with self._changed:
            self.fault = self.fault or fault
            self._changed.notify_all()

    def _read(self) -> None:
        try:
            layout = self._source.feed.layout
            for capture in self._picked(layout) if layout else self._distinct():
                with self._changed:
                    self._captures.append(capture)
                    if capture.pixels is not None:
                        self._held.append(capture)
                    self._drop_stale()
                    self._changed.notify_all()
            self.close("the stream has ended")
        except Exception as error:
            self.close(str(error) if isinstance(error, ImageError) else type(error).__name__)

    def _pictures(self) -> Pictures:
        return itertools.takewhile(lambda _: not self.fault, self._source.connect())

    def _distinct(self) -> Iterator[_Capture]:
        previous = None
        for picture in self._pictures():
            if isinstance(picture, ImageError):
                raise picture
            self._source.check(picture.pixels)
            if previous is not None and np.array_equal(picture.pixels, previous):
                self._repeats += 1
                continue
            previous, self._repeats, self._news_at = picture.pixels, 0, time.monotonic()
            yield _Capture(next(self._source.sequences), time.time_ns(), previous)

    def _picked(self, layout: Layout) -> Iterator[_Capture]:
        """Here identical pictures are a belt that stands, and a damaged one is bridged."""

        def pictures() -> Pictures:
            for picture in self._pictures():
                if isinstance(picture, Picture):
                    self._news_at = time.monotonic()
                yield picture

        for step, pick in enumerate(Picker(layout, live=True).pick(pictures()), 1):
            if pick.is_last:
                raise ImageError(pick.position.fault or "the stream has ended")
            if pick.picture:
                self._source.check(pick.picture.pixels)
            yield _Capture(step, pick.position.captured_ns, pick.pixels, pick.position)

    def _drop_stale(self) -> None:
        oldest_ns = time.time_ns() - MAX_AGE_S * 1e9
        while self._held and (pixels := self._held[0].pixels) is not None:
            if self._held[0].captured_ns > oldest_ns and (len(self._held) - 1) * pixels.nbytes < MAX_BUFFERED_BYTES:
                break
            stale = self._held.popleft()
            stale.pixels, stale.is_dropped = None, True


class LiveSource:
    def __init__(self, feed: Feed, name: str, connect: Callable[[], Pictures]) -> None:
        self.feed, self.connect = feed, connect
        self.sequences = itertools.count(1)
        self._name = name
        self._run = uuid.uuid4().hex[:12]  # keeps ids apart across restarts
        self._size: tuple[int, ...] | None = None
        self._dropped = 0
        self._dropped_shown_at = -float("inf")

    def parcels(self) -> Iterator[list[Frame]]:
        """A fault is recorded once, however many tries it takes to get pictures again."""
        backoff, last_fault = Backoff(self.feed.stop), ""
        while not self.feed.stop.is_set():
            connection, last = _Connection(self), None
            try:
                while True:
                    if self.feed.stop.is_set():
                        connection.close("stopping")
                    captures = connection.take()
                    if last_fault and len(captures):
                        log.info("%s delivers pictures again.", self.feed)
                        last_fault = ""
                    last = captures[-1] if captures else last
                    yield self._frames(connection.run, captures)
            except ImageError as error:
                if last and last.position:
                    end = Position(last.position.number + 1, time.time_ns(), last.position.travel, last.position.size)
                    yield [
                        self.feed.belt_frame(
                            connection.run, last.sequence + 1, connection.run, replace(end, ends=True), None
                        )
                    ]
                if self.feed.stop.is_set():
                    break
                if str(error) != last_fault:
                    last_fault = str(error)
                    log.warning("%s (%s): %s", self.feed, self._name, error)
                    yield [self._frame(next(self.sequences), time.time_ns(), fault=f"camera fault: {error}")]
            finally:
                connection.close("closed")
            if self.feed.until_idle:
                break
            backoff.wait()
        if self._dropped:
            log.warning("%s: %d frames were dropped in all.", self.feed, self._dropped)

    def check(self, picture: Pixels) -> None:
        """Raises ImageError for a picture that says the camera is at fault."""
        size = picture.shape[1::-1]
        self._size = self._size or size
        if size != self._size:
            raise ImageError("the picture changed from {}x{} to {}x{}".format(*self._size, *size))
        if picture.max() <= _BLACK:
            raise ImageError("the picture is black")

    def _frames(self, run: str, captures: list[_Capture]) -> list[Frame]:
        dropped = sum(capture.is_dropped for capture in captures)
        self._dropped += dropped
        if dropped and time.monotonic() - self._dropped_shown_at > 5:
            self._dropped_shown_at = time.monotonic()
            log.warning("%s is faster than the line: %d frames dropped so far.", self.feed, self._dropped)
        return [self._frame_of(run, capture) for capture in captures]

    def _frame_of(self, run: str, capture: _Capture) -> Frame:
        if capture.position:
            position = replace(capture.position, fault=_DROPPED) if capture.is_dropped else capture.position
            return self.feed.belt_frame(run, capture.sequence, run, position, capture.pixels)
        if capture.pixels is None:
            return self._frame(capture.sequence, capture.captured_ns, fault=_DROPPED)
        return self._frame(capture.sequence, capture.captured_ns, image=encode_frame(capture.pixels))

    def _frame(self, sequence: int, captured_ns: int, **content: str | bytes) -> Frame:
        frame_id = self.feed.identity("stream", self._run, sequence)
        return self.feed.frame(frame_id, f"{self._run}#{sequence}", sequence, captured_ns, **content)
