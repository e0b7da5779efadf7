"""Trains and evaluates through the command line, and prints a table row for each run.

Usage: FLAWLINE_DATA=DIR python benchmarks/accuracy.py "neu-det --minutes 10 --recipe yolov3" "wood --scale 0.5" ...
"""

import argparse
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flawline.modelfile import ModelFile

HEADS = [
    "run",
    "seconds",
    "crops",
    "parameters",
    "precision",
    "ms an image",
    "val mAP50",
    "mAP50",
    "mAP50-95",
    "escapes",
]


def flawline(cores, *arguments):
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "flawline_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > 1 or not done.stdout:
        raise RuntimeError(done.stderr)
    return done.stdout


def measure(run, cores, models):
    name, *options = run.split()
    folder, path = Path(os.environ["FLAWLINE_DATA"], name), models / (re.sub(r"\W+", "-", run) + ".flawline")
    began = time.monotonic()
    flawline(cores, "train", folder, "--out", path, *options)
    seconds = time.monotonic() - began
    test, file = json.loads(flawline(cores, "eval", path, folder, "--json")), ModelFile.read(path)
    metrics, precision = file.card.metrics, file.graph.precision
    return [
        run,
        f"{seconds:.0f}",
        f"{metrics['training']['crops_seen']:,}",
        f"{metrics['training']['parameters'] / 1e6:.2f} M",
        precision,
        f"{1000 / metrics['precisions'][precision]['images_per_second']:.1f}",
        *(f"{value:.3f}" for value in (metrics["validation"]["map50"], test["map50"], test["map50_95"])),
        "{count} of {of}".format(**test["escapes"]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="a data set's name, and options of `flawline train`")
    parser.add_argument(
        "--cores", type=int, default=2, help="for each run; as many run at once as the machine has room for"
    )
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir(), "flawline-models"))
    arguments = parser.parse_args()
    every, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue()
    for start in range(0, len(every) - arguments.cores + 1, arguments.cores):
        free.put(every[start : start + arguments.cores])

    def run_on_free_cores(run):
        cores = free.get()
        try:
            row = measure(run, cores, arguments.models)
        except RuntimeError as error:
            row = [run, f"failed: {error}"]
        free.put(cores)
        print("|", " | ".join(row), "|", flush=True)

    print("|", " | ".join(HEADS), "|", flush=True)
    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(run_on_free_cores, arguments.runs))


if __name__ == "__main__":
    main()
