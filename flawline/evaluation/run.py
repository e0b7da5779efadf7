"""Evaluating an exported model on a folder of labelled images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flawline.anomaly.folders import read_parts
from flawline.data.dataset import Sample, Split
from flawline.detections import Detections
from flawline.errors import FlawlineError, ImageError, suggest
from flawline.evaluation.metrics import Evaluation, evaluate
from flawline.model import Model
from flawline.threads import map_chunks

log = logging.getLogger(__name__)


def evaluate_folder(model: Model, folder: Path, split: Split | None) -> Evaluation:
    dataset = read_parts(folder, [split] if split else None, labelled=not model.card.is_anomaly)
    samples = _choose_split([sample for sample in dataset.samples if not sample.synthetic], split)
    if not samples:
        raise FlawlineError(f"{folder} has no labelled images to evaluate on{f' in a {split} split' if split else ''}.")
    return replace(evaluate_samples(model, samples), left_out=sum(problem.left_out for problem in dataset.problems))


def evaluate_samples(model: Model, samples: Sequence[Sample]) -> Evaluation:
    if not model.card.is_anomaly:
        require_known_classes(samples, model.classes)
    return evaluate(samples, detect_samples(model, samples), model.card.thresholds, model.card.view.rotated)


def detect_samples(model: Model, samples: Sequence[Sample]) -> list[Detections | ImageError]:
    findings = list(map_chunks(model.detect_many, [sample.image for sample in samples]))
    for sample, found in zip(samples, findings, strict=True):
        if isinstance(found, ImageError):
            log.warning("%s was not inspected: %s", sample.image, found)
    return findings


def require_known_classes(samples: Sequence[Sample], classes: list[str]) -> None:
    for sample in samples:
        for shape in sample.shapes:
            if shape.label not in classes:
                hint = suggest(shape.label, classes)
                raise FlawlineError(f'{sample.label_file}: the model has no class "{shape.label}". {hint}')


def _choose_split(samples: Sequence[Sample], wanted: Split | None) -> list[Sample]:
    present = {sample.split for sample in samples}
    split = wanted or next((name for name in ("test", "val", None, "train") if name in present), None)
    if split and not wanted:
        log.info("Evaluating on the %s split.", split)
    return [sample for sample in samples if sample.split == split]
