"""Trains and evaluates, and prints a table row for each run, with the mean and range over its seeds.

FLAWLINE_DATA=DIR python -m benchmarks.accuracy "neu-det --minutes 10" "neu-det --minutes 30 --peer 224" ...

A run is a set's name and options of `flawline train`. With `--peer SIZE` at its end, YOLO11n trains for the same
minutes at that image size, and its boxes go through Flawline's evaluation. Finished runs are kept, and not repeated.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import peers
from flawline import geometry
from flawline.data import read_dataset
from flawline.data.conversion import convert
from flawline.detections import Detections
from flawline.evaluation.coco import COCO_IOUS, precision_table
from flawline.modelfile import ModelFile

FORMATS = {
    "seconds": ".0f",
    "images seen": ",.0f",
    "val mAP50": ".3f",
    "mAP50": ".3f",
    "mAP50-95": ".3f",
    "escapes": ".0f",
    "images/s": ",.0f",
}


def flawline(*arguments):
    command = [sys.executable, "-m", "flawline_cli", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def ours(folder, options, seed, kept):
    if not kept.exists():
        began = time.monotonic()
        flawline("train", folder, "--out", kept.with_suffix(".flawline"), "--seed", seed, *options)
        seconds = time.monotonic() - began
        test = json.loads(flawline("eval", kept.with_suffix(".flawline"), folder, "--json"))
        kept.write_text(json.dumps(test | {"seconds": seconds}))
    test, file = json.loads(kept.read_text()), ModelFile.read(kept.with_suffix(".flawline"))
    metrics = file.card.metrics
    figures = [metrics["training"]["crops_seen"], metrics["validation"]["map50"], test["map50"], test["map50_95"]]
    speed = metrics["precisions"][file.graph.precision]["images_per_second"]
    return [test["seconds"], *figures, test["escapes"]["count"], speed]


def peer(folder, options, seed, kept):
    if not kept.exists():
        _, minutes, _, size = options
        with tempfile.TemporaryDirectory() as scratch:
            convert(folder, Path(scratch, "set"), "yolo")
            kept.write_text(
                json.dumps(peers.ultralytics("yolo_training.py", Path(scratch, "set"), minutes, size, seed))
            )
    run, dataset = json.loads(kept.read_text()), read_dataset(folder)
    classes = list(dataset.classes)
    rotated = any(shape.kind == "rotated" for sample in dataset.samples for shape in sample.shapes)

    def found_in(sample):
        if not (rows := run["findings"][f"{sample.split}/{sample.image.stem}"]):
            return Detections.empty()
        labels, scores, outlines = zip(*rows, strict=True)
        upright = geometry.from_xyxy(np.array(outlines)[:, ::2])
        boxes = np.array(list(map(geometry.enclosing_box, outlines))) if rotated else upright
        return Detections(boxes, np.array(scores), np.array(list(map(classes.index, labels))))

    def table(split):
        samples = [sample for sample in dataset.samples if sample.split == split]
        truths = [sample.truth(classes, rotated) for sample in samples]
        return precision_table(truths, list(map(found_in, samples)), len(classes))

    test = table("test")
    return [run["seconds"], run["images_seen"], table("val").ap(), test.ap(), test.ap(ious=COCO_IOUS)]


def cell(values, form):
    spread = f" ({min(values):{form}}-{max(values):{form}})" if len(values) > 1 and form == ".3f" else ""
    return f"{statistics.mean(values):{form}}{spread}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir(), "flawline-models"))
    arguments = parser.parse_args()
    arguments.keep.mkdir(exist_ok=True)
    print("| run |", " | ".join(FORMATS), "|", flush=True)
    for run in arguments.runs:
        (name, *options), stem = run.split(), re.sub(r"\W+", "-", run)
        measure, folder = peer if "--peer" in options else ours, Path(os.environ["FLAWLINE_DATA"], name)
        rows = [measure(folder, options, n, arguments.keep / f"{stem}-{n}.json") for n in range(arguments.seeds)]
        print(f"| {run} |", " | ".join(map(cell, zip(*rows, strict=True), FORMATS.values())), "|", flush=True)


if __name__ == "__main__":
    main()
