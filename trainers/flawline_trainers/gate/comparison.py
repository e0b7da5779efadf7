"""The gate's rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import binom

from flawline.detections import Detections
from flawline.errors import FlawlineError
from flawline.evaluation.coco import COCO_IOUS, precision_table
from flawline.evaluation.matching import match
from flawline.geometry import to_xyxy
from flawline.modelfile import Card
from flawline.training.memory import Memory
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result
from flawline_services.replaying import is_caught
from flawline_trainers.gate.bench import Bench, Deadline, Part, Showing

SIGNIFICANCE = 0.05  # one-sided, for each count on its own: a correction would only let more through
FEWEST_PARTS = 5  # with fewer, no rise reaches that
MAP_TOLERANCE = 0.02
MAP_GAIN = 0.005  # the least that counts as better
CLASS_FALL = 0.05  # of one class's AP50, which is reported
COLLAPSE = 2 / 3  # of the mAP50 that the live model validated at
FOUND_AP = 0.1  # from which a new class counts as learnt

Pair = tuple[float | None, float | None]  # the live model's figure, and the candidate's
Pinned = Sequence[tuple[Result, Sequence[Result | FlawlineError]]]


@dataclass(frozen=True)
class Count:
    """The parts that each model gets wrong in some way."""

    of: int
    live: int
    candidate: int
    newly: int  # wrong with the candidate only

    @property
    def chance(self) -> float:
        """Of such a rise between equally good models: McNemar's exact test."""
        return float(binom.sf(self.newly - 1, self.newly + self.reversed().newly, 0.5))

    def reversed(self) -> "Count":
        return Count(self.of, self.candidate, self.live, self.live - self.candidate + self.newly)


@dataclass
class Comparison:
    live: Showing
    candidate: Showing
    pinned: Pinned
    reasons: list[str] = field(default_factory=list)  # for refusing it
    better: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)
    counts: dict[str, Count] = field(default_factory=dict)
    scores: dict[str, Pair] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.reasons

    def refuse(self, reason: str) -> None:
        self.reasons.append(reason)

    def to_json(self) -> dict[str, Any]:
        sentences = {name: getattr(self, name) for name in ("passed", "reasons", "better", "worse", "unmeasured")}
        return sentences | {
            "live": self.live.model,
            "candidate": self.candidate.model,
            "parts": len(self.live.results),
            "counts": {name: vars(count) for name, count in self.counts.items()},
            "scores": {name: {"live": old, "candidate": new} for name, (old, new) in self.scores.items()},
            "frame_ms": {"live": round(self.live.frame_ms, 2), "candidate": round(self.candidate.frame_ms, 2)},
        }


def compare(bench: Bench, live: Showing, candidate: Showing) -> Comparison:
    comparison = Comparison(live, candidate, bench.pinned(live.model, candidate.model))
    _check_pinned(comparison)
    check_verdicts(comparison, bench.parts)
    check_boxes(comparison, bench.classes, bench.truths)
    check_collapse(comparison, *(bench.shelf.card(bench.product, each.model) for each in (live, candidate)))
    check_deadlines(comparison, bench.deadlines())
    if not comparison.better:
        comparison.refuse("It is not measurably better than the live model at anything.")
    if bench.lesson.spent:
        comparison.unmeasured.append(f"{bench.lesson.spent} test images are left out, as the live model has seen them.")
    if not Memory.from_card(bench.card).whole:
        comparison.unmeasured.append(
            "The product's first model does not record its training images. Any in the test split flatter both models."
        )
    return comparison


def _check_pinned(comparison: Comparison) -> None:
    missed = []
    for part, (before, after) in comparison.pinned:
        if isinstance(after, FlawlineError):
            comparison.refuse(f"The pinned part {part.part_id} cannot be checked: {after}")
        elif not is_caught(after):
            missed.append(part.part_id)
        elif isinstance(before, Result) and not is_caught(before):
            comparison.better.append(f"It catches the pinned part {part.part_id}, which the live model does not.")
    if missed:
        some = ", ".join(missed[:5]) + (" ..." if missed[5:] else "")
        comparison.refuse(f"It misses {len(missed)} of {len(comparison.pinned)} parts that must be caught: {some}.")
    if not comparison.pinned:
        comparison.unmeasured.append("No part is pinned as one that must be caught.")


def check_verdicts(comparison: Comparison, parts: Sequence[Part]) -> None:
    def count(name: str, among: list[bool], is_wrong: Callable[[int], bool], whom: str, gains: bool = True) -> None:
        before, after = (
            np.array([is_wrong(result.verdict) for result in showing.results])[among]
            for showing in (comparison.live, comparison.candidate)
        )
        found = Count(len(before), int(before.sum()), int(after.sum()), int((after & ~before).sum()))
        comparison.counts[name] = found
        change = f"{name}: from {found.live} to {found.candidate} of {found.of} {whom}"
        if found.chance < SIGNIFICANCE:
            comparison.refuse(f"{change}, a significant rise.")
        if found.candidate > found.live:
            comparison.worse.append(f"{change}.")
        elif gains and found.reversed().chance < SIGNIFICANCE:
            comparison.better.append(f"{change}.")
        elif gains and found.candidate < found.live:
            comparison.unmeasured.append(f"{change}, which may be chance.")

    bad, good = [part.bad for part in parts], [not part.bad for part in parts]
    count("Escapes", bad, lambda verdict: verdict == VERDICT_OK, "bad parts")
    for label in sorted(set().union(*(part.classes for part in parts if part.bad))):
        among = [part.bad and label in part.classes for part in parts]
        count(f"Escapes with {label}", among, lambda verdict: verdict == VERDICT_OK, "parts", gains=False)
        if sum(among) < FEWEST_PARTS:
            comparison.unmeasured.append(f"Escapes with {label}: too few bad parts to show a rise ({sum(among)}).")
    count("Overkill", good, lambda verdict: verdict == VERDICT_NG, "good parts")
    # Or a model that sends every part to REVIEW would have neither escapes nor overkill.
    count("Not passed", good, lambda verdict: verdict != VERDICT_OK, "good parts")
    for name, among in (("Escapes", bad), ("Overkill", good)):
        if sum(among) < FEWEST_PARTS:
            kind = "bad" if among is bad else "good"
            comparison.unmeasured.append(
                f"{name}: too few {kind} parts in the test split to show a rise ({sum(among)})."
            )


def check_boxes(comparison: Comparison, classes: list[str], truths: Sequence[Detections]) -> None:
    """The live model's classes come first in `classes`."""
    known = len(comparison.live.classes)
    old_truths = [truth[truth.class_ids < known] for truth in truths]
    before, after = (
        precision_table(old_truths, [_of_old_classes(*pair, known) for pair in zip(truths, found, strict=True)], known)
        for found in (comparison.live.findings, comparison.candidate.findings)
    )
    for name, ious in (("mAP50", (0.5,)), ("mAP50-95", COCO_IOUS)):
        old, new = comparison.scores[f"{name} of the old classes"] = before.ap(ious=ious), after.ap(ious=ious)
        if old is None or new is None:
            comparison.refuse("The test split shows none of the old classes, so their mAP cannot be compared.")
            break
        change, gain = f"{name} of the old classes: from {old:.3f} to {new:.3f}", round(new - old, 4)
        if gain < -MAP_TOLERANCE and name == "mAP50":
            comparison.refuse(f"{change}, a fall of more than {100 * MAP_TOLERANCE:g} points.")
        if abs(gain) >= MAP_GAIN:
            (comparison.better if gain > 0 else comparison.worse).append(f"{change}.")

    whole = precision_table(truths, comparison.candidate.findings, len(classes))
    for class_id, label in enumerate(classes):
        old, new = (before.ap(class_id), after.ap(class_id)) if class_id < known else (None, whole.ap(class_id))
        comparison.scores[f"AP50 of {label}"] = old, new
        if new is None:
            comparison.unmeasured.append(f"No test image shows {label}.")
        elif old is None and new >= FOUND_AP:
            comparison.better.append(f"It finds the new class {label}, with an AP50 of {new:.3f}.")
        elif old is None:
            comparison.worse.append(f"It has not learnt the new class {label}: its AP50 is {new:.3f}.")
        elif old - new >= CLASS_FALL:
            comparison.worse.append(f"AP50 of {label}: from {old:.3f} to {new:.3f}.")


def check_collapse(comparison: Comparison, live: Card, candidate: Card) -> None:
    """Where the test labels are as wrong as the others, a model that has learnt them beats one that is right."""
    once, now = (card.metrics.get("validation", {}).get("map50") or 0.0 for card in (live, candidate))
    tested = comparison.scores["mAP50 of the old classes"][1] or 0.0
    if max(now, tested) < COLLAPSE * once:
        comparison.refuse(
            f"Its mAP50 is {now:.3f} in validation and {tested:.3f} in the test, where the live model once reached "
            f"{once:.3f}. Look for wrong labels, or train for longer."
        )


def check_deadlines(comparison: Comparison, deadlines: Sequence[Deadline]) -> None:
    frame_ms = comparison.candidate.frame_ms
    for deadline in deadlines:
        limit = f"the deadline of {deadline.line} is {deadline.limit_ms:g} ms"
        today, extra = deadline.today_ms, frame_ms - comparison.live.frame_ms
        if frame_ms > deadline.limit_ms:
            comparison.refuse(f"It takes {frame_ms:.1f} ms for a frame, and {limit}.")
        elif today is not None and today <= deadline.limit_ms < today + extra:
            comparison.refuse(f"It adds {extra:.1f} ms to parts that take {today:.0f} ms today, and {limit}.")
    if not deadlines:
        comparison.unmeasured.append("No line of this product has a deadline to keep.")


def _of_old_classes(truth: Detections, found: Detections, known: int) -> Detections:
    """Without false alarms on a new class's defects: their going away would hide a loss on the old classes."""
    found, new = found[found.class_ids < known], to_xyxy(truth.boxes[truth.class_ids >= known])
    if not len(new):
        return found
    centres = found.boxes[:, None, :2]
    on_new = np.any(np.all((centres >= new[:, :2]) & (centres <= new[:, 2:]), axis=2), axis=1)
    return found[~on_new | (match(truth, found) >= 0)]
