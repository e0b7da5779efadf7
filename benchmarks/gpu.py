"""Training and inspecting on a GPU, beside Ultralytics on the same card.

python -m benchmarks.gpu SET [--steps N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import flawline
from benchmarks import peers
from benchmarks.figures import compare, rates
from flawline.data import read_dataset
from flawline.data.conversion import convert
from flawline.threads import cores
from flawline.tiling import round_up

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("set", type=Path)
parser.add_argument("--steps", type=int, default=4000)
arguments = parser.parse_args()
samples = [sample for sample in read_dataset(arguments.set).samples if sample.split == "train"]
with tempfile.TemporaryDirectory() as scratch:
    convert(arguments.set, Path(scratch, "set"), "yolo")
    peer = peers.ultralytics("yolo_gpu.py", Path(scratch, "set"), size := round_up(max(samples[0].size)))

stamps = []
model = flawline.train(
    arguments.set, steps=arguments.steps, precision="cuda", progress=lambda _: stamps.append(time.perf_counter())
)
batch, quarter, side = model.card.settings["batch_size"], arguments.steps // 4, model.card.view.reach
training = batch * quarter / np.diff(stamps[quarter - 1 :: quarter])  # with validation, and without the warm-up
encoded = [sample.image.read_bytes() for sample in samples] * 16
inspecting = rates(lambda: sum(1 for _ in model.inspect_many(encoded)))

print(f"{torch.cuda.get_device_name()}, {cores()} cores, torch {torch.__version__}, Ultralytics {peer['version']}")
print(f"Training; the peer's images have {size} px")
compare(peer["training"], {f"Flawline, batch {batch}, crops of {side} px": training.tolist()}, "images/s")
print(f"Encoded images to results; Flawline's model has mAP50 {model.evaluate(arguments.set).to_json()['map50']}")
compare(peer["inspecting"], {"Flawline, inspect_many": inspecting}, "images/s")
