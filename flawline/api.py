"""The verbs that make models. They import torch and the like only when called."""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from flawline.errors import FlawlineError
from flawline.model import Model, load
from flawline.modelfile import ModelFile, Precision
from flawline.training.budget import Budget
from flawline.verdicts import ANOMALY

if TYPE_CHECKING:
    from flawline.evaluation.calibration import Calibration
    from flawline.training.loop import Progress

log = logging.getLogger(__name__)


def train(
    folder: str | os.PathLike[str],
    *,
    minutes: float = 5,
    recipe: str | None = None,
    size: Literal["small", "paper"] | None = None,
    settings: Mapping[str, object] | None = None,
    folds: int | None = None,
    seed: int = 0,
    device: Literal["cpu", "cuda"] | None = None,
    precision: Precision | None = None,
    scale: float | None = None,
    steps: int | None = None,
    progress: "Callable[[Progress], None]" = lambda _: None,
) -> Model:
    """Train on a folder of labelled images, and return the exported model within `minutes`.

    The recipe is "fast" by default, or "anomaly" for good parts only, which need no labels.
    `settings` change parts of the recipe, and `folds` cross-validates first, into `model.card.metrics["folds"]`.
    `steps` takes the clock's place, which makes a run repeatable. `precision` and `scale` (the model's pixels for
    each pixel of a frame) override what would be chosen from the data. Ctrl-C keeps the best model so far.
    """
    if not 0 < minutes < math.inf or (steps is not None and steps < 1):
        raise FlawlineError("The minutes and steps to train for must be above zero.")
    if scale is not None and not 0 < scale <= 1:
        raise FlawlineError(f"The scale is {scale}; expected above 0 and at most 1.")
    budget = Budget(math.inf if steps else time.monotonic() + 60 * minutes, steps)
    from flawline.anomaly.folders import read_parts
    from flawline.anomaly.train import train_anomaly
    from flawline.recipes import find_recipe, with_settings
    from flawline.training.train import Choices, train_model

    if recipe and recipe != ANOMALY:  # a mistake should not wait for a large set to be read
        with_settings(find_recipe(recipe), settings or {})
    dataset = read_parts(Path(folder), labelled=recipe not in (None, ANOMALY))
    recipe = recipe or ("fast" if dataset.classes else ANOMALY)
    choices = Choices(recipe, size, settings or {}, seed, device, precision, scale, folds)
    return Model((train_anomaly if recipe == ANOMALY else train_model)(dataset, choices, budget, progress))


def export(
    model: str | os.PathLike[str], folder: str | os.PathLike[str], *, precision: Precision | None = None
) -> Model:
    """Export a model file's weights for this machine, measured on the folder's validation images."""
    from flawline.anomaly.train import export_anomaly
    from flawline.training.train import export_again

    file = ModelFile.read(Path(model))
    if "calibration" in file.card.metrics:
        log.warning("The new graph gets default thresholds, as its scores may differ. Calibrate it again.")
        metrics = {name: value for name, value in file.card.metrics.items() if name != "calibration"}
        file = replace(file, card=replace(file.card, metrics=metrics))
    return Model((export_anomaly if file.card.is_anomaly else export_again)(file, Path(folder), precision))


def calibrate(
    model: Model | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    max_escape: float | str | None = None,
    max_overkill: float | str | None = None,
    confidence: float | str = 0.95,
) -> "Calibration":
    """Set thresholds from one budget, such as 0.01 or "1%". The new version is the outcome's `model`.

    It uses neither the test split nor images that the model trained on, and raises FlawlineError if too few remain.
    """
    from flawline.evaluation.calibration import Target, calibrate_folder

    target = Target.parse(max_escape, max_overkill, confidence)
    return calibrate_folder(model if isinstance(model, Model) else load(model), Path(folder), target)
