"""Exact binomial bounds, and the thresholds that keep a rate of mistakes within a budget."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from flawline.detector import SCORE_FLOOR

_STEP = 0.0001  # verdicts compare scores at four places


def upper_bound(mistakes: int, parts: int, confidence: float) -> float:
    """Clopper and Pearson's one-sided bound on the rate."""
    return 1.0 if mistakes >= parts else float(special.betaincinv(mistakes + 1, parts - mistakes, confidence))


def mistakes_allowed(parts: int, rate: float, confidence: float) -> int:
    """The most with which `parts` still show the rate, or -1 if even none would not."""
    return int((special.bdtr(np.arange(parts), parts, rate) <= 1 - confidence).sum()) - 1


def parts_needed(rate: float, confidence: float, mistakes: int = 0) -> int:
    """The fewest that show the rate, with that many mistakes among them."""
    return math.ceil(float(special.bdtrin(mistakes, 1 - confidence, rate)) - 1e-9)


def lowest_rejecting(good_scores: Sequence[float], allowed: int) -> float:
    """The lowest threshold that at most `allowed` of the scores reach. Above 1 if there is none.

    Its rank is fixed before the scores are seen, so the bound holds although they choose its value. Ties only help.
    """
    return max(round(sorted(good_scores)[-1 - allowed] + _STEP, 4), SCORE_FLOOR)


def highest_catching(bad_scores: Sequence[float], allowed: int) -> float:
    """Likewise, the highest that at most `allowed` stay below. Under the score floor if there is none."""
    return sorted(bad_scores)[allowed]


def without_needless_escapes(threshold: float, good_scores: Sequence[float], bad_scores: Sequence[float]) -> float:
    """Lowered as far as it costs no good part, to the middle of the gap there. Any lower threshold keeps the bound."""
    if not good_scores:
        return threshold
    passing = max((score for score in good_scores if score < threshold), default=0)
    caught = min(score for score in bad_scores if score > passing)
    return min(max(round((passing + caught + _STEP) / 2, 4), SCORE_FLOOR), threshold)
