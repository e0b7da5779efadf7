"""Live frames on disk while Kafka is away, since a camera cannot wait."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from flawline.files import write_replacing
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline_services.retrying import describe, keep_trying

log = logging.getLogger(__name__)

_PATIENCE_S = 1.0  # less than a camera keeps its pictures for
_DRAINING_S = 120.0
_FOR_PICTURES = 0.9  # of the room. The rest holds word of the frames that did not fit.


class Spool:
    """Frames pass straight through while they can. They keep their order, and may arrive twice."""

    def __init__(self, folder: Path, max_bytes: float, send: Callable[[Sequence[Frame], float], None]) -> None:
        self._folder, self._max_bytes, self._send = folder, max_bytes, send
        self._files = deque(sorted(folder.glob("*.frames")))
        self._bytes = sum(file.stat().st_size for file in self._files)
        self._numbers = itertools.count(int(self._files[-1].stem) + 1 if self._files else 0)
        self._changed, self._closed = threading.Condition(), threading.Event()
        threading.Thread(target=self._drain, name="flawline-spool", daemon=True).start()

    def __len__(self) -> int:
        return len(self._files)

    def put(self, frames: Sequence[Frame]) -> None:
        if not self._files:
            try:
                self._send(frames, _PATIENCE_S)
                return
            except Exception as error:
                log.warning("Kafka does not take frames (%s). They wait in %s.", describe(error), self._folder)
        batch = FrameBatch(frames=frames)
        with self._changed:
            if self._bytes + batch.ByteSize() > _FOR_PICTURES * self._max_bytes:
                for frame in batch.frames:
                    frame.ClearField("image")
                    frame.fault = frame.fault or "dropped: Kafka was away and the spool was full"
            self._changed.wait_for(lambda: self._bytes < self._max_bytes or self._closed.is_set())
            file = self._folder / f"{next(self._numbers):015}.frames"
            write_replacing(file, batch.SerializeToString())
            self._files.append(file)
            self._bytes += batch.ByteSize()
            self._changed.notify_all()

    def close(self) -> None:
        """What is left is sent after the next start."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def _drain(self) -> None:
        while not self._closed.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self._files or self._closed.is_set())
                oldest = list(itertools.islice(self._files, 16))
            keep_trying("Sending the spooled frames", partial(self._send_files, oldest), self._closed)

    def _send_files(self, files: list[Path]) -> None:
        contents = [file.read_bytes() for file in files]
        self._send([frame for content in contents for frame in FrameBatch.FromString(content).frames], _DRAINING_S)
        with self._changed:
            for content in contents:
                self._files.popleft().unlink()
                self._bytes -= len(content)
            self._changed.notify_all()
