"""Judging recorded parts again from their evidence, by any setup, with the line's own stages."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from flawline.detections import Detections
from flawline.errors import FlawlineError, ImageError
from flawline.seams import drop_repeats
from flawline.specification import Specification
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_REVIEW, Result, View
from flawline.v1.stages_pb2 import Findings, Setup
from flawline_services import messages
from flawline_services.backends import Records
from flawline_services.evidence import read_evidence
from flawline_services.index.tables import results as results_table
from flawline_services.plant import Camera, Plant
from flawline_services.shelf import Shelf, setup_of
from flawline_services.stages import Detect, Preprocess
from flawline_services.tracking.rejudging import judge_belt_part
from flawline_services.tracking.views import judge_together, result_of, view_of, worst_first

_BATCH_PIXELS = 8_000_000
_BATCH_PARTS = 32
_UNKNOWN_PIXELS = 2_000_000  # results of version 1 do not give a frame's size
_FOUND = ("reason", "score", "defects", "faint", "annotated")
_LOOK_BACK = 1000  # results of a line, for a line-scan camera's frame before


class Judge(ABC):
    @abstractmethod
    def judge_many(self, results: Sequence[Result], setup: Setup) -> list[Result | FlawlineError]:
        """An error stands in for a part whose pictures cannot be read."""

    def judge(self, result: Result, setup: Setup) -> Result:
        (replayed,) = self.judge_many([result], setup)
        if isinstance(replayed, FlawlineError):
            raise replayed
        return replayed


def is_caught(result: Result) -> bool:
    return result.verdict in (VERDICT_NG, VERDICT_REVIEW)


def is_reproduced(result: Result, replayed: Result) -> bool:
    """Of a late part, whose verdict came from the clock, only what was found."""
    then, now = ([each.score, *((it.label, it.score, it.box) for it in each.defects)] for each in (result, replayed))
    return then == now and (result.late or result.verdict == replayed.verdict)


@dataclass(frozen=True)
class _Part:
    result: Result
    frames: dict[str, Frame]  # by id, for the views that the model saw


class Replayer(Judge):
    """A replay knows no deadline. A view that the line could not inspect, or never got, stays that way."""

    def __init__(self, plant: Plant, records: Records) -> None:
        self._store, self._index, self._shelf = records.store, records.index, Shelf(records.store)
        self._preprocess, self._detect = Preprocess(self._shelf, records.store), Detect(self._shelf)
        self._cameras = {(line.name, camera.name): camera for line in plant.lines for camera in line.cameras}

    def judge_many(self, results: Sequence[Result], setup: Setup, alone: bool = False) -> list[Result | FlawlineError]:
        """With `alone`, a line-scan frame keeps the defects that the line would leave to the frame before it."""
        replayed: list[Result | FlawlineError] = []
        for batch in _batches(results):
            parts = list(map(self._read, batch))
            frames = {name: each for part in parts if isinstance(part, _Part) for name, each in part.frames.items()}
            findings = dict(zip(frames, self._find(setup, list(frames.values())), strict=True))
            for part in parts:
                replayed.append(self._judge(part, findings, setup, alone) if isinstance(part, _Part) else part)
        return replayed

    def _read(self, result: Result) -> _Part | FlawlineError:
        frames = {}
        for view in _seen_views(result):
            frame = frames[view.frame_id] = Frame(frame_id=view.frame_id, camera=view.camera, bit_depth=view.bit_depth)
            frame.captured_at.CopyFrom(view.captured_at)
            if camera := self._camera_of_version_1(result):
                frame.bit_depth = camera.bit_depth or 0
            try:
                frame.image = read_evidence(view.image, self._store)
            except FlawlineError as error:
                return error
        return _Part(result, frames)

    def _find(self, setup: Setup, frames: list[Frame]) -> Sequence[Findings]:
        return self._detect(self._preprocess(setup, FrameBatch(frames=frames))).frames

    def _judge(self, part: _Part, findings: dict[str, Findings], setup: Setup, alone: bool) -> Result:
        result, specification = part.result, self._shelf.specification(setup)
        if _is_of_a_belt(result):
            return _judge_on_belt(result, findings, setup, specification)
        views = list(result.views)
        for place, view in enumerate(views):
            if frame := part.frames.get(view.frame_id):
                found = messages.unpack_findings(findings[view.frame_id])
                if not alone and isinstance(found, Detections):
                    found = self._new_since_last_frame(found, result, findings, setup, specification)
                judged = view_of(frame, findings[view.frame_id], specification.judge(found, view.camera))
                views[place] = _rejudged(view, judged)
        replayed = result_of(result.result_id, result.part_id, result.lot, worst_first(views), setup)
        if len(views) > 1 or result.missing_cameras:
            judge_together(replayed, specification, result.missing_cameras)
        replayed.line, replayed.position, replayed.attempt = result.line, result.position, result.attempt
        replayed.decided_at.CopyFrom(result.decided_at)
        return replayed

    def _new_since_last_frame(
        self, found: Detections, result: Result, known: dict[str, Findings], setup: Setup, specification: Specification
    ) -> Detections:
        """Where the frame before is gone or unreadable, everything counts."""
        camera = self._camera_of_version_1(result)
        shared_rows = camera.line_scan.overlap if camera and camera.line_scan else result.views[0].shared_rows
        if not (shared_rows and len(found) and (before := self._frame_before(result))):
            return found
        its_setup = setup_of(before) if setup == setup_of(result) else setup  # they differ just after a promotion
        findings = known.get(before.result_id) if its_setup == setup else None
        if findings is None:
            if not isinstance(part := self._read(before), _Part) or not part.frames:
                return found
            (findings,) = self._find(its_setup, list(part.frames.values()))
        if isinstance(earlier := messages.unpack_findings(findings), ImageError):
            return found
        shared_rows = min(shared_rows, findings.frame_height)
        earlier = earlier.moved(0, shared_rows - findings.frame_height)
        return drop_repeats(found, earlier, shared_rows, list(specification.thresholds.values()))

    def _frame_before(self, result: Result) -> Result | None:
        row = results_table.c
        earlier = select(row.message).where(row.line == result.line, row.position < result.position)
        with self._index.engine.connect() as connection:
            newest_first = connection.scalars(earlier.order_by(row.position.desc()).limit(_LOOK_BACK))
            return next((each for each in map(Result.FromString, newest_first) if each.camera == result.camera), None)

    def _camera_of_version_1(self, result: Result) -> Camera | None:
        """Such a result names no specification, and leaves the bit depth and the overlap to the plant file."""
        return None if result.specification else self._cameras.get((result.line, result.camera))


def _is_of_a_belt(result: Result) -> bool:
    """Any other part has the id of one of its frames."""
    return all(view.frame_id != result.result_id for view in result.views)


def _seen_views(result: Result) -> list[View]:
    if _is_of_a_belt(result):  # without a region, it is the record of a gap
        return [view for view in result.views if view.HasField("region")]
    return [view for view in result.views if view.verdict != VERDICT_NOT_INSPECTED or view.width]


def _judge_on_belt(result: Result, findings: dict[str, Findings], setup: Setup, specification: Specification) -> Result:
    replayed = Result.FromString(result.SerializeToString())
    if found := [messages.unpack_findings(findings[view.frame_id]) for view in _seen_views(result)]:
        judge_belt_part(replayed, found, specification)
    replayed.model, replayed.anomaly_model = setup.model, setup.anomaly_model
    replayed.specification, replayed.late = setup.specification, False
    for judged in (replayed, *replayed.views):
        judged.ClearField("annotated")
    return replayed


def _rejudged(recorded: View, judged: View) -> View:
    """What was found comes from `judged`, and where the picture came from and lies from `recorded`."""
    old = {field.name: value for field, value in recorded.ListFields() if field.name not in _FOUND}
    return View(**old | {field.name: value for field, value in judged.ListFields()})


def _batches(results: Sequence[Result]) -> Iterator[list[Result]]:
    batch: list[Result] = []
    pixels = 0
    for result in results:
        batch.append(result)
        pixels += sum(view.width * view.height or _UNKNOWN_PIXELS for view in result.views)
        if pixels >= _BATCH_PIXELS or len(batch) == _BATCH_PARTS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch
