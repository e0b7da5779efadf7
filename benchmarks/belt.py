"""Parts a minute, and how many get the right verdict, on a drawn 900x900 belt that jitters, stops and runs back.

One to nine ceramic washers are in view, each for 30 frames or more, and a quarter are defective. The times are those of
the whole commands, from start to exit. The video and the models are made once, and kept in FOLDER.

Usage: python -m benchmarks.belt FOLDER [--parts 2000] [--find background|model] [--minutes 3]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import flawline
from flawline.belts.drawn import DrawnBelt, Piece, Placed, journey
from flawline.drawn_parts import voc_text
from flawline.images import encode_jpeg
from flawline.video import writing_video

SIDE, SPEED, LANES, PITCH = 900, 30, 4, 160


def drawn_belt(count, seed, bad=0.25):
    """Parts come as they fit, some touching, so long as no more than nine are in view, even in part."""
    rng, parts, left = np.random.default_rng(seed), [], -PITCH
    ends = [0] * LANES
    while len(parts) < count:
        piece, lane = Piece.ceramic(rng, rng.integers(1, 3) * (rng.random() < bad)), rng.integers(LANES)
        left -= int(rng.uniform(0, 700) if rng.random() < 0.05 else rng.uniform(0, 200))
        left = min(left, ends[lane] - len(piece.mask), parts[-9].left - SIDE - PITCH if len(parts) >= 9 else 0)
        parts.append(Placed(piece, left, 40 + lane * 210 + int(rng.integers(30))))
        ends[lane] = left
    return DrawnBelt(parts, (SIDE, SIDE), seed=seed)


def write_video(path, count):
    belt = drawn_belt(count, seed=0)
    travels = list(journey(np.random.default_rng(0), SIDE - belt.parts[0].left, SPEED))
    with writing_video(path, 30) as write:
        for travel in travels:
            write(belt.frame(travel))
    parts = [[*np.add([p.left, p.top], len(p.piece.mask) / 2), bool(p.piece.defects)] for p in belt.parts]
    in_view = np.mean([len(belt.in_view(travel)) for travel in travels])
    path.with_suffix(".json").write_text(json.dumps({"parts": parts, "travels": travels, "in_view": in_view}))


def train(path, find, minutes):
    """On frames of other belts. For `model`, a box is a whole part and a frame is 416 px, as in the ceramic paper."""
    with tempfile.TemporaryDirectory() as scratch:
        for split, seed, frames in (("train", 1, 120), ("val", 2, 40)):
            belt = drawn_belt(8 * frames, seed, bad=0.4)
            Path(scratch, split).mkdir()
            for number, travel in enumerate(np.linspace(SIDE, -belt.parts[0].left, frames)):
                labels = []
                for part in belt.in_view(travel):
                    shows = any(0 < part.left + (box[0] + box[2]) / 2 < SIDE for _, box in part.piece.defects)
                    whole = ("defective" if shows else "good", (0, 0, *part.piece.mask.shape))
                    for kind, box in part.piece.defects if find == "background" else [whole]:
                        edges = np.add(box, [part.left, part.top] * 2).clip(0, SIDE)
                        labels += [(kind, tuple(edges))] if edges[2] - edges[0] > 0.3 * (box[2] - box[0]) else []
                Path(scratch, split, f"{number}.jpg").write_bytes(encode_jpeg(belt.frame(travel)))
                Path(scratch, split, f"{number}.xml").write_text(voc_text(labels))
        flawline.train(scratch, minutes=minutes, scale=416 / SIDE if find == "model" else None).save(path)


def timed(*arguments):
    began, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, "-m", "flawline_cli", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return done.stdout, time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def report(name, output, seconds, cpu, truth):
    """A part is right if exactly one verdict lies on it, and that is NG for a defective one and OK for the others."""
    parts, results = np.array(truth["parts"]), [json.loads(line) for line in output.splitlines()]
    verdicts = [[] for _ in parts]
    for result in results:
        if region := result.get("views", [result])[0]["region"]:
            travel = truth["travels"][int(result["source"].rpartition("#")[2]) - 1]
            centre = np.reshape(region, (2, 2)).mean(axis=0) - [travel, 0]
            verdicts[np.linalg.norm(parts[:, :2] - centre, axis=1).argmin()].append(result["verdict"])
    right = sum(given == ["NG" if bad else "OK"] for given, bad in zip(verdicts, parts[:, 2], strict=True))
    escapes = sum("OK" in given for given, bad in zip(verdicts, parts[:, 2], strict=True) if bad)
    print(
        f"{name}: {len(results):,} verdicts for {len(parts):,} parts, {right / len(parts):.2%} right,"
        f" {escapes} escapes, {seconds:.1f} s ({cpu:.1f} s of CPU), {60 * len(parts) / seconds:,.0f} parts a minute"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", type=int, default=2000)
    parser.add_argument("--find", choices=["background", "model"], default="background")
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    folder, find = arguments.folder.absolute(), arguments.find
    folder.mkdir(parents=True, exist_ok=True)
    video, model = folder / f"belt-{arguments.parts}.mp4", folder / f"{find}.flawline"
    if not model.exists():
        train(model, find, arguments.minutes)
    if not video.with_suffix(".json").exists():
        write_video(video, arguments.parts)
    truth = json.loads(video.with_suffix(".json").read_text())
    print(f"{len(truth['travels']):,} frames, with {truth['in_view']:.1f} parts in view on average")

    loaded = flawline.load(model)
    print(f"The model runs in {loaded.file.graph.precision}, at scale {loaded.card.preprocessing.scale:.2f}")

    good, line = ["good"] if find == "model" else [], [[SIDE // 2, 0], [SIDE // 2, SIDE]]
    options = ["--find", find, "--count-line", line, *(f"--good-class={name}" for name in good)]
    report("flawline inspect", *timed("inspect", model, video, "--json", *options), truth)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        cameras, parts = [{"name": "top", "source": str(video)}], {"find": find, "count_line": line}
        plant = {
            "products": {"washer": {"model": str(model), "good_classes": good}},
            "lines": [{"name": "belt", "product": "washer", "cameras": cameras, "parts": parts}],
            "gateway": {"listen": "127.0.0.1:0"},
            "console": {"listen": "127.0.0.1:0"},
        }
        (path := Path(scratch, "plant.yaml")).write_text(json.dumps(plant))
        _, seconds, cpu = timed("run", path, "--until-idle")
        report("flawline run", timed("results", path, "--json")[0], seconds, cpu, truth)


if __name__ == "__main__":
    main()
