"""Training on from a model's weights, with room for new classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import safetensors.torch
import torch

from flawline.modelfile import Card, ModelFile
from flawline.recipes import recipe_of
from flawline.recipes.base import Net, Recipe

Item = TypeVar("Item")

_LEARNING_RATE = 0.5  # of the recipe's
_NEW_SHARE = 0.25  # of the crops, which repeating the new images aims at
_MOST_REPEATS = 4
_SMALLEST_BATCH = 8  # for one worker, whose batch norm sees only its own crops


def widened(file: ModelFile, new_classes: int) -> Net:
    """The model's network, with untrained outputs for more classes after its own."""
    card = file.card
    net = recipe_of(card).build(card.preprocessing.channels, len(card.classes) + new_classes)
    weights = net.state_dict()
    with torch.no_grad():
        for name, learnt in safetensors.torch.load(file.weights).items():
            if learnt.shape == weights[name].shape:
                weights[name].copy_(learnt)
            else:  # in every recipe, a head's rows are a group for each anchor, and a group ends with the classes
                groups = (len(weights[name]) - len(learnt)) // new_classes
                weights[name].unflatten(0, (groups, -1))[:, :-new_classes] = learnt.unflatten(0, (groups, -1))
    return net


def gentler(card: Card, workers: int = 1, touch_up: bool = False) -> Recipe:
    """The model's recipe for a trained network, with the batch divided among the workers.

    A `touch_up` is too short to unlearn mosaics again at its end, which on rolled steel costs three points of mAP50.
    """
    recipe = replace(recipe_of(card), mosaic=0) if touch_up else recipe_of(card)
    batch_size = max(recipe.batch_size // workers, min(recipe.batch_size, _SMALLEST_BATCH))
    return replace(recipe, learning_rate=recipe.learning_rate * _LEARNING_RATE, batch_size=batch_size)


def emphasised(old: Sequence[Item], new: Sequence[Item]) -> list[Item]:
    """A few corrections would drown among the images that the model has already learnt."""
    wanted = round(len(old) * _NEW_SHARE / (1 - _NEW_SHARE) / max(len(new), 1))
    return [*old, *list(new) * min(max(wanted, 1), _MOST_REPEATS)]
