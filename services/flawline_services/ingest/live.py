"""RTSP and USB cameras, which do not wait: what cannot be inspected in time is recorded as dropped."""

import itertools
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.errors import ImageError
from flawline.images import Pixels
from flawline.v1.frames_pb2 import Frame
from flawline.video import encode_frame, read_video
from flawline_services.ingest.feed import Feed
from flawline_services.plant.schema import Stream, Usb
from flawline_services.retrying import Backoff

log = logging.getLogger(__name__)

MAX_AGE_S = 2.0
MAX_BUFFERED_BYTES = 256 << 20

_BLACK = 8  # a picture with no brighter level shows nothing, even in a dark field
_PARCEL_FRAMES = 8

Pictures = Iterator[Pixels | ImageError]


def open_camera(source: Stream | Usb, timeout_s: float) -> Pictures:
    if isinstance(source, Stream):
        yield from read_video(source.url, timeout_s)
        return
    camera = cv2.VideoCapture(source.index)
    try:
        if not camera.isOpened():
            yield ImageError("no such device, or it is in use")
        while (picture := camera.read()[1]) is not None:
            yield cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
    finally:
        camera.release()


@dataclass
class _Capture:
    sequence: int
    captured_ns: int
    pixels: Pixels | None  # None once dropped


class _Connection:
    """Reads on a thread of its own, so that a driver that hangs can be left behind."""

    def __init__(self, source: "LiveSource") -> None:
        self._source = source
        self._changed = threading.Condition()
        self._captures: deque[_Capture] = deque()
        self._held: deque[_Capture] = deque()  # those that still have their pixels
        self._news_at = time.monotonic()
        self._repeats = 0
        self.fault = ""
        threading.Thread(target=self._read, name="flawline-camera", daemon=True).start()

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
            count = len(self._captures) - max(len(self._held) - _PARCEL_FRAMES, 0)
            for _ in range(min(len(self._held), _PARCEL_FRAMES)):
                self._held.popleft()
            return [self._captures.popleft() for _ in range(count)]

    def close(self, fault: str) -> None:
        with self._changed:
            self.fault = self.fault or fault
            self._changed.notify_all()

    def _read(self) -> None:
        previous = None
        try:
            for picture in self._source.connect():
                if isinstance(picture, ImageError):
                    raise picture
                with self._changed:
                    if self.fault:
                        return
                    self._source.check(picture)
                    if previous is not None and np.array_equal(picture, previous):
                        self._repeats += 1
                        continue
                    previous, self._repeats, self._news_at = picture, 0, time.monotonic()
                    self._captures.append(_Capture(next(self._source.sequences), time.time_ns(), picture))
                    self._held.append(self._captures[-1])
                    self._drop_stale()
                    self._changed.notify_all()
            self.close("the stream has ended")
        except Exception as error:
            self.close(str(error) if isinstance(error, ImageError) else type(error).__name__)

    def _drop_stale(self) -> None:
        oldest_ns = time.time_ns() - MAX_AGE_S * 1e9
        while self._held and (pixels := self._held[0].pixels) is not None:
            if self._held[0].captured_ns > oldest_ns and (len(self._held) - 1) * pixels.nbytes < MAX_BUFFERED_BYTES:
                break
            self._held.popleft().pixels = None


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
            connection = _Connection(self)
            try:
                while True:
                    if self.feed.stop.is_set():
                        connection.close("stopping")
                    captures = connection.take()
                    if last_fault and len(captures):
                        log.info("%s delivers pictures again.", self.feed)
                        last_fault = ""
                    yield self._frames(captures)
            except ImageError as error:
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

    def _frames(self, captures: list[_Capture]) -> list[Frame]:
        dropped = sum(capture.pixels is None for capture in captures)
        self._dropped += dropped
        if dropped and time.monotonic() - self._dropped_shown_at > 5:
            self._dropped_shown_at = time.monotonic()
            log.warning("%s is faster than the line: %d frames dropped so far.", self.feed, self._dropped)
        return [
            self._frame(capture.sequence, capture.captured_ns, fault="dropped: the line could not keep up")
            if capture.pixels is None
            else self._frame(capture.sequence, capture.captured_ns, image=encode_frame(capture.pixels))
            for capture in captures
        ]

    def _frame(self, sequence: int, captured_ns: int, **content: str | bytes) -> Frame:
        frame_id = self.feed.identity("stream", self._run, sequence)
        return self.feed.frame(frame_id, f"{self._run}#{sequence}", sequence, captured_ns, **content)
