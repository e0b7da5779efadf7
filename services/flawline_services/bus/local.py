"""The bus on one PC: a bounded queue for each line, with live frames spooled to disk."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from flawline.errors import FlawlineError
from flawline.files import write_replacing
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline.v1.results_pb2 import Result
from flawline_services.bus import BATCH_FRAMES, Listener
from flawline_services.names import slug

MAX_WAITING_FRAMES = 2 * BATCH_FRAMES
MAX_WAITING_SECONDS = 1.0  # so that a slow model holds a camera back, rather than judging ever older frames


@dataclass(frozen=True)
class _Parcel:
    frames: Sequence[Frame]
    spooled: Path | None
    since: float = field(default_factory=time.monotonic)


class _LineQueue:
    """Parcels stay in the queue until they are committed."""

    assigned = True

    def __init__(self, spool: Path) -> None:
        self._spool = spool
        left_over = sorted(spool.glob("*.frames"))
        self._parcels = deque(_Parcel(FrameBatch.FromString(file.read_bytes()).frames, file) for file in left_over)
        self._numbers = itertools.count(int(left_over[-1].stem) + 1 if left_over else 0)
        self._changed = threading.Condition()
        self._closed = False
        self.polled = 0  # parcels
        self.backlog = sum(len(parcel.frames) for parcel in self._parcels)

    def put(self, frames: Sequence[Frame], only_copy: bool) -> None:
        spooled = self._spool / f"{next(self._numbers):015}.frames" if only_copy else None
        if spooled:
            write_replacing(spooled, FrameBatch(frames=frames).SerializeToString())
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._parcels.append(_Parcel(frames, spooled))
            self.backlog += len(frames)
            self._changed.notify_all()

    def poll(self) -> list[Frame]:
        frames: list[Frame] = []
        with self._changed:
            self._changed.wait_for(lambda: len(self._parcels) > self.polled, timeout=0.1)
            while len(self._parcels) > self.polled and len(frames) < BATCH_FRAMES:
                frames += self._parcels[self.polled].frames
                self.polled += 1
        return frames

    def commit(self) -> None:
        with self._changed:
            for _ in range(self.polled):
                parcel = self._parcels.popleft()
                self.polled -= 1
                self.backlog -= len(parcel.frames)
                if parcel.spooled:
                    parcel.spooled.unlink(missing_ok=True)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _has_room(self) -> bool:
        if self._closed or not self._parcels:
            return True
        return self.backlog < MAX_WAITING_FRAMES and time.monotonic() - self._parcels[0].since < MAX_WAITING_SECONDS


class LocalBus:
    def __init__(self, spool: Path, lines: Sequence[str]) -> None:
        spool.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(spool / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise FlawlineError(f"Another `flawline run` is using {spool.parent}. Stop it first.") from None
        self._queues = {line: _LineQueue(spool / slug(line)) for line in lines}
        self._listeners: list[Listener] = []

    def __str__(self) -> str:
        return "in this process"

    def publish_frames(self, line: str, frames: Sequence[Frame], only_copy: bool) -> None:
        self._queues[line].put(frames, only_copy)

    @contextmanager
    def consume(self, line: str) -> Iterator[_LineQueue]:
        self._queues[line].polled = 0
        yield self._queues[line]

    def backlog(self, line: str) -> int:
        return self._queues[line].backlog

    def publish_results(self, results: Sequence[Result]) -> None:
        for listener in self._listeners:
            listener(results)

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def close(self) -> None:
        for queue in self._queues.values():
            queue.close()
        self._lock.release()
