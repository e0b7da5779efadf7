"""Hands a batch to the line's way of telling parts apart."""

from collections.abc import Iterator

from google.protobuf.timestamp_pb2 import Timestamp

from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.seams import drop_repeats
from flawline.specification import Specification
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import View
from flawline.v1.stages_pb2 import Findings, TrackerState, TrackRequest, TrackResponse
from flawline_services import messages
from flawline_services.plant import Line, Plant
from flawline_services.shelf import Shelf
from flawline_services.tracking.belts import Belts, silent
from flawline_services.tracking.joining import Joiner, overdue
from flawline_services.tracking.views import result_of, view_of


class Track:
    def __init__(self, plant: Plant, shelf: Shelf) -> None:
        self._lines, self._shelf = {line.name: line for line in plant.lines}, shelf

    def __call__(self, request: TrackRequest) -> TrackResponse:
        line, setup = self._lines[request.line], request.findings.setup
        specification, response = self._shelf.specification(setup), TrackResponse(state=request.state)
        joiner = Joiner(line, self._shelf.specification, request.now, response)
        belts = Belts(line, self._shelf.specification, request.now, response)
        joiner.close_overdue()
        for frame, findings in zip(request.frames, request.findings.frames, strict=True):
            if frame.HasField("belt"):
                belts.add(frame, findings, setup)
                continue
            found = messages.unpack_findings(findings)
            if frame.camera in response.state.last_frames or frame.HasField("seam"):
                found = _new_since_last_frame(found, frame, specification, response.state)
            view = view_of(frame, findings, specification.judge(found, frame.camera))
            if line.parts and not line.parts.layout:
                joiner.add(frame.part_id, frame.lot, view, setup)
            else:
                response.results.append(result_of(frame.frame_id, frame.part_id, frame.lot, [view], setup))
        joiner.give_up(request.caught_up)
        belts.save(request.caught_up)
        return response


def has_overdue(line: Line, state: TrackerState, now: Timestamp) -> bool:
    """Whether a batch without frames would close some part or belt."""
    return bool(overdue(line, state, now) or silent(line, state, now))


def open_views(state: TrackerState) -> Iterator[View]:
    """Those of the parts that have no verdict yet."""
    for part in state.open_parts.values():
        yield from part.views
    for belt in state.belts.values():
        for followed in belt.parts:
            yield from followed.views


def _new_since_last_frame(
    found: Detections | ImageError, frame: Frame, specification: Specification, state: TrackerState
) -> Detections | ImageError:
    earlier = messages.unpack_findings(state.last_frames.pop(frame.camera, Findings()))
    if isinstance(found, ImageError) or isinstance(earlier, ImageError) or not frame.HasField("seam"):
        return found
    state.last_frames[frame.camera].CopyFrom(messages.pack_findings(found.moved(0, -frame.seam.height)))
    shared_rows, thresholds = frame.seam.shared_rows, list(specification.thresholds.values())
    return drop_repeats(found, earlier.moved(0, shared_rows), shared_rows, thresholds)
