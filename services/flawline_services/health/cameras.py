"""Checks on what one camera sees. Each gives a message, "" if all is well, or None if it cannot tell yet."""

import bisect
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from flawline.geometry import Floats, from_xyxy, iou
from flawline.v1.results_pb2 import VERDICT_OK, Defect, View
from flawline_services.health.expectations import Expectations, FirstFrames, Range
from flawline_services.plant.health import Health

APPEARANCE_FRAMES = 25
SCORED_FRAMES = 200

_SAME_PLACE_IOU = 0.5
_JITTER_PX = np.array([-2, -2, 2, 2])  # without it, two boxes around one tiny speck may barely overlap
_STRONGEST_DEFECTS = 20
_LARGEST_SPECK = 0.2  # of the frame: any two defects much larger than that overlap


class _Gauge:
    """The median of the latest values, and the range that it belongs in."""

    def __init__(self, size: int, usual: Range | FirstFrames) -> None:
        self._size, self._usual = size, usual
        self._latest, self._sorted = deque[float](), list[float]()

    def add(self, value: float) -> tuple[float, Range] | None:
        self._latest.append(value)
        bisect.insort(self._sorted, value)
        if len(self._latest) > self._size:
            del self._sorted[bisect.bisect_left(self._sorted, self._latest.popleft())]
        if isinstance(self._usual, FirstFrames):
            self._usual.add(value)
            self._usual = self._usual.range or self._usual
        if isinstance(self._usual, FirstFrames) or len(self._latest) < self._size:
            return None
        return self._sorted[self._size // 2], self._usual


class CameraWatch:
    def __init__(self, limits: Health, expected: Expectations, first_frames: Callable[[str], FirstFrames]) -> None:
        def gauge(name: str, size: int) -> _Gauge:
            return _Gauge(size, expected.ranges.get(name) or first_frames(name))

        self._limits = limits
        self._brightness = gauge("brightness", APPEARANCE_FRAMES)
        self._sharpness = gauge("sharpness", APPEARANCE_FRAMES)
        self._scores = gauge("good_scores", SCORED_FRAMES)
        self._boxes = deque[Floats | None](maxlen=2 * limits.same_place - 1)  # of the parts before this one
        self._calm_parts = 0

    def add(self, views: Sequence[View]) -> dict[str, str | None]:
        """One part's inspected views from this camera, the worst first."""
        view = views[0]
        return {
            "brightness": self._check_brightness(view),
            "focus": self._check_focus(view),
            "lens": self._check_lens(views),
            "score-drift": self._check_scores(view),
        }

    def _check_brightness(self, view: View) -> str | None:
        if not (reading := self._brightness.add(view.brightness)):
            return None
        level, usual = reading
        darker, brighter = 1 - level / max(usual.low, 1), level / max(usual.high, 1) - 1
        if (change := max(darker, brighter)) <= self._limits.brightness_change:
            return _in_doubt(change, self._limits.brightness_change)
        return (
            f"The picture is too {'dark' if darker > brighter else 'bright'}: its level is {level:.0f}, against "
            f"{usual.low:.0f} to {usual.high:.0f} in {usual.source}. "
            "Check the lamp, stray light, and the camera's aperture, exposure and gain."
        )

    def _check_focus(self, view: View) -> str | None:
        if not (reading := self._sharpness.add(view.sharpness)):
            return None
        sharpness, usual = reading
        if (loss := 1 - sharpness / usual.low if usual.low else 0) <= self._limits.sharpness_loss:
            return _in_doubt(loss, self._limits.sharpness_loss)
        return (
            f"The picture is blurred: it is {loss:.0%} less sharp than {usual.source}, so fine defects may pass. "
            "Clean the lens, and check its focus, its mounting and the exposure time."
        )

    def _check_scores(self, view: View) -> str | None:
        """Those of clean parts only, since the share of bad ones says nothing about the model."""
        if view.verdict != VERDICT_OK or view.defects or not (reading := self._scores.add(view.score)):
            return None
        score, usual = reading
        lower = 0 if view.HasField("region") else usual.low - score  # one part of a frame scores below the whole
        if (shift := max(lower, score - usual.high)) <= self._limits.score_shift:
            return _in_doubt(shift, self._limits.score_shift)
        return (
            f"Parts that pass now score about {score:.2f}, against {usual.low:.2f} to {usual.high:.2f} for good parts "
            f"in {usual.source}. If the camera is in order, the parts have changed: label recent ones, and retrain."
        )

    def _check_lens(self, views: Sequence[View]) -> str | None:
        specks = [defect for view in views for defect in view.defects if _is_small(defect, view)][:_STRONGEST_DEFECTS]
        boxes = from_xyxy(np.array(list(map(_edges, specks))) + _JITTER_PX) if specks else None
        parts, speck = (0, None) if boxes is None else self._most_repeated(boxes, specks)
        self._boxes.append(boxes)
        self._calm_parts = self._calm_parts + 1 if 2 * parts <= self._limits.same_place else 0
        if not speck or parts < self._limits.same_place:
            return "" if self._calm_parts >= 2 * self._limits.same_place else None
        left, top, right, bottom = _edges(speck)
        return (
            f'"{speck.label}" is at the same pixels, around x {(left + right) / 2:.0f}, y {(top + bottom) / 2:.0f}, on '
            f"{parts} of the last {2 * self._limits.same_place} parts. Clean the lens and its cover. If the mark is "
            "on the parts, check the tooling. It counts as a defect meanwhile."
        )

    def _most_repeated(self, boxes: Floats, specks: Sequence[Defect]) -> tuple[int, Defect]:
        """On how many parts, this one included."""
        earlier = [each for each in self._boxes if each is not None]
        if not earlier:
            return 1, specks[0]
        starts = np.cumsum([0, *map(len, earlier[:-1])])
        overlaps = np.maximum.reduceat(iou(boxes, np.concatenate(earlier)), starts, axis=1)  # (specks, parts)
        parts = (overlaps >= _SAME_PLACE_IOU).sum(axis=1)
        return 1 + int(parts.max()), specks[int(parts.argmax())]


def _in_doubt(change: float, limit: float) -> str | None:
    """An alarm stands until its cause is down to half the limit, so that it does not flicker."""
    return None if change > limit / 2 else ""


def _is_small(defect: Defect, view: View) -> bool:
    left, top, right, bottom = _edges(defect)
    return (right - left) * (bottom - top) <= _LARGEST_SPECK * view.width * view.height


def _edges(defect: Defect) -> tuple[float, float, float, float]:
    return defect.box.left, defect.box.top, defect.box.right, defect.box.bottom
