"""From defects to a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from flawline import geometry
from flawline.detections import Detections
from flawline.errors import ImageError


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

    def to_json(self) -> dict[str, Any]:
        return {"label": self.label, "score": self.score, "box": self.box, "polygon": self.polygon}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    score: float | None = None  # of the strongest defect, however faint; None if the part was not inspected
    defects: tuple[Defect, ...] = ()


def result_json(
    source: str, part_id: str, model: str, verdict: str, reason: str, score: float | None, defects: Iterable[Defect]
) -> dict[str, Any]:
    """The object that `flawline inspect` and `flawline results` both write."""
    return {
        "source": source,
        "part_id": part_id,
        "verdict": verdict,
        "reason": reason,
        "score": score,
        "model": model,
        "defects": [defect.to_json() for defect in defects],
    }


def judge(
    found: Detections | ImageError, thresholds: Mapping[str, Threshold], min_score: float | None = None
) -> Judgement:
    """`found` is strongest first, and `thresholds` in the order of its class ids.

    `min_score` lists fainter defects too, and never changes the verdict.
    """
    if isinstance(found, ImageError):
        return Judgement(Verdict.NOT_INSPECTED, str(found))
    classes = list(thresholds)
    listed, rejecting, doubtful = [], [], []
    for position, (class_id, score) in enumerate(zip(found.class_ids.tolist(), found.scores.tolist(), strict=True)):
        label = classes[class_id]
        if score >= thresholds[label].ng:
            rejecting.append((label, score))
        elif score >= thresholds[label].review:
            doubtful.append((label, score))
        elif min_score is None or score < min_score:
            continue
        listed.append(position)

    if rejecting:
        label, score = rejecting[0]
        others = f", and {len(rejecting) - 1} more" if len(rejecting) > 1 else ""
        verdict, reason = Verdict.NG, f"{label} scores {score:.2f}, limit {thresholds[label].ng:.2f}{others}"
    elif doubtful:
        label, score = doubtful[0]
        band = f"{thresholds[label].review:.2f} to {thresholds[label].ng:.2f}"
        verdict, reason = Verdict.REVIEW, f"{label} scores {score:.2f}, in the review band {band}"
    else:
        verdict, reason = Verdict.OK, "no defect reaches its threshold"
    strongest = round(float(found.scores[0]), 4) if len(found) else 0.0
    return Judgement(verdict, reason, strongest, to_defects(found[listed], classes))


def to_defects(found: Detections, classes: list[str]) -> tuple[Defect, ...]:
    if not len(found):
        return ()
    columns = zip(
        found.class_ids.tolist(),
        found.scores.tolist(),
        geometry.to_xyxy(found.boxes).round(1).tolist(),
        geometry.corners(found.boxes).round(1).tolist(),
        strict=True,
    )
    return tuple(
        Defect(classes[class_id], round(score, 4), tuple(box), tuple(map(tuple, polygon)))
        for class_id, score, box, polygon in columns
    )
