"""Setting a model's thresholds from a budget of escapes or of overkill."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from flawline.anomaly.folders import read_parts
from flawline.data import fingerprint
from flawline.data.dataset import Sample
from flawline.data.duplicates import file_digest, group_duplicates
from flawline.data.selection import MAX_DECODED_PIXELS
from flawline.detector import SCORE_FLOOR
from flawline.errors import FlawlineError
from flawline.evaluation import bounds
from flawline.evaluation.metrics import Evaluation, evaluate
from flawline.evaluation.run import detect_samples
from flawline.model import Model
from flawline.modelfile import Card, ModelFile
from flawline.training.memory import Memory
from flawline.verdicts import Threshold

log = logging.getLogger(__name__)

_LEAST_RATE = 1e-6


@dataclass(frozen=True)
class Target:
    """An escape is a bad part that is OK, and overkill a good one that is NG. REVIEW is neither."""

    kind: Literal["escape", "overkill"]
    rate: float
    confidence: float

    @classmethod
    def parse(cls, max_escape: float | str | None, max_overkill: float | str | None, confidence: float | str) -> Self:
        if (max_escape is None) == (max_overkill is None):
            raise FlawlineError("Give one budget: --max-escape or --max-overkill. For both, calibrate twice.")
        rate = _parse_rate(str(max_overkill if max_escape is None else max_escape), "The budget")
        if (sure := _parse_rate(confidence, "The confidence")) < 0.5:
            raise FlawlineError(f"The confidence is {confidence}; expected 50% or more, such as 0.95 or 95%.")
        return cls("overkill" if max_escape is None else "escape", rate, sure)

    @property
    def parts(self) -> str:
        return "bad" if self.kind == "escape" else "good"

    def __str__(self) -> str:
        mistake = "pass as OK" if self.kind == "escape" else "are NG"
        return (
            f"at most {percent(self.rate)} of {self.parts} parts {mistake}, with {percent(self.confidence)} confidence"
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    target: Target
    model: Model  # the new version
    threshold: float  # REVIEW starts here for a budget of escapes, and NG for one of overkill
    evaluation: Evaluation  # of the new version, on the parts that set it

    def to_json(self) -> dict[str, Any]:
        figures = self.evaluation.to_json()
        claim = self.model.card.metrics["calibration"][self.target.kind]
        return {"model": self.model.hash, **claim, **{key: figures[key] for key in ("escapes", "overkill", "verdicts")}}


class UnsupportedTargetError(FlawlineError):
    """The parts at hand cannot show the target. `evaluation` is the unchanged model's, on those parts."""

    def __init__(self, message: str, parts_needed: int, evaluation: Evaluation) -> None:
        super().__init__(message)
        self.parts_needed, self.evaluation = parts_needed, evaluation


def calibrate_folder(model: Model, folder: Path, target: Target) -> Calibration:
    samples = read_parts(folder, labelled=target.kind == "escape").samples
    return _calibrate(model, _untrained(model, samples, folder), target)


def recalibrated(file: ModelFile, like: Card, unseen: Sequence[Sample]) -> ModelFile:
    """A successor, held to the budgets that `like` was calibrated to. Raises UnsupportedTargetError."""
    for claim in like.metrics.get("calibration", {}).values():
        file = _calibrate(Model(file), unseen, Target(claim["kind"], claim["rate"], claim["confidence"])).model.file
    return file


def _calibrate(model: Model, samples: Sequence[Sample], target: Target) -> Calibration:
    findings = detect_samples(model, samples)
    used, samples = fingerprint(samples), [_as_known(sample, model.classes) for sample in samples]
    before = evaluate(samples, findings, model.card.thresholds, model.card.view.rotated)
    threshold = _threshold(before, target)
    thresholds = {label: _moved(old, threshold, target) for label, old in model.card.thresholds.items()}
    after = evaluate(samples, findings, thresholds, model.card.view.rotated)

    counts = after.to_json()["escapes" if target.kind == "escape" else "overkill"]
    claim = {
        **asdict(target),
        "threshold": threshold,
        "parts": counts["of"],
        "mistakes": counts["count"],
        "data": used,
        "from_model": model.hash,
    }
    claims = model.card.metrics.get("calibration", {}) | {target.kind: claim}
    metrics = model.card.metrics | {"validation": after.to_json(), "calibration": claims}
    card = replace(model.card, thresholds=thresholds, metrics=metrics)
    return Calibration(target, Model(ModelFile.pack(card, model.file.graph, model.file.weights)), threshold, after)


def _parse_rate(rate: float | str, name: str) -> float:
    """From 0.01 or "1%"."""
    text = str(rate).strip().replace(",", ".")
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not _LEAST_RATE <= value < 1:
        zero = " No number of parts can show a rate of zero." if value == 0 else ""
        raise FlawlineError(f"{name} is {rate}; expected a share from 0.000001 to below 1, such as 0.05 or 5%.{zero}")
    return round(value, 12)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _threshold(evaluation: Evaluation, target: Target) -> float:
    """One for all classes, since the claim is about parts, and a part is as bad as its strongest defect."""
    scores = evaluation.scores(bad=target.kind == "escape").tolist()
    allowed = bounds.mistakes_allowed(len(scores), target.rate, target.confidence)
    if target.kind == "escape":
        hopeless, why = sum(score < SCORE_FLOOR for score in scores), "The model sees nothing at all on"
    else:
        hopeless, why = sum(score >= 1 for score in scores), "The model gives its highest score to"
    if hopeless <= allowed and target.kind == "escape":
        good = evaluation.scores(bad=False).tolist()
        return bounds.without_needless_escapes(bounds.highest_catching(scores, allowed), good, scores)
    if hopeless <= allowed:
        return bounds.lowest_rejecting(scores, allowed)

    needed = bounds.parts_needed(target.rate, target.confidence, hopeless)
    least = math.ceil(1000 * bounds.upper_bound(hopeless, len(scores), target.confidence)) / 1000
    sentences = [
        f"The data cannot show that {target}.",
        f"{why} {hopeless} of the {target.parts} parts, whatever the threshold." if hopeless else "",
        f"That takes {needed:,} {target.parts} parts that the model has not trained on"
        f"{', with no more such mistakes' if hopeless else ''}, and there are {len(scores):,} outside the test split.",
        f"They support a budget of {percent(least)} or more." if least < 1 else "",
    ]
    raise UnsupportedTargetError(" ".join(filter(None, sentences)), needed, evaluation)


def _moved(old: Threshold, threshold: float, target: Target) -> Threshold:
    """The other end of the band only gives way, so that a claim made for it before still holds."""
    if target.kind == "escape":
        return Threshold(max(old.ng, threshold), threshold)
    return Threshold(threshold, min(old.review, threshold))


def _untrained(model: Model, samples: Sequence[Sample], folder: Path) -> list[Sample]:
    """One of each picture that the model has not learnt from, under any name. A copy is no further evidence."""
    memory = Memory.from_card(model.card)
    real = [sample for sample in samples if not sample.synthetic]
    uses = {sample: memory.use_of(file_digest(sample.image).hex()) for sample in real}
    if not memory.whole:  # any image outside val/ may have been trained on
        uses = {sample: use or ("val" if sample.split == "val" else "train") for sample, use in uses.items()}
    groups = group_duplicates(real, decode=sum(math.prod(sample.size) for sample in real) <= MAX_DECODED_PIXELS)
    fresh = [group for group in groups if all(uses[sample] != "train" for sample in group)]
    kept = [sample for group in fresh for sample in {bool(each.shapes): each for each in group}.values()]
    if not kept:
        cause = "has trained on all of these images" if memory.whole else "has no record of what it trained on"
        raise FlawlineError(f"The model {cause}. Put parts that it has not trained on into {folder / 'val'}.")
    log.info("Calibrating on %d of %d images; training images and copies are left out.", len(kept), len(real))
    return kept


def _as_known(sample: Sample, classes: list[str]) -> Sample:
    """A defect of a class that the model does not know still makes a bad part."""
    shapes = (shape if shape.label in classes else replace(shape, label=classes[0]) for shape in sample.shapes)
    return replace(sample, shapes=tuple(shapes))
