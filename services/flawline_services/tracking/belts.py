"""Parts that are followed along a belt, with a tracker for each camera and lane."""

import logging
from collections.abc import Callable

from google.protobuf.timestamp_pb2 import Timestamp

from flawline.belts.layout import CountLine, Layout, Position
from flawline.belts.parts import Job, Outcome, Sight
from flawline.belts.tracking import Tracker
from flawline.detections import Detections
from flawline.specification import Specification
from flawline.v1.belts_pb2 import BeltPosition, BeltState
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Box, Point, Result, View
from flawline.v1.stages_pb2 import Findings, Setup, TrackerState, TrackResponse
from flawline_services import belt_messages, messages
from flawline_services.names import identity
from flawline_services.plant import Line
from flawline_services.tracking.views import result_of, view_of

log = logging.getLogger(__name__)

SILENCE_S = 10.0  # beyond a live camera's own timeout, after which its ingest must have died

_NO_LAYOUT = Layout("model", CountLine((0, 0), (1e6, 1e6)))  # closes the parts of a line that follows no belt any more


class _Lane:
    """Consecutive frames of one run of one camera."""

    def __init__(self, line: Line, state: BeltState, specification: Callable[[Setup], Specification]) -> None:
        belt, self._views = belt_messages.unpack_belt(state)
        self.state, self._line = state, line
        layout = (line.parts and line.parts.layout) or _NO_LAYOUT
        self.tracker = Tracker(layout, lambda job: specification(belt_messages.setup_for(job)), state.camera, belt)

    def see(self, frame: Frame, findings: Findings, setup: Setup) -> list[Result]:
        if frame.sequence <= self.tracker.belt.number:
            return []
        strays, job = self.tracker.belt.strays, belt_messages.job_of(setup, frame.lot)
        outcomes = self.tracker.see(belt_messages.unpack_position(frame), messages.unpack_findings(findings), job)
        self.state.last.CopyFrom(_bare(frame.belt))
        for sights in [part.sights for part in self.tracker.belt.parts] + [[*each.sights] for each in outcomes]:
            for sight in sights:
                if sight not in self._views:
                    self._views[sight] = _view(frame, findings, sight)
        if self.tracker.belt.strays.bit_length() > strays.bit_length():
            log.warning(
                "Camera %s of %s: %d defects so far lay on no part. Clean the belt, or see whether parts are missed.",
                *(frame.camera, self._line.name, self.tracker.belt.strays),
            )
        return [self._result(outcome, view_of(frame, findings, outcome.judgement)) for outcome in outcomes]

    def close(self, fault: str) -> list[Result]:
        return [self._result(outcome, View()) for outcome in self.tracker.close(fault)]

    def hand_over(self, to: BeltPosition) -> list[Result]:
        """The next lane has begun there, and judges the parts that had not crossed the line by then."""
        belt = self.tracker.belt
        end = Position(belt.number + 1, belt.captured_ns, (to.travel_x, to.travel_y), (to.width, to.height), ends=True)
        return [self._result(outcome, View()) for outcome in self.tracker.see(end, Detections.empty(), Job())]

    def packed(self) -> BeltState:
        packed, state = belt_messages.pack_belt(self.tracker.belt, self._views), self.state
        packed.MergeFrom(
            BeltState(camera=state.camera, lane=state.lane, first=state.first, last=state.last, heard_at=state.heard_at)
        )
        return packed

    def _result(self, outcome: Outcome, without_sights: View) -> Result:
        part_id = f"{self.state.camera}/{self.state.first.run}-{outcome.name}"
        views = [self._views[sight] for sight in outcome.sights] or [without_sights]
        setup = belt_messages.setup_for(outcome.job)
        result = result_of(identity(self._line.name, part_id), part_id, outcome.job.lot, views, setup)
        result.captured_at.FromNanoseconds(outcome.crossed_ns)
        belt_messages.pronounce(result, outcome.judgement, self.state.camera)
        return result


class Belts:
    """Works on a response's state, and adds the parts that it finishes."""

    def __init__(
        self, line: Line, specification: Callable[[Setup], Specification], now: Timestamp, response: TrackResponse
    ) -> None:
        self._line, self._now, self._response, self._specification = line, now, response, specification
        self._lanes = {key: _Lane(line, state, specification) for key, state in response.state.belts.items()}

    def add(self, frame: Frame, findings: Findings, setup: Setup) -> None:
        if not self._line.parts or not self._line.parts.layout:  # it was sent before the plant file changed
            return
        key, results = f"{frame.camera}/{frame.lane}", self._response.results
        lane = self._lanes[key] = self._lane_of(key, frame)
        lane.state.lane = frame.lane
        lane.state.heard_at.CopyFrom(self._now)
        if frame.belt.ends and not frame.fault and _silence_s(self._line, frame.camera) is not None:
            results.extend(lane.close("the camera stopped"))
        results.extend(lane.see(frame, findings, setup))
        followers = (other.state.first for other in self._lanes.values() if _follows(other.state.first, lane.state))
        if follower := next(followers, None):
            results.extend(lane.hand_over(follower))
        if follower or frame.belt.ends:
            del self._lanes[key]

    def save(self, caught_up: bool) -> None:
        """After a batch. A camera is silent only if none of its frames may be waiting."""
        packed = TrackerState(belts={key: lane.packed() for key, lane in self._lanes.items()})
        for key in silent(self._line, packed, self._now) if caught_up else ():
            self._response.results.extend(self._lanes[key].close("the camera fell silent"))
            del packed.belts[key]
        self._response.state.ClearField("belts")
        self._response.state.MergeFrom(packed)

    def _lane_of(self, key: str, frame: Frame) -> _Lane:
        if key in self._lanes and self._lanes[key].state.first.run == frame.belt.run:
            return self._lanes[key]
        if key in self._lanes:
            self._response.results.extend(self._lanes.pop(key).close("the camera started again"))
        for other, lane in self._lanes.items():
            if _follows(frame.belt, lane.state):  # the same frames under a new lane's number
                return self._lanes.pop(other)
        return _Lane(self._line, BeltState(camera=frame.camera, first=_bare(frame.belt)), self._specification)


def silent(line: Line, state: TrackerState, now: Timestamp) -> list[str]:
    """The keys of the belts that no more frames will come for."""
    return [
        key
        for key, belt in sorted(state.belts.items())
        if (limit := _silence_s(line, belt.camera)) is not None and now.seconds - belt.heard_at.seconds > limit
    ]


def _view(frame: Frame, findings: Findings, sight: Sight) -> View:
    view, (left, top, right, bottom) = view_of(frame, findings, sight.judgement), sight.region
    view.region.CopyFrom(Box(left=left, top=top, right=right, bottom=bottom))
    view.outline.extend(Point(x=x, y=y) for x, y in sight.outline.tolist())
    return view


def _silence_s(line: Line, camera: str) -> float | None:
    """None for a video file, which is read on after any pause."""
    source = next((each for each in line.cameras if each.name == camera), None)
    if not (source and source.source and line.parts and line.parts.layout):
        return 0
    return source.timeout_s + SILENCE_S if source.is_live else None


def _follows(position: BeltPosition, state: BeltState) -> bool:
    return (position.run, position.step) == (state.last.run, state.last.step + 1)


def _bare(position: BeltPosition) -> BeltPosition:
    bare = BeltPosition.FromString(position.SerializeToString())
    bare.ClearField("outlines")
    return bare
