"""Checks on a line's verdicts. Each gives a message, "" if all is well, or None if it cannot tell yet."""

import math
from collections import deque

from scipy.special import betaincinv

from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, VERDICT_OK, Result
from flawline_services.health.expectations import Expectations
from flawline_services.plant.health import Health

RATED_PARTS = 500

_PASSES_TO_CLEAR = 5
_FEWEST_RATED = 100
_STANDARD_ERRORS = 4
_SHORTEST_DROUGHT = 500  # passes in a row
_DROUGHT_FACTOR = 4  # times the longest of the earlier runs of passes
_FEWEST_RUNS, _RUNS_KEPT = 20, 500
_CHANCE = 1e-3  # that validation overstates the overkill, and again that luck explains a drought


class RejectWatch:
    def __init__(self, limits: Health, expected: Expectations) -> None:
        self._limits, self._expected = limits, expected
        self._streak = 0  # parts in a row that were diverted or, below zero, that passed
        self._latest, self._rejects = deque[bool](), 0
        self._passes, self._runs = 0, deque[int](maxlen=_RUNS_KEPT)
        self._validated_drought = self._longest_run = _longest_by_validation(expected)

    def add(self, result: Result) -> dict[str, str | None]:
        findings = {"rejects": self._check_streak(result)}
        if result.verdict != VERDICT_NOT_INSPECTED:  # which says nothing about the model
            rejected = result.verdict != VERDICT_OK
            findings |= {"reject-rate": self._check_rate(rejected), "no-rejects": self._check_drought(rejected)}
        return findings

    def _check_streak(self, result: Result) -> str | None:
        self._streak = min(self._streak, 0) - 1 if result.verdict == VERDICT_OK else max(self._streak, 0) + 1
        if self._streak < self._limits.rejects_in_a_row:
            return "" if self._streak <= -_PASSES_TO_CLEAR else None
        if result.verdict == VERDICT_NOT_INSPECTED:
            advice = "It was not inspected: check the camera, its lamp and the load on this machine."
        else:
            advice = "Look at their pictures. Stop the process upstream if they are bad; if not, check the product set."
        return f"{self._streak} parts in a row have not passed, the last for: {result.reason.rstrip('.')}. {advice}"

    def _check_rate(self, rejected: bool) -> str | None:
        self._latest.append(rejected)
        self._rejects += rejected - (len(self._latest) > RATED_PARTS and self._latest.popleft())
        if (parts := len(self._latest)) < _FEWEST_RATED:
            return None
        overkilled, good = self._expected.overkilled, self._expected.good_images
        rate, bad = self._rejects / parts, self._limits.defect_rate
        limit = bad + (1 - bad) * overkilled / max(good, 1)
        if rate - _STANDARD_ERRORS * math.sqrt(rate * (1 - rate) / parts) <= limit:
            return "" if rate <= limit else None
        validated = f"the model rejected {overkilled} of {good} good images" if good else "there were no good images"
        return (
            f"{rate:.0%} of the last {parts} parts were NG or REVIEW. In validation {validated}, so up to {limit:.0%} "
            "is expected. Review some of them. If they are good, label them and retrain."
        )

    def _check_drought(self, rejected: bool) -> str | None:
        """Real defects come in bursts, so a run of passes is held against earlier runs, and not against a rate."""
        if rejected:
            if self._passes:
                self._runs.append(self._passes)
                enough = len(self._runs) >= _FEWEST_RUNS
                self._longest_run = _DROUGHT_FACTOR * max(self._runs) if enough else self._validated_drought
            self._passes = 0
            return ""
        self._passes += 1
        if self._passes <= max(self._longest_run, _SHORTEST_DROUGHT):
            return None
        if len(self._runs) >= _FEWEST_RUNS:
            usual = f"before that, at most {max(self._runs):,} did"
        else:
            usual = f"in validation, {self._expected.overkilled} of {self._expected.good_images} good images did not"
        return (
            f"{self._passes:,} parts in a row have passed; {usual}. The line may be blind: send a known bad part "
            "through it, and label a sample of the parts that passed."
        )


def _longest_by_validation(expected: Expectations) -> float:
    """A model that rejects some good parts cannot pass every part for long, however good they are."""
    if not (expected.overkilled and expected.own_thresholds):
        return math.inf
    least_overkill = betaincinv(expected.overkilled, expected.good_images - expected.overkilled + 1, _CHANCE)
    return 2 * math.log(_CHANCE) / math.log1p(-least_overkill)
