"""From encoded images to verdicts, beside Ultralytics' nano models at the set's own size, in one run.

python -m benchmarks.speed MODEL SET [--large FOLDER]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import flawline
from benchmarks import peers
from benchmarks.figures import compare, rates, show
from flawline.data.conversion import convert
from flawline.images import find_images, read_header
from flawline.tiling import round_up

_PIXELS_A_ROUND = 400_000_000


def command(model, folder, firsts):
    """Notes the seconds to the first verdict."""
    words, began = [sys.executable, "-m", "flawline_cli", "inspect", model, folder, "--json"], time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        firsts.append(time.perf_counter() - began)
        return 1 + process.stdout.read().count(b"\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("set", type=Path)
    parser.add_argument("--large", type=Path, help="a folder of large JPEG frames, to set beside SAHI")
    arguments = parser.parse_args()
    model, images, firsts = flawline.load(arguments.model), list(find_images(arguments.set / "val")), []
    header, exports = read_header(images[0]), Path(tempfile.gettempdir(), "flawline-peer-exports")
    size, precision = round_up(max(header.width, header.height)), model.file.graph.precision
    exports.mkdir(exist_ok=True)

    def library(files):
        return rates(lambda: sum(1 for _ in model.inspect_many(files)))

    with tempfile.TemporaryDirectory() as scratch:
        convert(arguments.set, Path(scratch, "set"), "yolo")
        large = [arguments.large.absolute(), model.card.preprocessing.scale] if arguments.large else []
        peer = peers.ultralytics("yolo_speed.py", Path(scratch, "set"), size, exports, *large)
        (folder := Path(scratch, "many")).mkdir()
        copies = zip(range(_PIXELS_A_ROUND // (header.width * header.height)), cycle(images))
        files = [shutil.copy(image, folder / f"{number:06}{image.suffix}") for number, image in copies]
        ours = {f"Model.inspect_many, {precision}": library(files)}
        ours["flawline inspect --json, with start-up"] = rates(lambda: command(arguments.model, folder, firsts))

    print(f"Ultralytics {peer['version']} predict(), {size} px")
    compare(peer["predict"], ours, "images/s")
    print("Its bare graph in an asynchronous queue")
    compare(peer["bare"], ours, "images/s")
    show("First verdict of the command", firsts[1:], "s", digits=2)
    if arguments.large:
        print(f"Large frames at {model.card.preprocessing.scale:.0%} size")
        compare(peer["sliced"], {"Model.inspect_many": library(list(find_images(arguments.large)) * 4)}, "frames/s", 2)


if __name__ == "__main__":
    main()
