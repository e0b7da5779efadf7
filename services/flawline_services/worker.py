"""A line's consumer: takes its frames through the stages, and records one result for each part."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import orjson
from google.protobuf.timestamp_pb2 import Timestamp

from flawline.preprocessing import Preprocessing
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, Result
from flawline.v1.stages_pb2 import TrackerState, TrackRequest, TrackResponse
from flawline_services import messages
from flawline_services.alarms import Alarms
from flawline_services.backends import Backends
from flawline_services.bus import BATCH_FRAMES
from flawline_services.evidence import keep_evidence
from flawline_services.index.queries import Batch, Checkpoint
from flawline_services.logs import log_parts
from flawline_services.names import slug
from flawline_services.plant import Line, Plant
from flawline_services.pulses import Pulse
from flawline_services.retrying import running_loop
from flawline_services.setups import Changeovers, LiveSetups, split_by_setup
from flawline_services.shelf import Shelf
from flawline_services.stages import Stages
from flawline_services.store import StoreFullError
from flawline_services.tracking import has_overdue, open_views

BATCH_PIXELS = 32_000_000


class LineWorker:
    def __init__(self, line: Line, stages: Stages, setups: LiveSetups, backends: Backends) -> None:
        self._line, self._stages, self._setups = line, stages, setups
        self._store, self._index, self._bus, self._notes = backends.store, backends.index, backends.bus, backends.notes
        self._shelf, self._alarms, self._pulse = Shelf(backends.store), Alarms(backends), Pulse(self._index, line.name)
        self._settled = range(0)  # the positions of the latest batch that is known to be stored and published
        self._state = TrackerState()  # as last seen
        self._product = line.product

    def consume(self, stop: threading.Event) -> None:
        try:
            with self._bus.consume(self._line.name) as consumer:
                was_assigned = False
                while not stop.is_set():
                    frames, assigned = consumer.poll(), consumer.assigned
                    if assigned and not was_assigned:
                        self._resume()
                    was_assigned = assigned
                    if frames:
                        for batch in _batches(frames):
                            self.commit(batch)
                            self._beat(True, assigned)
                        consumer.commit()  # 5. the offset
                        self._alarms.set("store-full", "", line=self._line.name)
                    elif assigned and self._has_given_up():
                        self.commit([])
                    self._beat(False, assigned)
        except StoreFullError as error:
            self._alarms.set("store-full", f"{error} No part gets a verdict until it has room.", line=self._line.name)
            raise

    def commit(self, frames: Sequence[Frame]) -> None:
        """The commit order. After a failure at any step, the same frames again lead to the same one result each."""
        checkpoint = self._resume()
        fresh = self._without_repeats(frames)
        if frames and not fresh:
            return
        tracked = self._track(fresh, checkpoint.state)
        results = list(tracked.results)
        self._keep_evidence(fresh, tracked)  # 1. the images
        decided_at = _now()
        for result in results:
            result.line = self._line.name
            result.decided_at.CopyFrom(decided_at)
            _hold_to_deadline(result, self._line.deadline_ms)
        if tracked.notes:
            self._notes.keep(tracked.notes)
        alone = {result.result_id for result in results}
        batch = Batch(
            results,
            tracked.state,
            {frame.frame_id: tracked.joined.get(frame.frame_id, "") for frame in fresh if frame.frame_id not in alone},
            {stamp for frame in fresh for stamp in frame.file_stamps},
            tracked.notes,
            checkpoint.revision,
        )
        winners = self._index.record(self._line.name, batch)  # 2. the index picks the winners
        self._state = tracked.state
        log_parts(winners)
        self._settle(winners)

    def _settle(self, winners: Sequence[Result]) -> None:
        if not winners:
            return
        first = winners[0]
        hour = f"{first.decided_at.ToDatetime():%Y-%m-%d/%H}"
        key = f"results/{slug(first.line)}/{hour}/{first.position:012}-{slug(first.result_id)}.jsonl"
        lines = b"".join(orjson.dumps(messages.to_json(result)) + b"\n" for result in winners)
        self._store.put(key, lines)  # 3. the winners into the store
        self._bus.publish_results(winners)  # 4. the verdicts
        self._settled = range(first.position, winners[-1].position + 1)

    def _resume(self) -> Checkpoint:
        """Finish the line's latest batch, in case its worker died after step 2."""
        checkpoint = self._index.checkpoint(self._line.name)
        if checkpoint.positions != self._settled:
            self._settle(self._index.at(checkpoint.positions))
        self._state = checkpoint.state
        return checkpoint

    def _without_repeats(self, frames: Sequence[Frame]) -> list[Frame]:
        """A frame that was taken before has its part's result published again, if there is one yet."""
        taken = self._index.taken([frame.frame_id for frame in frames])
        if taken and (recorded := self._index.find(set(taken.values()))):
            self._bus.publish_results(recorded)
        fresh: dict[str, Frame] = {}
        for frame in frames:
            if frame.frame_id not in taken:
                fresh.setdefault(frame.frame_id, frame)
        return list(fresh.values())

    def _track(self, frames: Sequence[Frame], state: TrackerState) -> TrackResponse:
        began_ns, changeovers = time.time_ns(), Changeovers(self._line, self._notes)
        runs = split_by_setup(self._line, frames, state, changeovers, self._setups)
        parts, whole = self._line.parts, TrackResponse(state=state)
        if frames:
            caught_up = bool(parts and time.time() - frames[-1].captured_at.seconds < parts.wait_s)
        else:
            caught_up = not self._bus.backlog(self._line.name)
        for setup, run in runs or [(self._setups.by_product[self._line.product], [])]:
            request = TrackRequest(line=self._line.name, state=whole.state, caught_up=caught_up)
            whole.ClearField("state")
            whole.MergeFrom(self._stages(setup, run, request))
        for result in whole.results:
            result.stage_ms["waiting"] = max(began_ns - result.captured_at.ToNanoseconds(), 0) / 1e6
        return whole

    def _keep_evidence(self, frames: Sequence[Frame], tracked: TrackResponse) -> None:
        began, setup = time.perf_counter(), self._setups.by_product.get(self._product)
        views = [view for result in tracked.results for view in result.views]
        views += [*open_views(tracked.state), *(note.late_view for note in tracked.notes)]
        preprocessing = self._shelf.card(setup.product, setup.model).preprocessing if setup else Preprocessing()
        keep_evidence(frames, views, preprocessing, self._store)
        for result in tracked.results:
            for name in ("image", "annotated"):
                if result.views and result.views[0].HasField(name):
                    getattr(result, name).CopyFrom(getattr(result.views[0], name))
            result.stage_ms["evidence"] = 1000 * (time.perf_counter() - began)

    def _has_given_up(self) -> bool:
        """On some part's missing views. Without a deadline, a view that waits on the bus is not missing."""
        if not has_overdue(self._line, self._state, _now()):
            return False
        return bool(self._line.deadline_ms) or not self._bus.backlog(self._line.name)

    def _beat(self, had_frames: bool, assigned: bool) -> None:
        if not assigned:
            self._pulse.stand_by()
            return
        if self._pulse.is_due():
            self._product, _ = Changeovers(self._line, self._notes).at()
        setup = self._setups.by_product.get(self._product)
        self._pulse.beat(had_frames, product=self._product, model=setup.model if setup else "")


@contextmanager
def running_workers(plant: Plant, stages: Stages, backends: Backends) -> Iterator[LiveSetups]:
    """A thread for each line. On leaving, each finishes the batch that it has in hand."""
    setups = LiveSetups(plant, stages, backends)
    with ExitStack() as stack:
        stack.enter_context(running_loop("Following the registry", setups.follow))
        for line in plant.lines:
            stack.enter_context(running_loop(f"Line {line.name}", LineWorker(line, stages, setups, backends).consume))
        yield setups


def _now() -> Timestamp:
    now = Timestamp()
    now.GetCurrentTime()
    return now


def _hold_to_deadline(result: Result, deadline_ms: float | None) -> None:
    if not deadline_ms:
        return
    result.deadline_at.FromNanoseconds(result.captured_at.ToNanoseconds() + round(deadline_ms * 1e6))
    taken_ms = (result.decided_at.ToNanoseconds() - result.captured_at.ToNanoseconds()) / 1e6
    if taken_ms > deadline_ms and not result.late:
        result.late = True
        if result.verdict != VERDICT_NOT_INSPECTED:
            found = f"it would have been {messages.VERDICTS[result.verdict]}: {result.reason}"
            result.reason = f"late: {taken_ms:,.0f} ms after capture, deadline {deadline_ms:,g} ms; {found}"
            result.verdict = VERDICT_NOT_INSPECTED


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
