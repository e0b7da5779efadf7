"""Preprocess, detector and tracker. Each takes a batch, knows nothing of the platform, and fails frame by frame."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.model import Model
from flawline.modelfile import Card, ModelFile
from flawline.seams import drop_repeats
from flawline.threads import map_ordered
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline.v1.stages_pb2 import (
    Findings,
    FindingsBatch,
    PreparedBatch,
    PreparedFrame,
    TrackerState,
    TrackRequest,
    TrackResponse,
)
from flawline.verdicts import judge
from flawline_services import messages
from flawline_services.evidence import image_of
from flawline_services.retrying import describe
from flawline_services.store import Store

log = logging.getLogger(__name__)

Cards = Mapping[str, Card]  # by the model's hash


class Preprocess:
    def __init__(self, cards: Cards, store: Store) -> None:
        self._cards, self._store = cards, store

    def __call__(self, model: str, batch: FrameBatch) -> PreparedBatch:
        return PreparedBatch(model=model, frames=map_ordered(partial(self._prepare, self._cards[model]), batch.frames))

    def _prepare(self, card: Card, frame: Frame) -> PreparedFrame:
        if frame.fault:
            return PreparedFrame(fault=frame.fault)
        try:
            image = image_of(frame, self._store)  # a store that is away fails the batch, which is tried again
        except KeyError:
            return PreparedFrame(fault="the frame is missing from the store")
        try:
            return messages.pack_prepared(card.preprocessing.prepare(image, frame.bit_depth or None))
        except Exception as error:
            return PreparedFrame(fault=_reason(error))


class Detect:
    def __init__(self, file: ModelFile) -> None:
        self._model = Model(file)

    def __call__(self, batch: PreparedBatch) -> FindingsBatch:
        if batch.model != self._model.hash:
            raise ValueError(f"frames prepared for {batch.model} reached the detector of {self._model.hash}")
        return FindingsBatch(model=self._model.hash, frames=self._detect(batch.frames))

    def _detect(self, frames: Sequence[PreparedFrame]) -> list[Findings]:
        try:
            findings = self._model.detector.detect_many(map(messages.unpack_prepared, frames))
            return [messages.pack_findings(found) for found in findings]
        except Exception as error:
            if len(frames) == 1:
                return [Findings(fault=_reason(error))]
            return [found for frame in frames for found in self._detect([frame])]  # so that only the culprit fails


class Track:
    """A function from (state, batch) to (state, finished parts). Each frame is one part."""

    def __init__(self, cards: Cards) -> None:
        self._cards = cards

    def __call__(self, request: TrackRequest) -> TrackResponse:
        card = self._cards[request.findings.model]
        response = TrackResponse(state=request.state)
        for frame, findings in zip(request.frames, request.findings.frames, strict=True):
            result = response.results.add(
                result_id=frame.frame_id,
                line=frame.line,
                camera=frame.camera,
                part_id=frame.part_id,
                source=frame.source,
                sequence=frame.sequence,
                captured_at=frame.captured_at,
                model=request.findings.model,
            )
            found = messages.unpack_findings(findings)
            if frame.camera in response.state.last_frames or frame.HasField("seam"):
                found = _new_since_last_frame(found, frame, card, response.state)
            messages.set_judgement(result, judge(found, card.thresholds))
        return response


@dataclass(frozen=True)
class Stages:
    """One product's way through the stages, called directly or through Ray Serve."""

    model: str
    card: Card
    preprocess: Callable[[str, FrameBatch], PreparedBatch]
    detect: Callable[[PreparedBatch], FindingsBatch]
    track: Callable[[TrackRequest], TrackResponse]

    @classmethod
    def in_process(cls, file: ModelFile, store: Store) -> Self:
        cards = {file.hash: file.card}
        return cls(file.hash, file.card, Preprocess(cards, store), Detect(file), Track(cards))

    def __call__(self, state: TrackerState, frames: list[Frame]) -> TrackResponse:
        batch = FrameBatch(frames=frames)
        findings = self.detect(self.preprocess(self.model, batch))
        for frame in batch.frames:
            frame.ClearField("content")
        return self.track(TrackRequest(state=state, frames=batch.frames, findings=findings))


def _new_since_last_frame(
    found: Detections | ImageError, frame: Frame, card: Card, state: TrackerState
) -> Detections | ImageError:
    earlier = messages.unpack_findings(state.last_frames.pop(frame.camera, Findings()))
    if isinstance(found, ImageError) or isinstance(earlier, ImageError) or not frame.HasField("seam"):
        return found
    state.last_frames[frame.camera].CopyFrom(messages.pack_findings(found.moved_down(-frame.seam.height)))
    shared_rows = frame.seam.shared_rows
    return drop_repeats(found, earlier.moved_down(shared_rows), shared_rows, list(card.thresholds.values()))


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    log.error("A frame could not be inspected.", exc_info=error)
    return f"internal error ({describe(error)})"
