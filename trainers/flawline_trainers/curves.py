"""A run's metrics as TensorBoard files in the store."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from flawline.training.loop import Progress
from flawline_services.store import Store

_FLUSH_S = 30.0
_POINTS = 500  # of the loss, over a whole run


class Curves:
    """Objects are written once, so each flush adds a file. TensorBoard reads a folder's files as one run."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._waiting: list[tuple[str, float, int, float]] = []
        self._flushed, self._point = time.monotonic(), -1

    def follow(self, progress: Progress) -> None:
        if (point := int(progress.done * _POINTS)) != self._point:
            self._point = point
            self.add({"train/loss": progress.loss, "train/learning_rate": progress.learning_rate}, progress.step)
        if progress.scores:
            self.add(dict(zip(("val/map50", "val/map50_95"), progress.scores, strict=True)), progress.step)
        if progress.done >= 1 or time.monotonic() - self._flushed > _FLUSH_S:
            self.flush()

    def add(self, values: Mapping[str, float | None], step: int) -> None:
        self._waiting += [(tag, value, step, time.time()) for tag, value in values.items() if value is not None]

    def flush(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, comet_config={"disabled": True}) as writer:
                for scalar in self._waiting:
                    writer.add_scalar(*scalar)
            (file,) = Path(folder).iterdir()
            self._store.put(f"{self._folder}/events.out.tfevents.{time.time():.6f}", file.read_bytes())
        self._waiting, self._flushed = [], time.monotonic()
