"""Shows that each recipe can learn at its published size: it trains on one batch of four small drawn images.

Usage: python -m benchmarks.overfit [RECIPE...]
"""

import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from flawline.data import read_dataset
from flawline.drawn_parts import DEFECTS, draw_part, voc_text
from flawline.images import encode_png
from flawline.recipes import RECIPES
from flawline.recipes.backbones import pretrained_weights
from flawline.training.budget import Budget
from flawline.training.loop import fit
from flawline.training.plan import make_plan
from flawline.training.sampler import Batch
from flawline.training.validation import Validation

SIDE = 96
SETTINGS = {"optimizer": "adamw", "learning_rate": 3e-4, "schedule": "cosine"}  # the published ones take days


def close_ups(folder):
    rng = np.random.default_rng(0)
    for number in range(4):
        picture, ((kind, edges),) = draw_part(rng, 1)
        left, top = (np.add(edges[:2], edges[2:]) - SIDE) // 2 + rng.integers(-20, 20, 2)
        (folder / f"{number}.png").write_bytes(encode_png(picture[top : top + SIDE, left : left + SIDE].copy()))
        (folder / f"{number}.xml").write_text(voc_text([(kind, np.subtract(edges, (left, top) * 2))]))
    return read_dataset(folder).samples


def overfit(recipe, samples):
    steps = 400 if recipe is RECIPES["fast"] else 100
    recipe = replace(recipe, pretrained=bool(pretrained_weights(recipe.backbone)))
    recipe = recipe if recipe.optimizer == "adamw" else replace(recipe, **SETTINGS)
    plan = make_plan(samples, list(DEFECTS), recipe)
    recipe, images = recipe.for_data(plan), Validation(samples, plan.classes, plan.preprocessing, plan.view, math.inf)
    labels = np.array([np.column_stack([truth.boxes, truth.class_ids]) for truth in images.truths], np.float32)
    batch = Batch(np.array([frame.image[..., None] for frame in images.frames]), labels)
    torch.manual_seed(0)
    net, always_the_same = recipe.build(1, len(DEFECTS)), SimpleNamespace(batch=lambda mosaics: batch)
    net = fit(net, recipe, always_the_same, images.score_net, Budget(math.inf, steps), lambda _: None).net
    return sum(weight.numel() for weight in net.parameters()), images.score_net(net)[0]


with tempfile.TemporaryDirectory() as scratch:
    samples = close_ups(Path(scratch))
    for name in sys.argv[1:] or RECIPES:
        parameters, map50 = overfit(RECIPES[name], samples)
        print(f"{name:<13} {parameters / 1e6:5.1f} M  mAP50 {map50:.2f}", flush=True)
