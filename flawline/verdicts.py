"""From defects to a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from flawline import geometry
from flawline.detections import Detections
from flawline.errors import ImageError

ANOMALY = "anomaly"  # the one class of a model that has learnt from good parts only


class Verdict(StrEnum):
    OK = "OK"
    NG = "NG"
    REVIEW = "REVIEW"
    NOT_INSPECTED = "NOT_INSPECTED"


@dataclass(frozen=True)
class Threshold:
    """A defect that scores `ng` or more rejects its part. From `review` up to `ng`, a person should look."""

    ng: float
    review: float


@dataclass(frozen=True)
class Defect:
    """In pixels of the original frame."""

    label: str
    score: float
    box: tuple[float, ...]  # left, top, right, bottom
    polygon: tuple[tuple[float, ...], ...]  # four corners, as x and y
    length_mm: float | None = None  # like the fields below, set by a specification
    area_mm2: float | None = None
    zones: tuple[str, ...] = ()  # those that it touches
    inside: tuple[str, ...] = ()  # those that it lies wholly in
    camera: str = ""

    def to_json(self) -> dict[str, Any]:
        always = {"label": self.label, "score": self.score, "box": self.box, "polygon": self.polygon}
        return always | {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Limit:
    """How many defects of one class a part may have, in one zone or outside the class's zones."""

    zone: str | None = None
    allowed: float = 0  # infinite for any number
    min_length_mm: float | None = None  # a defect counts if it reaches either size, or if neither is given
    min_area_mm2: float | None = None

    def size_reached(self, defect: Defect) -> tuple[str, str] | None:
        """The defect's size and the limit, in words, or None if it is too small to count."""
        if defect.length_mm is None or defect.area_mm2 is None or not (self.min_length_mm or self.min_area_mm2):
            return "", ""
        for size, least, unit in (
            (defect.length_mm, self.min_length_mm, "mm"),
            (defect.area_mm2, self.min_area_mm2, "mm\N{SUPERSCRIPT TWO}"),
        ):
            if least and size >= least:
                decimals = max(1, 1 - math.floor(math.log10(size)), len(f"{least:g}".partition(".")[2]))
                return f"{size:.{decimals}f} {unit}", f"{least:g} {unit}"
        return None


_ONE_REJECTS = (Limit(),)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    score: float | None = None  # of the strongest defect, however faint; None if the part was not inspected
    defects: tuple[Defect, ...] = ()
    faint: tuple[Defect, ...] = ()


def result_json(
    source: str, part_id: str, model: str, verdict: str, reason: str, score: float | None, defects: list[dict[str, Any]]
) -> dict[str, Any]:
    """The object that `flawline inspect` and `flawline results` both write."""
    return {
        "source": source,
        "part_id": part_id,
        "verdict": verdict,
        "reason": reason,
        "score": score,
        "model": model,
        "defects": defects,
    }


def judge(
    found: Detections | ImageError, thresholds: Mapping[str, Threshold], min_score: float | None = None
) -> Judgement:
    """`found` is strongest first, and `thresholds` in the order of its class ids.

    `min_score` lists fainter defects too, and never changes the verdict.
    """
    if isinstance(found, ImageError):
        return Judgement(Verdict.NOT_INSPECTED, str(found))
    review = [threshold.review for threshold in thresholds.values()]
    listed = [
        position
        for position, (class_id, score) in enumerate(zip(found.class_ids.tolist(), found.scores.tolist(), strict=True))
        if round(score, 4) >= review[class_id] or (min_score is not None and score >= min_score)
    ]
    defects = to_defects(found[listed], list(thresholds))
    strongest = round(float(found.scores[0]), 4) if len(found) else 0.0
    return Judgement(*decide(defects, thresholds, {}), strongest, defects)


def decide(
    defects: Sequence[Defect], thresholds: Mapping[str, Threshold], limits: Mapping[str, Sequence[Limit]]
) -> tuple[Verdict, str]:
    """NG if the sure defects break a limit, and REVIEW if they would with those in the review band."""
    if sure := _offences([each for each in defects if each.score >= thresholds[each.label].ng], limits):
        others = f", and {len(sure) - 1} more" if len(sure) > 1 else ""
        return Verdict.NG, _reason(*sure[0], thresholds) + others
    seen = [each for each in defects if each.score >= thresholds[each.label].review]
    if possible := _offences(seen, limits):
        return Verdict.REVIEW, _reason(*possible[0], thresholds)
    return Verdict.OK, "the defects are within the specification" if seen else "no defect reaches its threshold"


def _offences(defects: Sequence[Defect], limits: Mapping[str, Sequence[Limit]]) -> list[tuple[Defect, Limit, int]]:
    """Each defect that is one too many, with the limit that it breaks and the count under that limit."""
    if not limits:  # the usual case, and the quickest
        return [(defect, _ONE_REJECTS[0], 1) for defect in sorted(defects, key=lambda defect: -defect.score)]
    counted: dict[tuple[str, Limit], list[Defect]] = {}
    for defect in defects:
        own = limits.get(defect.label, _ONE_REJECTS)
        in_a_zone = any(limit.zone in defect.inside for limit in own)
        for limit in own:
            if (limit.zone in defect.zones if limit.zone else not in_a_zone) and limit.size_reached(defect):
                counted.setdefault((defect.label, limit), []).append(defect)
    offences = {
        id(defect): (defect, limit, len(members))
        for (_, limit), members in sorted(counted.items(), key=lambda entry: entry[0][1].zone is not None)
        for position, defect in enumerate(members)
        if position >= limit.allowed
    }
    return sorted(offences.values(), key=lambda offence: -offence[0].score)


def _reason(defect: Defect, limit: Limit, count: int, thresholds: Mapping[str, Threshold]) -> str:
    size, least = limit.size_reached(defect) or ("", "")
    threshold, where = thresholds[defect.label], f" in zone {limit.zone}" if limit.zone else ""
    if limit.allowed:
        rule = f"{count} x {defect.label}{f' of {least} or more' if least else ''}{where}, limit {limit.allowed:g}"
    else:
        rule = f"{defect.label} {size}{where}, limit {least}" if size else ""
    if defect.score >= threshold.ng:
        return rule or f"{defect.label} scores {defect.score:.2f}{where}, limit {threshold.ng:.2f}"
    band = f"{threshold.review:.2f} to {threshold.ng:.2f}" if threshold.ng <= 1 else f"from {threshold.review:.2f}"
    doubt = f"scores {defect.score:.2f}{'' if rule else where}, in the review band {band}"
    return f"{rule}; it {doubt}" if rule else f"{defect.label} {doubt}"


def to_defects(found: Detections, classes: list[str]) -> tuple[Defect, ...]:
    if not len(found):
        return ()
    defects = []
    corners = geometry.corners(found.boxes).round(1).tolist()
    for class_id, score, polygon in zip(found.class_ids.tolist(), found.scores.tolist(), corners, strict=True):
        xs, ys = zip(*polygon, strict=True)
        box = min(xs), min(ys), max(xs), max(ys)
        defects.append(Defect(classes[class_id], round(score, 4), box, tuple(map(tuple, polygon))))
    return tuple(defects)
