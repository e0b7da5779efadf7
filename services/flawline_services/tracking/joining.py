"""Parts that several cameras see, joined by part id."""

from collections.abc import Callable

from google.protobuf.timestamp_pb2 import Timestamp

from flawline.specification import Specification
from flawline.v1.results_pb2 import View
from flawline.v1.stages_pb2 import OpenPart, Setup, TrackerState, TrackResponse
from flawline_services.names import identity
from flawline_services.plant import Line
from flawline_services.tracking.views import judge_together, result_of, worst_first

MAX_OPEN_PARTS = 5000
LATE_FOR_S = 60.0  # a missing view that is captured later than this after the verdict shows the part's next attempt

_REMEMBERED_S = 3600.0  # a late view may have been queued for long


class Joiner:
    """Works on a response's state, and adds the parts that it finishes."""

    def __init__(
        self, line: Line, specification: Callable[[Setup], Specification], now: Timestamp, response: TrackResponse
    ) -> None:
        self._line, self._specification, self._now, self._response = line, specification, now, response
        self._open, self._incomplete = response.state.open_parts, response.state.incomplete_parts

    def add(self, part_id: str, lot: str, view: View, setup: Setup) -> None:
        if self._is_late(part_id, view):
            self._note_late(part_id, view, setup)
            return
        if part_id in self._open and any(seen.camera == view.camera for seen in self._open[part_id].views):
            self._close(part_id)  # the serial has come round again
        if part_id not in self._open:
            self._open[part_id].CopyFrom(OpenPart(setup=setup, opened_at=self._now))
        part = self._open[part_id]
        part.views.append(view)
        part.lot = part.lot or lot
        self._response.joined[view.frame_id] = part.views[0].frame_id
        if not self._missing(part):
            self._close(part_id)

    def close_overdue(self) -> None:
        """Before a batch: a view that comes after the deadline is late. What was seen in time stands."""
        if self._line.deadline_ms:
            for part_id in overdue(self._line, self._response.state, self._now):
                self._close(part_id, at_deadline=True)

    def give_up(self, caught_up: bool) -> None:
        """After a batch, on the views that have not come."""
        if caught_up or self._line.deadline_ms:
            for part_id in overdue(self._line, self._response.state, self._now):
                self._close(part_id)
        if len(self._open) > MAX_OPEN_PARTS:
            for part_id in _oldest_first(self._response.state)[:-MAX_OPEN_PARTS]:
                self._close(part_id)
        by_age = sorted((_seconds(part.closed_at), part_id) for part_id, part in self._incomplete.items())
        for place, (closed_at, part_id) in enumerate(by_age):
            if closed_at < _seconds(self._now) - _REMEMBERED_S or place < len(by_age) - MAX_OPEN_PARTS:
                del self._incomplete[part_id]

    def _missing(self, part: OpenPart) -> list[str]:
        seen = {view.camera for view in part.views}
        return [camera.name for camera in self._line.cameras if camera.name not in seen]

    def _close(self, part_id: str, at_deadline: bool = False) -> None:
        part = self._open.pop(part_id)
        result = result_of(part.views[0].frame_id, part_id, part.lot, worst_first(part.views), part.setup)
        judge_together(result, self._specification(part.setup), missing := self._missing(part))
        result.late = at_deadline
        self._response.results.append(result)
        if missing:
            incomplete = self._incomplete[part_id]
            incomplete.result_id, incomplete.missing_cameras[:] = result.result_id, missing
            incomplete.closed_at.CopyFrom(self._now)

    def _is_late(self, part_id: str, view: View) -> bool:
        """Whether it belongs to an attempt that has its verdict. In doubt it does, which can never lead to OK."""
        if part_id not in self._incomplete or view.camera not in self._incomplete[part_id].missing_cameras:
            return False
        if part_id in self._open:
            return _seconds(view.captured_at) < _seconds(self._open[part_id].views[0].captured_at)
        return _seconds(view.captured_at) < _seconds(self._incomplete[part_id].closed_at) + LATE_FOR_S

    def _note_late(self, part_id: str, view: View, setup: Setup) -> None:
        part = self._incomplete[part_id]
        self._response.joined[view.frame_id] = part.result_id
        self._response.notes.add(
            note_id=identity("late", view.frame_id),
            at=self._now,
            line=self._line.name,
            product=setup.product,
            result_id=part.result_id,
            late_view=view,
        )
        part.missing_cameras.remove(view.camera)
        if not part.missing_cameras:
            del self._incomplete[part_id]


def overdue(line: Line, state: TrackerState, now: Timestamp) -> list[str]:
    """The ids of the open parts whose time is up, oldest first."""

    def due(part: OpenPart) -> float:
        if line.deadline_ms:
            return min(_seconds(view.captured_at) for view in part.views) + line.deadline_ms / 1000
        return _seconds(part.opened_at) + (line.parts.wait_s if line.parts else 0)

    return [part_id for part_id in _oldest_first(state) if due(state.open_parts[part_id]) < _seconds(now)]


def _oldest_first(state: TrackerState) -> list[str]:
    return sorted(state.open_parts, key=lambda part_id: (_seconds(state.open_parts[part_id].opened_at), part_id))


def _seconds(moment: Timestamp) -> float:
    return moment.seconds + moment.nanos / 1e9
