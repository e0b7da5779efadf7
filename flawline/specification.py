"""A product's specification: which defects reject a part, in millimetres, zones and counts."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely

from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.verdicts import ANOMALY, Defect, Judgement, Limit, Threshold, Verdict, decide, to_defects

FAINT_DEFECTS = 5  # the most that are kept of those below their threshold


@dataclass(frozen=True)
class Zone:
    outline: Sequence[Sequence[float]]  # in pixels from the top left corner of the frame or, on a belt, of the part
    camera: str | None = None  # None: in every camera's view

    @cached_property
    def shape(self) -> shapely.Polygon:
        return shapely.Polygon(self.outline)


@dataclass(frozen=True)
class Specification:
    thresholds: Mapping[str, Threshold]  # by class, in the order of the class ids
    limits: Mapping[str, Sequence[Limit]] = field(default_factory=dict)  # by class; without any, one defect rejects
    zones: Mapping[str, Zone] = field(default_factory=dict)
    mm_per_pixel: float | Mapping[str, float] | None = None  # for all cameras, or by camera
    good_classes: Collection[str] = ()  # whole parts that pass, rather than defects
    rotated: bool = False  # whether the model's boxes lie along their defects

    def judge(self, found: Detections | ImageError, camera: str = "", origin: Sequence[float] = (0, 0)) -> Judgement:
        """One view, whose findings are strongest first. `origin` is where the zones start from."""
        if isinstance(found, ImageError):
            return Judgement(Verdict.NOT_INSPECTED, str(found))
        listed: list[int] = []
        faint: list[int] = []
        score, shows_a_part = 0.0, False
        for place, (class_id, its_score) in enumerate(
            zip(found.class_ids.tolist(), found.scores.tolist(), strict=True)
        ):
            label = self._classes[class_id]
            is_listed = round(its_score, 4) >= self.thresholds[label].review
            if label in self.good_classes:
                shows_a_part |= is_listed
            else:
                (listed if is_listed else faint).append(place)
                score = max(score, its_score)
        every = to_defects(found[listed + faint[:FAINT_DEFECTS]], self._classes)
        defects = _without_explained_anomalies(every[: len(listed)])
        if self.zones or self.mm_per_pixel:
            defects = tuple(self._measure(defect, camera, origin) for defect in defects)
        verdict, reason = self.decide(defects)
        if verdict == Verdict.OK and self.good_classes and not shows_a_part:
            return Judgement(Verdict.NOT_INSPECTED, f"no part was found: nothing is {' or '.join(self.good_classes)}")
        return Judgement(verdict, reason, round(score, 4), defects, every[len(listed) :])

    def decide(self, defects: Sequence[Defect]) -> tuple[Verdict, str]:
        """For the measured defects of all of a part's views, strongest first."""
        return decide(defects, self.thresholds, self.limits)

    @cached_property
    def _classes(self) -> list[str]:
        return list(self.thresholds)

    def _measure(self, defect: Defect, camera: str, origin: Sequence[float]) -> Defect:
        """Sizes never understate: a defect in an upright box may run along its diagonal, or fill it."""
        zones = {name: zone.shape for name, zone in self.zones.items() if zone.camera in (None, camera)}
        outline = shapely.Polygon(np.subtract(defect.polygon, origin))
        defect = replace(
            defect,
            zones=tuple(name for name, zone in zones.items() if zone.intersects(outline)),
            inside=tuple(name for name, zone in zones.items() if zone.covers(outline)),
        )
        scale = self.mm_per_pixel.get(camera) if isinstance(self.mm_per_pixel, Mapping) else self.mm_per_pixel
        if not scale:
            return defect
        sides = [math.dist(defect.polygon[0], corner) * scale for corner in defect.polygon[1::2]]
        length = max(sides) if self.rotated else math.hypot(*sides)
        return replace(defect, length_mm=round(length, 4), area_mm2=round(math.prod(sides), 6))


def _without_explained_anomalies(defects: tuple[Defect, ...]) -> tuple[Defect, ...]:
    """An anomaly around a defect that the detector has named is that defect, and falls under its class's limits."""
    named = [defect.box for defect in defects if defect.label != ANOMALY]

    def is_explained(anomaly: Defect) -> bool:
        left, top, right, bottom = anomaly.box
        x, y, reach = (left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top)
        return any(
            box[0] <= x <= box[2] and box[1] <= y <= box[3] and reach <= 3 * max(box[2] - box[0], box[3] - box[1])
            for box in named
        )

    return tuple(defect for defect in defects if defect.label != ANOMALY or not is_explained(defect))
