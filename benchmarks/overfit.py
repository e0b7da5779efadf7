"""Shows that each recipe can learn at its published size: it trains on four small drawn images and is scored on them.

Usage: python benchmarks/overfit.py [RECIPE...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import flawline
from flawline.drawn_parts import draw_part, voc_text
from flawline.images import encode_png
from flawline.recipes import RECIPES

SIDE = 64
# The published rates are meant for days of training.
SETTINGS = {"optimizer": "adamw", "learning_rate": 1e-3, "schedule": "cosine", "batch_size": 4, "mosaic": 0}


def write_close_ups(folder):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(4):
        picture, ((kind, edges),) = draw_part(rng, 1)
        left, top = (np.add(edges[:2], edges[2:]) - SIDE) // 2
        (folder / f"{number}.png").write_bytes(encode_png(picture[top : top + SIDE, left : left + SIDE].copy()))
        (folder / f"{number}.xml").write_text(voc_text([(kind, np.subtract(edges, (left, top) * 2))]))


with tempfile.TemporaryDirectory() as scratch:
    for split in ("train", "val"):
        write_close_ups(Path(scratch, split))
    for name in sys.argv[1:] or [name for name in RECIPES if name != "fast"]:
        model = flawline.train(scratch, recipe=name, size="paper", settings=SETTINGS, steps=300, precision="f32")
        metrics = model.card.metrics
        print(
            f"{name:<13} {metrics['training']['parameters'] / 1e6:5.1f} M  mAP50 {metrics['validation']['map50']:.2f}",
            flush=True,
        )
