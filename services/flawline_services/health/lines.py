"""All that is watched in one line's results."""

from collections.abc import Callable, Iterable
from functools import partial

from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, Result, View
from flawline_services.health.cameras import CameraWatch
from flawline_services.health.expectations import Expectations, FirstFrames
from flawline_services.health.rejects import RejectWatch
from flawline_services.plant.health import Health
from flawline_services.store import Store

NAMES = ("rejects", "reject-rate", "no-rejects", "brightness", "focus", "lens", "score-drift")

Subject = tuple[str, str]  # an alarm's name, and its camera if it has one


class LineWatch:
    """Starts afresh with each product and model."""

    def __init__(
        self, limits: Health, expect: Callable[[Result], Expectations], store: Store, raised: Iterable[Subject] = ()
    ) -> None:
        self._limits, self._expect, self._store = limits, expect, store
        self._raised = set(raised)
        self._judge: tuple[str, ...] = ()
        self._cameras: dict[str, CameraWatch] = {}
        self._in_time_ns = 0  # the capture of the latest part that was not late
        self._expected = Expectations({})
        self._rejects = RejectWatch(limits, self._expected)

    def add(self, result: Result) -> dict[Subject, str]:
        """The alarms that this result raises, and with an empty message those that it clears."""
        if result.late and result.captured_at.ToNanoseconds() < self._in_time_ns:
            return {}  # from the backlog of an outage, which says nothing of the line as it is now
        if not result.late:
            self._in_time_ns = result.captured_at.ToNanoseconds()
        findings: dict[Subject, str] = {}
        if (judge := (result.line, result.product, result.model, result.anomaly_model)) != self._judge:
            findings = dict.fromkeys(self._raised if self._judge else (), "")
            self._judge, self._expected, self._cameras = judge, self._expect(result), {}
            self._rejects = RejectWatch(self._limits, self._expected)
        found = [(camera, self._camera(camera).add(views)) for camera, views in _inspected_views(result).items()]
        for camera, messages in [("", self._rejects.add(result)), *found]:
            findings |= {(name, camera): message for name, message in messages.items() if message is not None}
        changes = {each: message for each, message in findings.items() if bool(message) != (each in self._raised)}
        self._raised.symmetric_difference_update(changes)
        return changes

    def _camera(self, name: str) -> CameraWatch:
        if name not in self._cameras:
            first_frames = partial(FirstFrames, self._store, *self._judge, name)
            self._cameras[name] = CameraWatch(self._limits, self._expected, first_frames)
        return self._cameras[name]


def _inspected_views(result: Result) -> dict[str, list[View]]:
    by_camera: dict[str, list[View]] = {}
    for view in result.views:
        if view.width and view.verdict != VERDICT_NOT_INSPECTED:  # results of format version 1 have no size
            by_camera.setdefault(view.camera, []).append(view)
    return by_camera
