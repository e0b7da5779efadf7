"""The figures that sign off a line: boxes by class, and escapes and overkill by image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flawline.data.dataset import Sample
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.evaluation.coco import COCO_IOUS, SWEPT_IOUS, PrecisionTable, precision_table
from flawline.evaluation.matching import match
from flawline.geometry import Floats, Indices
from flawline.verdicts import ANOMALY, Judgement, Threshold, Verdict, judge


@dataclass(frozen=True, eq=False)
class Outcome:
    """One labelled image, as the model judged it."""

    sample: Sample
    judgement: Judgement
    truth: Detections
    rejecting: Detections  # the findings that reach their NG threshold
    claims: Indices  # for each of those, its label or -1

    @property
    def escaped(self) -> bool:
        return len(self.truth) > 0 and self.judgement.verdict == Verdict.OK

    @property
    def overkilled(self) -> bool:
        return len(self.truth) == 0 and self.judgement.verdict == Verdict.NG

    @property
    def missed(self) -> int:
        return len(self.truth) - int((self.claims >= 0).sum())

    @property
    def invented(self) -> int:
        return int((self.claims < 0).sum())


@dataclass(frozen=True, eq=False)
class Evaluation:
    thresholds: Mapping[str, Threshold]
    outcomes: list[Outcome]
    table: PrecisionTable
    rotated: bool
    left_out: int = 0  # images or shapes whose labels could not be used

    @property
    def map50(self) -> float | None:
        return self.table.ap()

    @property
    def map50_95(self) -> float | None:
        return self.table.ap(ious=COCO_IOUS)

    def scores(self, bad: bool) -> Floats:
        """Of the bad images that were inspected, or of the good ones."""
        scores = (outcome.judgement.score for outcome in self.outcomes if bool(outcome.truth) == bad)
        return np.array([score for score in scores if score is not None])

    def confusion(self) -> Indices:
        """Labelled classes by found classes. The last row holds false alarms, and the last column misses."""
        nothing = len(self.thresholds)
        counts = np.zeros((nothing + 1, nothing + 1), int)
        for outcome in self.outcomes:
            claims = outcome.claims.copy()
            unclaimed = np.setdiff1d(np.arange(len(outcome.truth)), claims)
            confused = match(outcome.truth[unclaimed], outcome.rejecting[claims < 0], same_class=False)
            claims[claims < 0] = np.append(unclaimed, -1)[confused]
            labelled = np.append(outcome.truth.class_ids, nothing)
            np.add.at(counts, (labelled[claims], outcome.rejecting.class_ids), 1)
            np.add.at(counts, (labelled[np.setdiff1d(unclaimed, claims)], nothing), 1)
        return counts

    def to_json(self, beta: float = 1.0) -> dict[str, Any]:
        """`beta` weighs recall against precision in `f_beta`."""
        bad = Counter(outcome.judgement.verdict for outcome in self.outcomes if len(outcome.truth))
        good = Counter(outcome.judgement.verdict for outcome in self.outcomes if not len(outcome.truth))
        confusion = self.confusion()
        return {
            "images": len(self.outcomes),
            "boxes": "rotated" if self.rotated else "upright",
            "beta": beta,
            "auroc": auroc(self.scores(bad=False), self.scores(bad=True)),
            "map50": self.map50,
            "map50_95": self.map50_95,
            "classes": {label: self._class_json(i, label, confusion, beta) for i, label in enumerate(self.thresholds)},
            "escapes": _rate(bad[Verdict.OK], bad.total() - bad[Verdict.NOT_INSPECTED]),
            "overkill": _rate(good[Verdict.NG], good.total() - good[Verdict.NOT_INSPECTED]),
            "judged_right": _rate(bad[Verdict.NG] + good[Verdict.OK], len(self.outcomes)),
            "iou_sweep": {str(iou): self._at(iou) for iou in SWEPT_IOUS},
            "verdicts": {
                "bad": {verdict.value: bad[verdict] for verdict in Verdict},
                "good": {verdict.value: good[verdict] for verdict in Verdict},
            },
        }

    def _at(self, iou: float) -> dict[str, float | None]:
        right = sum(int((match(each.truth, each.rejecting, iou=iou) >= 0).sum()) for each in self.outcomes)
        return {
            "precision": _share(right, sum(len(each.rejecting) for each in self.outcomes)),
            "recall": _share(right, sum(len(each.truth) for each in self.outcomes)),
            "map": self.table.ap(ious=[iou]),
        }

    def _class_json(self, class_id: int, label: str, confusion: Indices, beta: float) -> dict[str, Any]:
        right, labels = int(confusion[class_id, class_id]), int(confusion[class_id].sum())
        found = int(confusion[:, class_id].sum())
        return {
            "labels": labels,
            "precision": _share(right, found),
            "recall": _share(right, labels),
            "f1": _share(2 * right, found + labels),
            "f_beta": _share((1 + beta**2) * right, found + beta**2 * labels),
            "ap50": self.table.ap(class_id),
            "ap50_95": self.table.ap(class_id, COCO_IOUS),
            "ng_threshold": self.thresholds[label].ng,
            "review_threshold": self.thresholds[label].review,
        }


def evaluate(
    samples: Sequence[Sample],
    findings: Sequence[Detections | ImageError],
    thresholds: Mapping[str, Threshold],
    rotated: bool = False,
) -> Evaluation:
    """The labels of an image that could not be inspected count as missed. To an anomaly model, all are anomalies."""
    classes, limits = list(thresholds), np.array([threshold.ng for threshold in thresholds.values()])
    outcomes, boxes = [], []
    for sample, found in zip(samples, findings, strict=True):
        judgement = judge(found, thresholds)
        found = Detections.empty() if isinstance(found, ImageError) else found
        if classes == [ANOMALY]:
            sample = replace(sample, shapes=tuple(replace(shape, label=ANOMALY) for shape in sample.shapes))
        truth, rejecting = sample.truth(classes, rotated), found[found.scores >= limits[found.class_ids]]
        outcomes.append(Outcome(sample, judgement, truth, rejecting, match(truth, rejecting)))
        boxes.append(found)
    return Evaluation(
        thresholds, outcomes, precision_table([each.truth for each in outcomes], boxes, len(classes)), rotated
    )


def auroc(good: Floats, bad: Floats) -> float | None:
    """The chance that a bad image scores higher than a good one. A tie counts half."""
    ranked = np.sort(good)
    wins = np.searchsorted(ranked, bad, "left") + np.searchsorted(ranked, bad, "right")
    return _share(int(wins.sum()), 2 * len(good) * len(bad))


def _share(count: float, total: float) -> float | None:
    return round(count / total, 4) if total else None


def _rate(count: int, total: int) -> dict[str, Any]:
    return {"count": count, "of": total, "rate": _share(count, total)}
