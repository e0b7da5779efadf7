"""Times each command and each RPC on a labelled set, and on ten times as much.

python -m benchmarks.commands MODEL SET [--images N]

The images are the set's, repeated, and each copy has a mark of its own so that none counts as a duplicate.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections import defaultdict
from pathlib import Path

import grpc
import numpy as np

from flawline.data import read_dataset
from flawline.images import encode_jpeg, load_pixels
from flawline.v1 import inspection_pb2 as inspection
from flawline.v1 import inspection_pb2_grpc, labels_pb2, labels_pb2_grpc, lines_pb2, lines_pb2_grpc, models_pb2
from flawline.v1.models_pb2_grpc import ModelServiceStub
from flawline_services.plant import load_plant
from flawline_services.running import running_plant

_PLANT = """\
products: {p: {model: model.flawline}}
gateway: {listen: 127.0.0.1:0}
lines: [{name: a, product: p, cameras: [{name: top, source: set/test}]}]
"""
COMMANDS = [
    "--help",
    "data check set",
    "data check set --sheet sheet.jpg",
    "data convert set coco --to coco",
    "data convert coco yolo --to yolo",
    "inspect model.flawline set --json",
    "inspect model.flawline set --annotate marked",
    "eval model.flawline set --json",
    "eval model.flawline set --report report.html",
    "calibrate model.flawline set --max-escape 10%",
    "check plant.yaml",
    "run plant.yaml --until-idle",
    "results plant.yaml",
    "results plant.yaml --json",
    "results plant.yaml --csv",
    "results plant.yaml --summary",
    "results plant.yaml --evidence evidence",
    "replay plant.yaml top/0.jpg --report replay.html",
    "reindex plant.yaml",
    "labels import plant.yaml p set",
    "labels export plant.yaml p labels",
    "models list plant.yaml p",
]


def write_set(samples, folder, count):
    rng = np.random.default_rng(0)
    for number, sample in zip(range(count), itertools.cycle(samples)):
        split = folder / ("test", "train", "test", "val")[number % 4]
        split.mkdir(parents=True, exist_ok=True)
        pixels = load_pixels(sample.image)
        patch = np.atleast_3d(pixels)[:32, :128]
        patch[:] = rng.integers(0, 255, (4, 16, 1)).repeat(8, axis=0).repeat(8, axis=1)[:, : patch.shape[1]]
        (split / f"{number}.jpg").write_bytes(encode_jpeg(pixels))
        shutil.copyfile(sample.label_file, split / f"{number}.xml")


def time_command(command, folder):
    if command.startswith("reindex"):
        for file in folder.glob("plant-data/index.sqlite*"):
            file.unlink()
    began, words = time.perf_counter(), [sys.executable, "-m", "flawline_cli", *command.split()]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    return f"refused: {done.stderr.strip()}" if done.returncode > 1 else f"{time.perf_counter() - began:.1f} s"


def time_calls(folder):
    """Those that only read. `pipeline.py` times Inspect."""
    plant = load_plant(folder / "plant.yaml")
    with running_plant(plant, threading.Event()) as running, grpc.insecure_channel(running.gateway) as channel:
        results = inspection_pb2_grpc.InspectionServiceStub(channel)
        labels, lines = labels_pb2_grpc.LabelServiceStub(channel), lines_pb2_grpc.LineServiceStub(channel)
        (first,) = results.ListResults(inspection.ListResultsRequest(page_size=1)).results
        calls = {
            "GetResult": lambda: results.GetResult(inspection.GetResultRequest(result_id=first.result_id)),
            "ListResults": lambda: results.ListResults(inspection.ListResultsRequest()),
            "WatchResults, first": lambda: next(results.WatchResults(inspection.WatchResultsRequest())),
            "ListLines": lambda: lines.ListLines(lines_pb2.ListLinesRequest()),
            "ListLabelQueue": lambda: labels.ListLabelQueue(labels_pb2.ListLabelQueueRequest(product="p")),
            "ListModels": lambda: ModelServiceStub(channel).ListModels(models_pb2.ListModelsRequest(product="p")),
        }
        for name, call in calls.items():
            yield name, f"{1000 * np.median(timeit.repeat(call, number=1, repeat=5)):.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("set", type=Path, help="with Pascal VOC labels")
    parser.add_argument("--images", type=int, default=400)
    arguments, rows = parser.parse_args(), defaultdict(list)
    for count in (arguments.images, 10 * arguments.images):
        with tempfile.TemporaryDirectory() as name:
            write_set(read_dataset(arguments.set).samples, (folder := Path(name)) / "set", count)
            shutil.copy(arguments.model, folder / "model.flawline")
            (folder / "plant.yaml").write_text(_PLANT)
            for command in COMMANDS:
                rows[f"`{command}`"].append(time_command(command, folder))
            for call, figure in time_calls(folder):
                rows[call].append(figure)
    print(f"| | {arguments.images:,} images | {10 * arguments.images:,} images |\n|---|---|---|")
    for name, figures in rows.items():
        print("|", " | ".join([name, *figures]), "|")


if __name__ == "__main__":
    main()
