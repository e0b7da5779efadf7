"""Follows a plant's results and pulses, and keeps its alarms up to date."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import Result
from flawline_services.alarms import Alarms, standing_alarms
from flawline_services.backends import Backends
from flawline_services.following import follow
from flawline_services.health.expectations import Expectations, expectations
from flawline_services.health.lines import NAMES, LineWatch, Subject
from flawline_services.liveness import Liveness
from flawline_services.plant import Line, Plant
from flawline_services.retrying import running_loop
from flawline_services.shelf import Shelf

log = logging.getLogger(__name__)

RECALLED = 5000  # of a line's latest results, from which a restart takes up the thread


@contextmanager
def running_health(plant: Plant, backends: Backends, until_idle: bool = False) -> Iterator[None]:
    """With `until_idle` every source comes to an end, so a camera's silence is no fault."""
    with running_loop("Watching the lines' health", lambda stop: _Watcher(plant, backends, until_idle).run(stop)):
        yield


class _Watcher:
    def __init__(self, plant: Plant, backends: Backends, until_idle: bool) -> None:
        self._plant, self._backends, self._index, self._until_idle = plant, backends, backends.index, until_idle
        self._shelf, self._alarms, self._liveness = Shelf(backends.store), Alarms(backends), Liveness(backends.index)
        self._lines: dict[str, LineWatch] = {}
        self._position = 0

    def run(self, stop: threading.Event) -> None:
        self._resume()
        for page in follow(self._index, self._position, stop):
            self._take(page)
            self._liveness.look()
            for line in self._plant.lines:
                self._check_pulses(line)
        self._take(self._index.page(ResultFilter(), self._position, RECALLED))  # the last parts of a run

    def _resume(self) -> None:
        """What came and went before now leaves no new record."""
        self._position, standing = self._index.last_position(), self._standing()
        for line in self._plant.lines:
            raised = [subject for subject in standing[line.name] if subject[0] in NAMES]
            watch = self._lines[line.name] = LineWatch(self._plant.health, self._expect, self._backends.store, raised)
            changes: dict[Subject, str] = {}
            for result in self._index.latest(ResultFilter(line=line.name), RECALLED):
                if result.position <= self._position:
                    changes |= watch.add(result)
            self._set(line.name, changes)

    def _standing(self) -> dict[str, list[Subject]]:
        """By line. Those of a line or camera that the plant file no longer has are cleared."""
        cameras = {line.name: {"", *(camera.name for camera in line.cameras)} for line in self._plant.lines}
        standing: dict[str, list[Subject]] = {line: [] for line in cameras}
        for note in standing_alarms(self._backends):
            subject = note.alarm.name, note.alarm.camera
            if note.alarm.camera in cameras.get(note.line, ()):
                standing[note.line].append(subject)
            elif note.alarm.name in (*NAMES, "camera", "worker"):
                self._set(note.line, {subject: ""})
        return standing

    def _take(self, results: list[Result]) -> None:
        for result in results:
            if watch := self._lines.get(result.line):
                self._set(result.line, watch.add(result))
            self._position = result.position

    def _set(self, line: str, changes: dict[Subject, str]) -> None:
        for (name, camera), message in changes.items():
            self._alarms.set(name, message, line=line, camera=camera)

    def _expect(self, result: Result) -> Expectations:
        card = partial(self._shelf.card, result.product)
        product = self._plant.products.get(result.product)
        own_thresholds = bool(product and not product.specification.classes)
        try:
            anomaly = card(result.anomaly_model) if result.anomaly_model else None
            return expectations(card(result.model), anomaly, own_thresholds)
        except (FlawlineError, KeyError) as error:
            log.warning("Line %s is compared with its first frames, as its model is unreadable: %s", result.line, error)
            return Expectations({})

    def _check_pulses(self, line: Line) -> None:
        limit_s = self._plant.health.silent_s
        silence = f"has given no sign of life for {limit_s:g} s"
        worker = self._liveness.of(line.name)
        if worker.silent_s > limit_s:
            message = f"The line's worker {silence}, so no part gets a verdict. See the inspection service's log."
            self._set(line.name, {("worker", ""): message})
            return  # its cameras are held up too
        if worker.heard:
            self._set(line.name, {("worker", ""): ""})
        for camera in line.cameras:
            sign, subject = self._liveness.of(line.name, camera.name), ("camera", camera.name)
            if not (camera.is_live or camera.watches_folder):
                self._set(line.name, {subject: ""})  # clients may send nothing, and a video ends
            elif sign.fault:
                cause = sign.fault.removeprefix("camera fault: ").rstrip(".")
                self._set(line.name, {subject: f"The camera is at fault: {cause}. Check its power, cable and source."})
            elif sign.silent_s > limit_s:
                if not (self._until_idle or self._backends.bus.backlog(line.name)):  # a full bus holds it back
                    self._set(line.name, {subject: f"The camera's reader {silence}. See the ingest service's log."})
            elif sign.heard:
                self._set(line.name, {subject: ""})
