"""A line's consumer: takes its frames through the stages, and records one result for each."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Result
from flawline.v1.stages_pb2 import TrackerState
from flawline_services import messages
from flawline_services.backends import Backends
from flawline_services.bus import BATCH_FRAMES
from flawline_services.evidence import keep_evidence
from flawline_services.names import slug
from flawline_services.plant import Line, Plant
from flawline_services.retrying import keep_trying
from flawline_services.stages import Stages

BATCH_PIXELS = 32_000_000


class LineWorker:
    def __init__(self, line: Line, stages: Stages, backends: Backends) -> None:
        self._line, self._stages = line, stages
        self._store, self._index, self._bus = backends.store, backends.index, backends.bus
        self._settled = range(0)  # the positions of the latest batch that is known to be stored and published

    def run(self, stop: threading.Event) -> None:
        keep_trying(f"Line {self._line.name}", lambda: self._consume(stop), stop)

    def _consume(self, stop: threading.Event) -> None:
        self._resume()
        with self._bus.consume(self._line.name) as consumer:
            while not stop.is_set():
                if frames := consumer.poll():
                    for batch in _batches(frames):
                        self.commit(batch)
                    consumer.commit()  # 5. the offset

    def commit(self, frames: Sequence[Frame]) -> None:
        """The commit order. After a failure at any step, the same frames again lead to the same one result each."""
        state = self._resume()
        recorded = self._index.find([frame.frame_id for frame in frames])
        known = {result.result_id for result in recorded}
        fresh: list[Frame] = []
        for frame in frames:
            if frame.frame_id not in known:
                known.add(frame.frame_id)
                fresh.append(frame)
        if recorded:
            self._bus.publish_results(recorded)
        if not fresh:
            return
        tracked = self._stages(state, fresh)
        results = list(tracked.results)
        keep_evidence(fresh, results, self._stages.card.preprocessing, self._store)  # 1. the images
        for result in results:
            result.product = self._line.product
            result.decided_at.GetCurrentTime()
        stamps = {stamp for frame in fresh for stamp in frame.file_stamps}
        self._settle(self._index.record(self._line.name, results, tracked.state, stamps))  # 2. the index picks winners

    def _settle(self, winners: Sequence[Result]) -> None:
        if not winners:
            return
        first = winners[0]
        hour = f"{first.decided_at.ToDatetime():%Y-%m-%d/%H}"
        key = f"results/{slug(first.line)}/{hour}/{first.position:012}-{slug(first.result_id)}.jsonl"
        lines = "".join(f"{json.dumps(messages.to_json(result))}\n" for result in winners)
        self._store.put(key, lines.encode())  # 3. the winners into the store
        self._bus.publish_results(winners)  # 4. the verdicts
        self._settled = range(first.position, winners[-1].position + 1)

    def _resume(self) -> TrackerState:
        """Finish the line's latest batch, in case its worker died after step 2."""
        checkpoint = self._index.checkpoint(self._line.name)
        if checkpoint.positions != self._settled:
            self._settle(self._index.at(checkpoint.positions))
        return checkpoint.state


@contextmanager
def running_workers(plant: Plant, stages: Mapping[str, Stages], backends: Backends) -> Iterator[None]:
    """A thread for each line, with `stages` by product. On leaving, each finishes the batch that it has in hand."""
    stop = threading.Event()
    workers = [LineWorker(line, stages[line.product], backends) for line in plant.lines]
    threads = [
        threading.Thread(target=worker.run, args=[stop], name="flawline-line", daemon=True) for worker in workers
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _batches(frames: Sequence[Frame]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    pixels = 0
    for frame in frames:
        if batch and (pixels + frame.pixels > BATCH_PIXELS or len(batch) >= 2 * BATCH_FRAMES):
            yield batch
            batch, pixels = [], 0
        batch.append(frame)
        pixels += frame.pixels
    yield batch
