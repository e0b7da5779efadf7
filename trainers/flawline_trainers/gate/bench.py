"""Putting a model through the test split and the pinned parts, with the line's own stages and specification."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flawline.detections import Detections
from flawline.errors import FlawlineError, ImageError
from flawline.specification import Specification
from flawline.v1.frames_pb2 import Frame, FrameBatch
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import VERDICT_NG, Result, View
from flawline.v1.stages_pb2 import Findings, Setup
from flawline.verdicts import Threshold
from flawline_services import messages
from flawline_services.backends import Records
from flawline_services.complaints import pinned
from flawline_services.labels import Label, Labels
from flawline_services.plant import Line, Plant
from flawline_services.replaying import Replayer
from flawline_services.shelf import Shelf
from flawline_services.stages import Detect, Preprocess
from flawline_services.tracking.views import judge_together, result_of, view_of, worst_first
from flawline_trainers.lessons import Lesson

_RECENT = 1000  # results of a line, for how long its parts take today


@dataclass(frozen=True)
class Part:
    labels: dict[str, Label]  # by the image's hash, which is also its view's frame id
    bad: bool  # by the specification, which may allow some defects
    classes: set[str]


@dataclass(frozen=True)
class Deadline:
    line: str
    limit_ms: float
    today_ms: float | None  # 99% of the line's recent parts took no longer


@dataclass(frozen=True)
class Showing:
    """How one model did."""

    model: str
    classes: list[str]
    results: list[Result]  # for each part
    findings: list[Detections]  # for each test image, with the bench's class ids
    frame_ms: float  # for the largest frames


class Bench:
    def __init__(self, plant: Plant, records: Records, live: Setup, lesson: Lesson) -> None:
        self._plant, self._records, self._live, self.lesson = plant, records, live, lesson
        self.product, self.labels, self.shelf = live.product, Labels(records.store, live.product), Shelf(records.store)
        self.card, deployed = self.shelf.card(live.product, live.model), self.shelf.specification(live)
        untaught = set().union(*(label.classes for label in lesson.test)) - set(lesson.classes)
        self.classes = lesson.classes + sorted(untaught)
        self.truths = [label.sample().truth(self.classes, deployed.rotated) for label in lesson.test]

        by_part = defaultdict[str, dict[str, Label]](dict)
        for label in lesson.test:
            by_part[label.result_id or label.part_id or label.sha256][label.sha256] = label
        sure = replace(deployed, thresholds=dict.fromkeys(self.classes, Threshold(1, 1)))
        views = {
            label.sha256: view_of(_frame(label), Findings(), sure.judge(truth, label.camera))
            for label, truth in zip(lesson.test, self.truths, strict=True)
        }
        self.parts = []
        for labels in by_part.values():
            result = _result([views[image] for image in labels], sure, live)
            self.parts.append(Part(labels, result.verdict == VERDICT_NG, {each.label for each in result.defects}))

    def run(self, model: str) -> Showing:
        """The model must be in the store."""
        setup, classes = self._setup(model), self.shelf.model(self.product, model).classes
        preprocess, detect = Preprocess(self.shelf, self._records.store), Detect(self.shelf)
        specification, class_ids = self.shelf.specification(setup), np.array([*map(self.classes.index, classes)])
        detect(preprocess(setup, FrameBatch()))  # loads the anomaly model
        views, findings, seconds = {}, [], []
        for label in self.lesson.test:
            frame = _frame(label, self.labels.image(label))
            began, began_working = time.perf_counter(), time.process_time()
            (packed,) = detect(preprocess(setup, FrameBatch(frames=[frame]))).frames
            # Waiting for a core, as a job of low priority does, is no part of a model's time.
            seconds.append(min(time.perf_counter() - began, time.process_time() - began_working))
            found = messages.unpack_findings(packed)
            views[label.sha256] = view_of(frame, packed, specification.judge(found, label.camera))
            named = Detections.empty() if isinstance(found, ImageError) else found[found.class_ids < len(classes)]
            findings.append(replace(named, class_ids=class_ids[named.class_ids]))
        results = [_result([views[image] for image in part.labels], specification, setup) for part in self.parts]
        pixels = np.prod([label.size for label in self.lesson.test], axis=1)
        frame_ms = 1000 * statistics.median(np.array(seconds)[pixels >= 0.9 * pixels.max()].tolist())
        return Showing(model, classes, results, findings, frame_ms)

    def pinned(self, *models: str) -> list[tuple[Result, list[Result | FlawlineError]]]:
        """Each part that must be caught, and what each model makes of it."""
        parts, replayer = pinned(self._records, self.product), Replayer(self._plant, self._records)
        replays = [replayer.judge_many(parts, self._setup(model), alone=True) for model in models]
        return [(part, replayed) for part, *replayed in zip(parts, *replays, strict=True)]

    def deadlines(self) -> list[Deadline]:
        """Of the product's own lines, and of those that have been changed over to it."""
        return list(filter(None, map(self._deadline, self._plant.lines)))

    def _deadline(self, line: Line) -> Deadline | None:
        if not line.deadline_ms:
            return None
        recent = self._records.index.latest(ResultFilter(line=line.name, product=self.product), _RECENT)
        taken = [each.decided_at.ToMilliseconds() - each.captured_at.ToMilliseconds() for each in recent]
        if not recent and line.product != self.product:
            return None
        return Deadline(line.name, line.deadline_ms, float(np.percentile(taken, 99)) if taken else None)

    def _setup(self, model: str) -> Setup:
        live = self._live
        return Setup(
            product=live.product, model=model, anomaly_model=live.anomaly_model, specification=live.specification
        )


def _frame(label: Label, image: bytes = b"") -> Frame:
    return Frame(frame_id=label.sha256, camera=label.camera, bit_depth=label.bit_depth or 0, image=image)


def _result(views: Sequence[View], specification: Specification, setup: Setup) -> Result:
    """Different cameras' defects add up. One camera's views show the same ones, so its worst counts."""
    worst = {view.camera: view for view in reversed(worst_first(views))}
    result = result_of("", "", "", worst_first(list(worst.values())), setup)
    if len(worst) > 1:
        judge_together(result, specification)
    return result
