"""An anomaly model beside Anomalib's PatchCore, on the same good images, from image files to scores, in one run.

Usage: python -m benchmarks.anomaly DIR [--peer-env DIR] [--coreset RATIO] [--good N]
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

import flawline
from flawline.data import read_dataset
from flawline.evaluation.metrics import auroc

PEER = ["anomalib==2.9.0", *(f"{name}=={version(name)}" for name in ("openvino", "nncf", "torch"))]
ROUNDS = 3


def run_flawline(training, held_out, test, steps):
    with tempfile.TemporaryDirectory() as folder:
        for split, images in (("train", training), ("val", held_out)):
            Path(folder, split).mkdir()
            for image in images:
                shutil.copy(image, Path(folder, split))
        began = time.perf_counter()
        model = flawline.train(folder, recipe="anomaly", steps=steps)
        seconds = time.perf_counter() - began
    rates = []
    for _ in range(1 + ROUNDS):
        began = time.perf_counter()
        scores = [result.score for result in model.inspect_many(test)]
        rates.append(len(test) / (time.perf_counter() - began))
    print(f"Flawline trained in {seconds:.0f} s. Its first pass, over sizes new to it, ran at {rates[0]:.1f} images/s.")
    return {f"Flawline, {model.file.graph.precision}": {"scores": scores, "rate": statistics.median(rates[1:])}}


def run_peer(environment, training, test, coreset):
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER], check=True)
    job = json.dumps({"train": training, "test": test, "coreset": coreset}, default=str)
    command = [python, Path(__file__).parent / "peers/patchcore.py"]
    peer = json.loads(subprocess.check_output(command, input=job, text=True).splitlines()[-1])
    print(f"Anomalib {peer['version']} fitted {peer['backbone']}, coreset {coreset:g}, in {peer['seconds']:.0f} s.")
    return {f"PatchCore, {name}": run for name, run in peer["runs"].items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-env", type=Path, default=Path(tempfile.gettempdir(), "flawline-anomalib"))
    parser.add_argument("--coreset", type=float, default=0.01, help="Anomalib's default of 0.1 is much slower")
    parser.add_argument("--good", type=int, help="train on a random choice of this many good images")
    parser.add_argument("--steps", type=int, help="for a quick trial; by default Flawline trains as it would")
    parser.add_argument("--split", default="test", help="to measure on")
    arguments = parser.parse_args()
    samples = read_dataset(arguments.folder).samples
    training, held_out = ([s.image for s in samples if s.split == split and not s.shapes] for split in ("train", "val"))
    training = sorted(random.Random(0).sample(training, arguments.good or len(training)))
    test, bad = zip(*((s.image, bool(s.shapes)) for s in samples if s.split == arguments.split), strict=True)

    ours = run_flawline(training, held_out, test, arguments.steps)
    theirs = run_peer(arguments.peer_env.absolute(), training, test, arguments.coreset)
    fastest = max(run["rate"] for run in theirs.values())
    print(f"{len(training)} good training images; {len(test)} {arguments.split} images, {sum(bad)} of them bad")
    for name, run in (theirs | ours).items():
        scores, rate = np.array(run["scores"], float), run["rate"]
        area = auroc(scores[~np.array(bad)], scores[np.array(bad)])
        print(f"{name:<28} AUROC {area:.3f} {rate:7.1f} images/s {rate / fastest:6.2f}x")


if __name__ == "__main__":
    main()
