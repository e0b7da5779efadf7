"""Preprocess, detector and tracker. Each takes a batch, knows nothing of the platform, and fails frame by frame."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import scipy.sparse.csgraph  # noqa: F401  # or the first long defect would wait half a second for it

from flawline.baseline import appearance
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.model import Model
from flawline.preprocessing import Preprocessing
from flawline.threads import map_ordered
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline.v1.stages_pb2 import FindingsBatch, PreparedBatch, PreparedFrame, Setup, TrackRequest, TrackResponse
from flawline_services import messages
from flawline_services.evidence import image_of
from flawline_services.plant import Plant
from flawline_services.retrying import describe
from flawline_services.shelf import Shelf
from flawline_services.store import Store
from flawline_services.tracking import Track

log = logging.getLogger(__name__)


class Preprocess:
    def __init__(self, shelf: Shelf, store: Store) -> None:
        self._shelf, self._store = shelf, store

    def __call__(self, setup: Setup, batch: FrameBatch) -> PreparedBatch:
        prepared = PreparedBatch(setup=setup)
        for model, frames in ((setup.model, prepared.frames), (setup.anomaly_model, prepared.anomaly_frames)):
            if model:
                preprocessing = self._shelf.card(setup.product, model).preprocessing
                frames.extend(map_ordered(partial(self._prepare, preprocessing), batch.frames))
        return prepared

    def _prepare(self, preprocessing: Preprocessing, frame: Frame) -> PreparedFrame:
        if frame.fault:
            return PreparedFrame(fault=frame.fault)
        try:
            image = image_of(frame, self._store)  # a store that is away fails the batch, which is tried again
        except KeyError:
            return PreparedFrame(fault="the frame is missing from the store")
        try:
            prepared = preprocessing.prepare(image, frame.bit_depth or None)
            packed = messages.pack_prepared(prepared)
            packed.brightness, packed.sharpness = appearance(prepared.image)
        except Exception as error:
            return PreparedFrame(fault=_reason(error))
        return packed


class Detect:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def __call__(self, batch: PreparedBatch) -> FindingsBatch:
        setup = batch.setup
        model = self._shelf.model(setup.product, setup.model)
        findings = _detect(model, batch.frames)
        if setup.anomaly_model:
            anomalies = _detect(self._shelf.model(setup.product, setup.anomaly_model), batch.anomaly_frames)
            findings = list(map(partial(_together, len(model.classes)), findings, anomalies))
        packed = FindingsBatch(setup=setup, frames=map(messages.pack_findings, findings))
        for found, frame in zip(packed.frames, batch.frames, strict=True):
            found.frame_width, found.frame_height = frame.frame_width, frame.frame_height
            found.brightness, found.sharpness = frame.brightness, frame.sharpness
        return packed


@dataclass(frozen=True)
class Stages:
    """The way through the stages, called directly or through Ray Serve."""

    preprocess: Callable[[Setup, FrameBatch], PreparedBatch]
    detect: Callable[[PreparedBatch], FindingsBatch]
    track: Callable[[TrackRequest], TrackResponse]

    @classmethod
    def in_process(cls, plant: Plant, store: Store) -> Self:
        shelf = Shelf(store, size=2 * len(plant.products) + 2)
        return cls(Preprocess(shelf, store), Detect(shelf), Track(plant, shelf))

    def __call__(self, setup: Setup, frames: Sequence[Frame], request: TrackRequest) -> TrackResponse:
        """Fills in the request's frames, findings and time. Without frames, it loads and checks the setup's models."""
        batch, began = FrameBatch(frames=frames), time.perf_counter()
        prepared = self.preprocess(setup, batch)
        prepared_at = time.perf_counter()
        request.findings.CopyFrom(self.detect(prepared))
        detected_at = time.perf_counter()
        for frame in batch.frames:
            frame.ClearField("content")
        request.frames.extend(batch.frames)
        request.now.GetCurrentTime()
        response = self.track(request)
        stage_ms = {
            "preprocess": 1000 * (prepared_at - began),
            "detector": 1000 * (detected_at - prepared_at),
            "tracker": 1000 * (time.perf_counter() - detected_at),
        }
        for result in response.results:
            result.stage_ms.update(stage_ms)
        return response


def _detect(model: Model, frames: Sequence[PreparedFrame]) -> list[Detections | ImageError]:
    try:
        return list(model.detector.detect_many(map(messages.unpack_prepared, frames)))
    except Exception as error:
        if len(frames) == 1:
            return [ImageError(_reason(error))]
        return [found for frame in frames for found in _detect(model, [frame])]  # so that only the culprit fails


def _together(classes: int, named: Detections | ImageError, odd: Detections | ImageError) -> Detections | ImageError:
    if isinstance(named, ImageError):
        return named
    if isinstance(odd, ImageError):
        return odd
    return Detections.concatenate([named, replace(odd, class_ids=odd.class_ids + classes)]).strongest_first()


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    log.error("A frame could not be inspected: %s", describe(error))
    log.debug("In full:", exc_info=error)
    return f"internal error ({describe(error)})"
