"""A model's default thresholds, fitted on validation images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flawline.detections import Detections
from flawline.detector import SCORE_FLOOR
from flawline.evaluation.matching import match
from flawline.geometry import Floats
from flawline.verdicts import Threshold

MAX_ESCAPE_RATE = 0.01
LABELS_FOR_OWN_THRESHOLD = 20  # a rarer class shares the threshold of all classes together

_GUMBEL_95_TO_99 = 0.63  # of the way from its median to its 95th percentile
_LEAST_SPREAD = 0.25  # logits
_OUTLIER = 8  # median deviations, which one good part in 700 would reach


def fit_thresholds(truths: Sequence[Detections], findings: Sequence[Detections], classes: int) -> list[Threshold]:
    """NG from the best F1, and a REVIEW band below it that lets at most 1% of the bad images pass."""
    labels = Detections.concatenate(truths).class_ids
    found = Detections.concatenate(findings)
    right = np.concatenate([match(*pair) >= 0 for pair in zip(truths, findings, strict=True)])
    shared = _best_f1(found.scores, right, len(labels))

    tops = sorted(seen.scores.max(initial=0) for truth, seen in zip(truths, findings, strict=True) if len(truth))
    review = _round_down(tops[math.floor(MAX_ESCAPE_RATE * len(tops))])

    thresholds = []
    for class_id in range(classes):
        count, own = int((labels == class_id).sum()), found.class_ids == class_id
        enough = count >= LABELS_FOR_OWN_THRESHOLD and right[own].any()
        ng = _best_f1(found.scores[own], right[own], count) if enough else shared
        thresholds.append(Threshold(ng, min(review, ng)))
    return thresholds


def threshold_above(good_scores: Sequence[float]) -> Threshold:
    """Without bad parts: REVIEW above 95% of the good ones, and NG where their tail would leave 1%.

    A part's score is the highest of many, so in logits it has about Gumbel's distribution. An outlier is left out: one
    bad part among the good would otherwise let all lesser defects pass.
    """
    scores = np.clip(good_scores, SCORE_FLOOR, 0.999)
    logits = np.log(scores / (1 - scores))
    offsets = logits - np.median(logits)
    usual = logits[offsets <= _OUTLIER * max(np.median(abs(offsets)), _LEAST_SPREAD)]
    middle, high = np.quantile(usual, [0.5, 0.95], method="higher")
    limits = high + max(_GUMBEL_95_TO_99 * (high - middle), 2 * _LEAST_SPREAD), high
    ng, review = (min(math.floor(1000 / (1 + math.exp(-logit))) + 1, 1000) / 1000 for logit in limits)
    return Threshold(ng, review)


def _best_f1(scores: Floats, right: NDArray[Any], labels: int) -> float:
    """Halfway between the last score that counts and the first that does not."""
    if not right.any():
        return SCORE_FLOOR
    order = np.argsort(-scores)
    ranked = np.append(scores[order], SCORE_FLOOR)
    f1 = 2 * np.cumsum(right[order]) / (np.arange(1, len(order) + 1) + labels)
    last = int(f1.argmax())
    return _round_down((ranked[last] + ranked[last + 1]) / 2)


def _round_down(score: float) -> float:
    return max(math.floor(score * 1000) / 1000, SCORE_FLOOR)
