"""From a request to a frame on its line, once for each key."""

import asyncio
import hashlib
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import InspectRequest
from flawline.v1.results_pb2 import Result, View
from flawline_services.backends import Backends
from flawline_services.gateway import checks
from flawline_services.gateway.refusals import Code, RefusedError
from flawline_services.gateway.verdicts import Verdicts
from flawline_services.names import request_identity
from flawline_services.plant import Line, Plant

_THREADS_PER_LINE = 2  # they wait while their line is full, which must hold up no other
_KEYS_REMEMBERED = 20_000  # for the frames that are still on the bus, of which the index knows nothing


@dataclass(frozen=True)
class _Claim:
    """What a key stands for."""

    frame_id: str
    part_id: str
    sha256: str
    camera: str  # empty unless the line joins views


@dataclass(frozen=True)
class Ticket:
    """A request that has been handed on, without its image."""

    key: str
    joins: bool  # its part may be waiting for views that have not been sent yet
    claim: _Claim
    recorded: Result | None
    verdict: asyncio.Future[Result] | None  # None if there is nothing to wait for


@dataclass(frozen=True)
class _Arrival:
    frame: Frame
    outcome: Future[tuple[_Claim, Result | None]] = field(default_factory=Future)  # with the result, of a repeat


class Intake:
    def __init__(self, plant: Plant, backends: Backends, verdicts: Verdicts) -> None:
        self._plant, self._backends, self._verdicts = plant, backends, verdicts
        self._threads = {line.name: ThreadPoolExecutor(_THREADS_PER_LINE, "flawline-intake") for line in plant.lines}
        self._waiting = {line.name: deque[_Arrival]() for line in plant.lines}
        self._claims: OrderedDict[str, _Claim] = OrderedDict()
        self._claiming = threading.Lock()

    async def take(self, request: InspectRequest) -> Ticket:
        line = checks.find_line(self._plant, request.line)
        frame = _frame(line, request)
        verdict = None if request.no_wait else self._verdicts.of_frame(frame.frame_id)
        self._waiting[line.name].append(arrival := _Arrival(frame))
        self._threads[line.name].submit(self._hand_on_waiting, line)
        submitting = asyncio.wrap_future(arrival.outcome)
        try:
            claim, recorded = await asyncio.shield(submitting)
        except asyncio.CancelledError:  # what has arrived is inspected, and stays in flight, though its client gives up
            await asyncio.gather(asyncio.shield(submitting), return_exceptions=True)
            raise
        return Ticket(request.idempotency_key, bool(line.parts), claim, recorded, None if recorded else verdict)

    async def result(self, ticket: Ticket) -> Result | None:
        if not ticket.verdict:
            return ticket.recorded
        result = await asyncio.shield(ticket.verdict)
        if any(view.frame_id == ticket.claim.frame_id for view in result.views):
            _check_views(ticket.claim, result.part_id, result.views)
        else:
            await asyncio.to_thread(self._check_recorded, ticket.claim, result)
        return result

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
        for arrival in (arrival for waiting in self._waiting.values() for arrival in _emptied(waiting)):
            arrival.outcome.cancel()

    def _hand_on_waiting(self, line: Line) -> None:
        """Requests that came while the threads were busy share one query and one write."""
        arrivals = _emptied(self._waiting[line.name])
        try:
            taken = self._backends.index.taken([each.frame.frame_id for each in arrivals]) if arrivals else {}
            new = [(each, claim) for each in arrivals if (claim := self._claim_if_new(line, each, taken))]
            if new:
                self._backends.submit(line.name, [arrival.frame for arrival, _ in new], only_copy=True)
            for arrival, claim in new:
                arrival.outcome.set_result((claim, None))
        except Exception as error:
            for arrival in arrivals:
                if not arrival.outcome.done():
                    arrival.outcome.set_exception(error)

    def _claim_if_new(self, line: Line, arrival: _Arrival, taken: Mapping[str, str]) -> _Claim | None:
        """A repeat, or a key that stands for something else, gets its outcome here."""
        frame, index = arrival.frame, self._backends.index
        frame.sha256 = hashlib.sha256(frame.image).hexdigest()
        claim = _Claim(frame.frame_id, frame.part_id, frame.sha256, frame.camera if line.parts else "")
        try:
            if frame.frame_id not in taken:
                self._remember(claim)
                return claim
            for part_id, part in index.checkpoint(line.name).state.open_parts.items():
                _check_views(claim, part_id, part.views)
            if recorded := next(iter(index.find([taken[frame.frame_id]])), None):
                self._check_recorded(claim, recorded)
            arrival.outcome.set_result((claim, recorded))
        except RefusedError as refusal:
            arrival.outcome.set_exception(refusal)
        return None

    def _remember(self, claim: _Claim) -> None:
        with self._claiming:
            if self._claims.setdefault(claim.frame_id, claim) != claim:
                raise _reused()
            if len(self._claims) > _KEYS_REMEMBERED:
                self._claims.popitem(last=False)

    def _check_recorded(self, claim: _Claim, result: Result) -> None:
        views = list(result.views) or [View(frame_id=result.result_id, camera=result.camera, image=result.image)]
        if all(view.frame_id != claim.frame_id for view in views):
            views = [note.late_view for note in self._backends.notes.on_parts([result.result_id])]
        _check_views(claim, result.part_id, views)


def _emptied(waiting: deque[_Arrival]) -> list[_Arrival]:
    """Another thread may be doing the same."""
    taken = []
    with suppress(IndexError):
        for _ in range(len(waiting)):
            taken.append(waiting.popleft())
    return taken


def _check_views(claim: _Claim, part_id: str, views: Iterable[View]) -> None:
    for view in views:
        seen = _Claim(view.frame_id, part_id, view.image.sha256, view.camera if claim.camera else "")
        if seen.frame_id == claim.frame_id and seen != claim:
            raise _reused()


def _reused() -> RefusedError:
    return RefusedError("idempotency_key", "was used for another image or part", Code.ALREADY_EXISTS)


def _frame(line: Line, request: InspectRequest) -> Frame:
    camera, now_ns = checks.check_inspection(line, request), time.time_ns()
    frame = Frame(
        frame_id=request_identity(request.line, request.idempotency_key),
        line=request.line,
        camera=camera.name if camera else "",
        bit_depth=(camera.bit_depth if camera else None) or 0,
        source=request.idempotency_key,
        part_id=request.part_id or request.idempotency_key,
        lot=request.lot,
        image=request.image,
    )
    frame.captured_at.FromNanoseconds(now_ns)
    if request.HasField("captured_at") and request.captured_at.ToNanoseconds() < now_ns:
        frame.arrived_at.CopyFrom(frame.captured_at)  # changeovers are timed by our clock
        frame.captured_at.CopyFrom(request.captured_at)
    return frame
