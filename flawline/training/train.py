"""From a folder of labelled images to a model file."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.torch
import torch

from flawline.data import fingerprint, read_dataset, train_val
from flawline.data.dataset import Sample
from flawline.data.selection import require_usable
from flawline.errors import FlawlineError
from flawline.evaluation.metrics import evaluate
from flawline.evaluation.run import log_problems, require_known_classes
from flawline.evaluation.thresholds import fit_thresholds
from flawline.modelfile import Card, ModelFile, Precision
from flawline.recipes import find_recipe
from flawline.recipes.base import Net
from flawline.training import export
from flawline.training.budget import Budget
from flawline.training.loop import Progress, fit
from flawline.training.plan import make_plan
from flawline.training.sampler import Sampler
from flawline.training.validation import Validation

log = logging.getLogger(__name__)

_VALIDATION_PIXELS_A_SECOND = 150_000  # of the budget; keeps validation to about a tenth of it
_VALIDATION_PIXELS = (10_000_000, 500_000_000)


def train_model(
    folder: Path,
    budget: Budget,
    *,
    recipe_name: str,
    seed: int,
    device: str | None,
    precision: Precision | None,
    scale: float | None,
    report: Callable[[Progress], None],
) -> ModelFile:
    recipe_type = find_recipe(recipe_name)
    if device == "cuda" and not torch.cuda.is_available():
        raise FlawlineError("No CUDA device is available. Leave out --device to train on the CPU.")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    export.check_precision(precision)

    training, held_out = _read(folder, seed)
    classes = sorted({shape.label for sample in training + held_out for shape in sample.shapes})
    _check_classes(folder, training, classes)
    plan = make_plan(training, classes, scale)
    good = sum(not sample.shapes for sample in training)
    log.info(
        "Training %s on %d images (%d good) on the %s: %s.", recipe_name, len(training), good, device.upper(), plan
    )

    allowance = min(
        max(budget.seconds_left * _VALIDATION_PIXELS_A_SECOND, _VALIDATION_PIXELS[0]), _VALIDATION_PIXELS[1]
    )
    validation = Validation(held_out, classes, plan.preprocessing, plan.view, allowance)
    training_data = fingerprint(training + held_out)
    recipe = recipe_type.for_data(plan)
    torch.manual_seed(seed)
    net = recipe.build(plan.preprocessing.channels, len(classes), pretrained=True).to(device)

    def validate(net: Net) -> tuple[float, float]:
        began = time.monotonic()
        scores = validation.score_net(net)
        budget.reserve = fixed_cost + 4 * (time.monotonic() - began)  # once more in torch, and for each precision
        return scores

    fixed_cost = budget.reserve = _fixed_cost_of_export()
    with budget.catching_interrupt():
        fitted = fit(net, recipe, Sampler(training, plan, seed), validate, budget, report)
        if budget.interrupted:
            log.info("Interrupted: keeping the best model so far. Ctrl-C again discards it.")
        facts = {"seed": seed, "device": device, "images": len(training), "crops_seen": fitted.images_seen}
        card = Card(recipe_name, asdict(recipe), plan.preprocessing, plan.view, {}, {"training": facts}, training_data)
        return _finish(fitted.net, card, validation, budget, precision)


def export_again(file: ModelFile, folder: Path, precision: Precision | None) -> ModelFile:
    """The same weights, with the precision and thresholds measured on this machine."""
    export.check_precision(precision)
    card = file.card
    net = find_recipe(card.recipe)(**card.settings).build(card.preprocessing.channels, len(card.classes), False)
    net.load_state_dict(safetensors.torch.load(file.weights))
    _, held_out = _read(folder, card.metrics["training"]["seed"])
    require_known_classes(held_out, card.classes)
    validation = Validation(held_out, card.classes, card.preprocessing, card.view, _VALIDATION_PIXELS[1])
    return _finish(net, card, validation, Budget(math.inf), precision)


def _read(folder: Path, seed: int) -> tuple[list[Sample], list[Sample]]:
    dataset = require_usable(read_dataset(folder, splits=("train", "val")))
    log_problems(dataset.problems)
    return train_val(dataset, seed)


def _check_classes(folder: Path, training: Sequence[Sample], classes: list[str]) -> None:
    if not classes:
        raise FlawlineError(f"{folder} has no labelled defects to learn from. `flawline data check` shows what it has.")
    if untrained := set(classes) - {shape.label for sample in training for shape in sample.shapes}:
        log.warning("No training image shows %s, so the model will not find it.", ", ".join(sorted(untrained)))


def _fixed_cost_of_export() -> float:
    """In seconds. Like importing NNCF, it is mostly Python on one core, so that import tells this machine's pace."""
    began = time.monotonic()
    export.nncf()
    return min(max(5 * (time.monotonic() - began), 8.0), 25.0)


def _finish(net: Net, card: Card, validation: Validation, budget: Budget, precision: Precision | None) -> ModelFile:
    trials = export.run_trials(net, validation, budget, precision)
    chosen = export.choose(trials)
    fitted = fit_thresholds(validation.truths, chosen.findings, len(validation.classes))
    thresholds = dict(zip(validation.classes, fitted, strict=True))
    metrics = {
        **card.metrics,
        "precisions": {trial.graph.precision: trial.to_json() for trial in trials},
        "validation": evaluate(validation.samples, chosen.findings, thresholds).to_json(),
    }
    weights = safetensors.torch.save({name: tensor.contiguous() for name, tensor in net.state_dict().items()})
    return ModelFile.pack(replace(card, thresholds=thresholds, metrics=metrics), chosen.graph, weights)
