"""The verbs that need torch, which they import only when called."""

import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from flawline.errors import FlawlineError
from flawline.model import Model
from flawline.modelfile import ModelFile, Precision
from flawline.training.budget import Budget

if TYPE_CHECKING:
    from flawline.training.loop import Progress


def train(
    folder: str | os.PathLike[str],
    *,
    minutes: float = 5,
    recipe: str = "fast",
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

    `settings` change parts of the recipe, and `folds` cross-validates first, into `model.card.metrics["folds"]`.
    `steps` takes the clock's place, which makes a run repeatable. `precision` and `scale` (the model's pixels for
    each pixel of a frame) override what would be chosen from the data. Ctrl-C keeps the best model so far.
    """
    if not 0 < minutes < math.inf or (steps is not None and steps < 1):
        raise FlawlineError("The minutes and steps to train for must be above zero.")
    if scale is not None and not 0 < scale <= 1:
        raise FlawlineError(f"The scale is {scale}; expected above 0 and at most 1.")
    budget = Budget(math.inf if steps else time.monotonic() + 60 * minutes, steps)
    from flawline.data import read_for_training
    from flawline.training.train import Choices, train_model

    choices = Choices(recipe, size, settings or {}, seed, device, precision, scale, folds)
    return Model(train_model(read_for_training(Path(folder)), choices, budget, progress))


def export(
    model: str | os.PathLike[str], folder: str | os.PathLike[str], *, precision: Precision | None = None
) -> Model:
    """Export a model file's weights for this machine, measured on the folder's validation images."""
    from flawline.training.train import export_again

    return Model(export_again(ModelFile.read(Path(model)), Path(folder), precision))
