"""`flawline inspect` beside Ultralytics' predict(), from image files to results, in one run.

Usage: python benchmarks/inspect_speed.py MODEL IMAGES [--peer-env DIR]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

import flawline
from flawline.images import find_images, read_header
from flawline.tiling import round_up

OPENVINO = version("openvino")
PEER = ["ultralytics==8.4.190", f"openvino=={OPENVINO}", "torch==2.14.*"]  # its export needs torch.jit
ROUNDS = 3


def time_command(model, folder):
    """Seconds to the first verdict, and images a second for the whole command, start-up included."""
    command = [sys.executable, "-m", "flawline_cli", "inspect", model, folder, "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        first = time.perf_counter() - began
        count = 1 + process.stdout.read().count(b"\n")
    return first, count / (time.perf_counter() - began)


def time_library(model, folder):
    began = time.perf_counter()
    return sum(1 for _ in model.inspect_many(find_images(folder))) / (time.perf_counter() - began)


def time_peer(environment, folder, size, scratch):
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER], check=True)
    command = [python, Path(__file__).with_name("ultralytics_peer.py").absolute(), folder, str(size), str(ROUNDS)]
    settings = os.environ | {"YOLO_CONFIG_DIR": str(scratch)}
    output = subprocess.run(command, cwd=scratch, env=settings, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def copies(images, count, folder):
    folder.mkdir()
    for number, image in zip(range(count), cycle(images)):
        shutil.copy(image, folder / f"{number:06}{image.suffix}")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=20_000, help="images for each round of Flawline")
    parser.add_argument("--peer-env", type=Path, default=Path(tempfile.gettempdir(), "flawline-ultralytics"))
    arguments = parser.parse_args()
    images, model = list(find_images(arguments.images)), flawline.load(arguments.model)
    header = read_header(images[0])
    size = round_up(max(header.width, header.height))

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        few = copies(images, arguments.count // 25, scratch / "few")
        many = copies(images, arguments.count, scratch / "many")
        peer = time_peer(arguments.peer_env.absolute(), few, size, scratch)
        firsts, rates = zip(*(time_command(arguments.model, many) for _ in range(ROUNDS)), strict=True)
        rows = {f"Ultralytics {peer['version']} {name}, {size} px": rates for name, rates in peer["rates"].items()}
        fastest_peer = max(map(statistics.median, rows.values()))
        rows[f"flawline inspect --json, {model.file.graph.precision}, with start-up"] = rates
        rows["Model.inspect_many"] = [time_library(model, many) for _ in range(ROUNDS)]

    for name, rates in rows.items():
        rate = statistics.median(rates)
        print(f"{name:<52} {rate:6.0f} images/s ({min(rates):.0f}-{max(rates):.0f})  {rate / fastest_peer:.2f}x")
    print(f"First verdict after {statistics.median(firsts):.2f} s ({min(firsts):.2f}-{max(firsts):.2f})")


if __name__ == "__main__":
    main()
