"""From a folder of labelled images to a model file."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch

from flawline.baseline import baseline
from flawline.cuda import require_gpu
from flawline.data import fingerprint, read_for_training, train_val
from flawline.data.dataset import Dataset, Sample
from flawline.data.selection import divide, folds_of
from flawline.errors import FlawlineError
from flawline.evaluation.metrics import evaluate
from flawline.evaluation.run import evaluate_samples, require_known_classes
from flawline.evaluation.thresholds import fit_thresholds
from flawline.model import Model
from flawline.modelfile import Card, ModelFile, Precision
from flawline.recipes import find_recipe, load_net, with_settings
from flawline.recipes.backbones import pretrained_weights
from flawline.recipes.base import Net, Recipe
from flawline.training import export
from flawline.training.budget import Budget
from flawline.training.loop import Progress, Scores, fit
from flawline.training.memory import Memory
from flawline.training.plan import Plan, make_plan
from flawline.training.sampler import Sampler
from flawline.training.validation import Validation

log = logging.getLogger(__name__)

_VALIDATION_PIXELS_A_SECOND = 150_000  # of the budget; keeps validation to about a tenth of it
_VALIDATION_PIXELS = (10_000_000, 500_000_000)
_CUDA_EXPORT_SECONDS = 3.0
_LEARNT_LITTLE = 0.15  # mAP50


@dataclass(frozen=True)
class Choices:
    """What the user asked for; see `flawline.train`."""

    recipe: str
    size: Literal["small", "paper"] | None
    settings: Mapping[str, object]
    seed: int
    device: str | None
    precision: Precision | None
    scale: float | None
    folds: int | None


def train_model(dataset: Dataset, choices: Choices, budget: Budget, report: Callable[[Progress], None]) -> ModelFile:
    if choices.device == "cuda":
        require_gpu("Leave out --device to train on the CPU.")
    device = choices.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size = "small" if choices.recipe == "fast" else choices.size or ("paper" if device == "cuda" else "small")
    choices = replace(choices, device=device, size=size)
    export.check_precision(choices.precision)

    training, held_out = train_val(dataset, choices.seed)
    classes = sorted({shape.label for sample in training + held_out for shape in sample.shapes})
    if not any(sample.shapes for sample in training):
        raise FlawlineError("There are no labelled defects to learn from. `flawline data check` shows what there is.")
    with budget.catching_interrupt():
        metrics = {}
        if choices.folds:
            metrics["folds"] = _cross_validate(training + held_out, classes, choices, budget, report)
        return _train(training, held_out, classes, choices, budget, report, metrics)


def export_again(file: ModelFile, folder: Path, precision: Precision | None) -> ModelFile:
    """The same weights, with the precision and thresholds measured on this machine."""
    export.check_precision(precision)
    card = file.card
    _, held_out = train_val(read_for_training(folder), card.metrics["training"]["seed"])
    require_known_classes(held_out, card.classes)
    validation = Validation(held_out, card.classes, card.preprocessing, card.view, _VALIDATION_PIXELS[1])
    return finish(load_net(file), card, validation, Budget(math.inf), precision)


def validation_within(budget: Budget, samples: Sequence[Sample], plan: Plan) -> Validation:
    low, high = _VALIDATION_PIXELS
    allowance = min(max(budget.seconds_left * _VALIDATION_PIXELS_A_SECOND, low), high)
    return Validation(samples, plan.classes, plan.preprocessing, plan.view, allowance)


def reserving_time(validation: Validation, budget: Budget, fixed: float) -> Callable[[Net], Scores]:
    """The loop's way to validate, which learns how much of the budget must be kept back besides `fixed` seconds."""
    budget.reserve = fixed

    def validate(net: Net) -> Scores:
        began = time.monotonic()
        scores = validation.score_net(net)
        budget.reserve = fixed + 4 * (time.monotonic() - began)  # once more in torch, and for each precision
        return scores

    return validate


def export_seconds(net: torch.nn.Module, precision: Precision | None = None) -> float:
    return _CUDA_EXPORT_SECONDS if precision == "cuda" else _pace() * export.effort(net)


def _recipe(choices: Choices) -> Recipe:
    recipe = find_recipe(choices.recipe)
    return with_settings(recipe.small() if choices.size == "small" else recipe, choices.settings)


def _train(
    training: list[Sample],
    held_out: list[Sample],
    classes: list[str],
    choices: Choices,
    budget: Budget,
    report: Callable[[Progress], None],
    metrics: dict[str, Any],
) -> ModelFile:
    plan = make_plan(training, classes, _recipe(choices), choices.scale)
    recipe = _recipe(choices).for_data(plan)
    recipe = with_settings(recipe.for_gpu() if choices.device == "cuda" else recipe, choices.settings)  # the last word
    recipe = replace(recipe, rotated=plan.rotated, batch_size=max(recipe.batch_size, 2))  # as batch norm needs
    recipe = _announce(training, plan, recipe, choices)

    validation = validation_within(budget, held_out, plan)
    training_data, known = fingerprint(training + held_out), Memory.of(training, held_out)
    torch.manual_seed(choices.seed)
    net = recipe.build(plan.preprocessing.channels, len(classes)).to(choices.device)
    validate = reserving_time(validation, budget, export_seconds(net, choices.precision))
    fitted = fit(net, recipe, Sampler(training, plan, recipe, choices.seed), validate, budget, report)
    if budget.interrupted and not fitted.images_seen:
        raise KeyboardInterrupt  # an untrained model must not replace the file
    if budget.interrupted:
        log.info("Interrupted: keeping the best model so far. Ctrl-C again discards it.")
    facts = {
        "size": choices.size,
        "seed": choices.seed,
        "device": choices.device,
        "images": len(training),
        "crops_seen": fitted.images_seen,
        "parameters": sum(parameter.numel() for parameter in net.parameters()),
    }
    metrics = metrics | {"training": facts, "memory": known.to_json()}
    card = Card(choices.recipe, asdict(recipe), plan.preprocessing, plan.view, {}, metrics, training_data)
    return finish(fitted.net, card, validation, budget, choices.precision)


def _announce(training: Sequence[Sample], plan: Plan, recipe: Recipe, choices: Choices) -> Recipe:
    """Say what will be trained, and switch off what cannot be had or has no use."""
    good = sum(not sample.shapes for sample in training)
    name = choices.recipe if choices.recipe == "fast" else f"{choices.recipe} at {choices.size} size"
    device = str(choices.device).upper()
    log.info("Training %s on %d images (%d good) on the %s: %s.", name, len(training), good, device, plan)
    if recipe.pretrained and not pretrained_weights(recipe.backbone):
        log.warning("The model hub has no weights for %s. From scratch, it needs far longer to learn.", recipe.backbone)
        recipe = replace(recipe, pretrained=False)
    if choices.recipe != "fast":
        start = "pretrained on ImageNet; the rest has no published weights" if recipe.pretrained else "from scratch"
        log.info("The backbone is %s, %s.", recipe.backbone, start)
        if _recipe(choices).rotated and not plan.rotated:
            log.info("The labels are upright, so the angles stay at zero.")
    if untrained := set(plan.classes) - {shape.label for sample in training for shape in sample.shapes}:
        log.warning("No training image shows %s, so the model will not find it.", ", ".join(sorted(untrained)))
    if recipe.synthesis and (not good or plan.scratch_class is None):
        why = "no class is named like a scratch" if good else "there are no good images"
        log.info("Scratch synthesis is off: %s.", why)
        return replace(recipe, synthesis=False)
    return recipe


def _cross_validate(
    samples: list[Sample], classes: list[str], choices: Choices, budget: Budget, report: Callable[[Progress], None]
) -> dict[str, Any]:
    """Each fold is judged by a model that has neither trained nor fitted its thresholds on it."""
    folds = folds_of(samples, choices.folds or 0, choices.seed)
    scores: dict[str, list[float]] = {"map50": [], "map50_95": []}
    quicker = replace(choices, precision=choices.precision or "f32")
    for number, fold in enumerate(folds):
        log.info("Fold %d of %d", number + 1, len(folds))
        training, held_out = divide([sample for sample in samples if sample not in fold], choices.seed)
        with budget.shared(len(folds) + 1 - number):  # with the other folds and the final model
            file = _train(training, held_out, classes, quicker, budget, report, {})
        if budget.interrupted:
            raise FlawlineError("Interrupted during cross-validation, before there was a model to keep.")
        figures = evaluate_samples(Model(file), [sample for sample in samples if sample in fold]).to_json()
        for name, values in scores.items():
            values += [] if figures[name] is None else [figures[name]]
    return {
        name: {"mean": round(statistics.mean(values), 4), "spread": round(statistics.stdev(values), 4), "each": values}
        for name, values in scores.items()
    }


@cache
def _pace() -> float:
    """The seconds that exporting `fast` takes here. Like importing NNCF, it is mostly Python on one core."""
    began = time.monotonic()
    export.nncf()
    return min(max(5 * (time.monotonic() - began), 8.0), 25.0)


def finish(net: Net, card: Card, validation: Validation, budget: Budget, precision: Precision | None) -> ModelFile:
    trials = export.run_trials(net, validation, budget, precision)
    chosen = export.choose(trials)
    if chosen.map50 < _LEARNT_LITTLE:
        log.warning("The model has learnt too little for a line. Give it more --minutes, or more labelled images.")
    fitted = fit_thresholds(validation.truths, chosen.findings, len(validation.classes))
    thresholds = dict(zip(validation.classes, fitted, strict=True))
    metrics = {
        **card.metrics,
        "precisions": {trial.graph.precision: trial.to_json() for trial in trials},
        "validation": evaluate(validation.samples, chosen.findings, thresholds, card.view.rotated).to_json(),
        "baseline": baseline(
            [frame.image for frame in validation.frames], chosen.findings, list(map(bool, validation.truths))
        ),
    }
    weights = safetensors.torch.save({name: tensor.contiguous() for name, tensor in net.state_dict().items()})
    return ModelFile.pack(replace(card, thresholds=thresholds, metrics=metrics), chosen.graph, weights)
