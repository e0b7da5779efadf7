"""A watched folder: each image file is taken once, when it is whole."""

import hashlib
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.timestamp_pb2 import Timestamp

from flawline.errors import ImageError
from flawline.files import printable
from flawline.images import decode, read_bytes, read_header
from flawline.v1.frames_pb2 import Frame
from flawline_services.ingest.feed import PARCEL_BYTES, PARCEL_FRAMES, Feed
from flawline_services.ingest.listing import Listing, Version, version_of

log = logging.getLogger(__name__)

_POLL_S = 0.05
_QUIET_S = 0.5  # a BMP or TIFF has no end marker, and a copy over the network sets its size before its content
_UNWRITTEN = bytes(1024)
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")


@dataclass
class _Waiting:
    version: Version
    since: float  # when it was first seen at this version, on our clock: a share's may be off
    retry_at: float = 0.0


class FolderSource:
    def __init__(self, feed: Feed, root: Path, in_order: bool = False) -> None:
        """With `in_order`, a half-written file holds back those whose names come after it."""
        self._feed, self._root, self._in_order = feed, root, in_order
        self._listing = Listing(root)
        self._waiting: dict[str, _Waiting] = {}
        self._sequence = 0
        self._unreadable: dict[str, str] = {}
        self.done_before: list[str] = []  # the files that had a result when the folder was first listed, in order

    def parcels(self) -> Iterator[list[Frame]]:
        """Frames in order of name as far as they arrive so, and an empty parcel whenever there is nothing to take."""
        done = self._notice()
        self.done_before = sorted(done, key=natural_order) if self._in_order else []
        self._sequence = len(done)
        while True:
            self._feed.stop.wait(_POLL_S)  # a file is taken only if it looks the same twice
            yield from self._take_ready()
            self._notice(sweep=self._feed.until_idle and not self._waiting)
            yield self._faults()
            if self._feed.stop.is_set() or (self._feed.until_idle and not self._waiting):
                return

    def _notice(self, sweep: bool = False) -> list[str]:
        """Put new versions of files on the waiting list. Returns those that need not be, as they have a result."""
        changed = self._listing.changes(sweep)
        stamps = {name: self._stamp(name, version) for name, version in changed.items()}
        known = self._feed.index.known_stamps(list(stamps.values())) if stamps else set()
        now = time.monotonic()
        for name, version in changed.items():
            if stamps[name] not in known and (name not in self._waiting or self._waiting[name].version != version):
                self._waiting[name] = _Waiting(version, now)
        return [name for name, stamp in stamps.items() if stamp in known]

    def _take_ready(self) -> Iterator[list[Frame]]:
        parcel: list[Frame] = []
        size = 0
        for name in sorted(self._waiting, key=natural_order):
            if self._feed.stop.is_set():
                return
            if frame := self._take(name):
                parcel.append(frame)
                size += frame.ByteSize()
            elif self._in_order and name in self._waiting:
                break
            if len(parcel) >= PARCEL_FRAMES or size >= PARCEL_BYTES:
                yield parcel
                parcel, size = [], 0
        if parcel:
            yield parcel

    def _take(self, name: str) -> Frame | None:
        waiting, path, now = self._waiting[name], self._root / name, time.monotonic()
        if now < waiting.retry_at:
            return None
        try:
            content, fault = read_bytes(path), ""
        except ImageError as error:  # Windows locks a file that is being written
            content, fault = None, str(error)
        version = version_of(path)
        if version is None:
            del self._waiting[name]
            self._listing.remember(name, None)
            return None
        if version != waiting.version:
            self._waiting[name] = _Waiting(version, now)
            return None
        quiet, timeout = now - waiting.since, self._feed.camera.timeout_s
        if quiet < timeout and not (content and _is_whole(content, quiet)):
            waiting.retry_at = now + min(max(quiet, _POLL_S), _QUIET_S)
            return None

        del self._waiting[name]
        self._listing.remember(name, version)
        self._sequence += 1
        digest = "" if content is None else hashlib.sha256(content).hexdigest()
        arrived_ns = min(max(version[1:]), time.time_ns())  # a copy keeps its old time of modification
        return self._feed.frame(
            self._feed.identity("file", name, digest or version),
            printable(name),
            self._sequence,
            captured_ns=version[1],
            image=content,
            sha256=digest,
            fault=fault,
            file_stamps=[self._stamp(name, version)],
            arrived_at=Timestamp(seconds=arrived_ns // 10**9, nanos=arrived_ns % 10**9),
        )

    def _faults(self) -> list[Frame]:
        """One for each folder that has just become unreadable, such as a share that is gone."""
        before, self._unreadable = self._unreadable, self._listing.unreadable
        frames = []
        for folder in self._unreadable.keys() - before.keys():
            fault = f"camera fault: the folder cannot be listed: {self._unreadable[folder]}"
            log.warning("%s: %s", self._root / folder, fault)
            frame_id = self._feed.identity("fault", folder, time.time_ns())
            frames.append(self._feed.frame(frame_id, printable(folder or "."), self._sequence, fault=fault))
        return frames

    def _stamp(self, name: str, version: Version) -> str:
        return self._feed.identity("stamp", name, version)


def natural_order(name: str) -> list[str | int]:
    """9.png comes before 10.png."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name))]


def _is_whole(content: bytes, quiet_s: float) -> bool:
    try:
        if read_header(content).format in ("JPEG", "PNG") and content.endswith(_END_MARKERS):
            return True
        return quiet_s >= _QUIET_S and not content.endswith(_UNWRITTEN) and decode(content).size > 0
    except ImageError:
        return False
