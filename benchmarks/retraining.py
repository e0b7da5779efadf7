"""Retraining on neu-det, through the command line and gRPC.

Usage: FLAWLINE_DATA=DIR python -m benchmarks.retraining story|speed

story: a line on Kafka, Ray Serve, MinIO and PostgreSQL runs a model of five classes. Labels of the sixth arrive over
       gRPC, a scheduled Ray Train job retrains, and shadow, promotion and rollback follow, all under traffic.
speed: retraining after 10% more labels, against a fresh training that gets three times as long.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, groupby
from pathlib import Path

import grpc

from flawline.data import read_dataset
from flawline.model import Model
from flawline.v1 import labels_pb2, models_pb2
from flawline.v1.inspection_pb2 import InspectRequest
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline.v1.labels_pb2_grpc import LabelServiceStub
from flawline.v1.models_pb2_grpc import ModelServiceStub
from flawline.v1.results_pb2 import Box
from flawline_services.access import Role, Tokens
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from flawline_services.stack import Stack
from flawline_services.store import open_store

COMMAND = [sys.executable, "-m", "flawline_cli"]
PLANT = """
products:
  steel: {{model: first.flawline, retraining: {{{retraining}}}}}
gateway: {{listen: 127.0.0.1:0}}
console: {{listen: 127.0.0.1:0}}
lines:
  - {{name: line-1, product: steel, cameras: [{{name: top}}]}}
"""
PARTS_A_SECOND = 5
PARTS_A_STAGE = 50  # in shadow, after the promotion, and after the rollback


def flawline(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True).stdout


def timed(*arguments):
    began = time.monotonic()
    return flawline(*arguments), time.monotonic() - began


def copy(samples, folder):
    for sample in samples:
        (folder / sample.split).mkdir(parents=True, exist_ok=True)
        for file in (sample.image, sample.label_file):
            shutil.copy(file, folder / sample.split)
    return folder


def first_model(samples, work, options):
    folder = copy(samples, work / "old")
    if options.first:
        shutil.copy(options.first, work / "first.flawline")
    else:
        flawline("train", folder, "--out", work / "first.flawline", "--minutes", options.train_minutes)
    return folder


def speed(data, work, options):
    samples = read_dataset(data).samples
    known = [sample for sample in samples if sample.split != "test"]
    late = set(random.Random(0).sample(known, round(len(known) / 11)))
    old = first_model([sample for sample in samples if sample not in late], work, options)
    (plant := work / "plant.yaml").write_text(PLANT.format(retraining=""))
    for folder in (old, copy(late, work / "new")):
        flawline("labels", "import", plant, "steel", folder)
    _, fresh_s = timed("train", data, "--out", work / "fresh.flawline", "--minutes", options.train_minutes)
    printed, retrained_s = timed("retrain", plant, "steel", "--minutes", fresh_s / 180, "--json")
    gate = json.loads(printed)
    registry = Registry(open_store(load_plant(plant)), "steel")
    (work / "retrained.flawline").write_bytes(registry.load(gate["model"]).content)

    print(f"{len(late)} images are new to {len(known) - len(late)}. Gate: {' '.join(gate['reasons']) or 'passed'}\n")
    print("| model | seconds | val mAP50 | test mAP50 | test mAP50-95 | escapes |\n|---|---|---|---|---|---|")
    for name, seconds in (("first", ""), ("fresh", f"{fresh_s:.0f}"), ("retrained", f"{retrained_s:.0f}")):
        val, test = (
            json.loads(flawline("eval", work / f"{name}.flawline", data, "--split", split, "--json"))
            for split in ("val", "test")
        )
        figures = " | ".join(f"{value:.3f}" for value in (val["map50"], test["map50"], test["map50_95"]))
        print(f"| {name} | {seconds} | {figures} | {test['escapes']['count']} of {test['escapes']['of']} |")


def story(data, work, options):
    samples = read_dataset(data).samples
    new = [sample for sample in samples if any(shape.label == options.new_class for shape in sample.shapes)]
    old = first_model([sample for sample in samples if sample not in new], work, options)
    images = [sample.image.read_bytes() for sample in samples if sample.split == "test"]
    random.Random(0).shuffle(images)

    with ExitStack() as cleanup:
        cleanup.callback((stack := Stack(work / "stack")).down)
        retraining = f'schedule: "* * * * *", workers: 2, minutes: {options.retrain_minutes}'
        (plant := work / "plant.yaml").write_text(PLANT.format(retraining=retraining) + stack.up())
        flawline("labels", "import", plant, "steel", old)
        store = open_store(load_plant(plant))
        registry, token = Registry(store, "steel"), Tokens(store).create("benchmark", Role.ENGINEER)

        run = cleanup.enter_context(subprocess.Popen([*COMMAND, "run", plant], stdout=subprocess.PIPE, text=True))
        cleanup.callback(run.terminate)
        address = next(line.split()[1] for line in run.stdout if line.startswith("gateway: "))
        channel = cleanup.enter_context(grpc.insecure_channel(address))
        call = {"metadata": [("authorization", f"Bearer {token}")], "timeout": 120}
        answers, stop = [], threading.Event()
        traffic = cleanup.enter_context(ThreadPoolExecutor(1)).submit(send_parts, channel, call, images, answers, stop)
        cleanup.callback(stop.set)
        models = ModelServiceStub(channel)

        def wait_for(condition):
            deadline = time.monotonic() + 60 * options.retrain_minutes + 600
            while not condition():
                if traffic.done() or time.monotonic() > deadline:
                    raise SystemExit(f"The story has stopped: {traffic.done() and traffic.exception()}")
                time.sleep(0.5)

        def serve(model):
            since = len(answers)
            wait_for(lambda: sum(result.model == model for result, _ in answers[since:]) >= PARTS_A_STAGE)

        wait_for(lambda: answers and 10 < time.time() % 60 < 45)  # so that no run starts on half of the labels
        added = LabelServiceStub(channel).AddLabels(map(label_request, new), **call).added
        wait_for(lambda: len(registry.versions()) > 1)
        first, candidate = registry.versions()
        print(f"\n{added} images with {options.new_class} were labelled over gRPC.")
        print(json.dumps(registry.load(candidate.model).card.metrics["training"]))
        for name, pair in candidate.gate["scores"].items():
            print(f"{name}: {pair['live']} -> {pair['candidate']}")
        print("Gate:", " ".join(candidate.gate["reasons"]) or "passed", flush=True)
        if options.report:
            options.report.write_bytes(registry.gate_page(candidate.model))

        listing = models_pb2.ListModelsRequest(product="steel")
        if candidate.gate["passed"]:
            wait_for(lambda: models.ListModels(listing, **call).shadow.parts >= PARTS_A_STAGE)
            print("Shadow:", " ".join(str(models.ListModels(listing, **call).shadow).split()))
            models.PromoteModel(models_pb2.PromoteModelRequest(product="steel"), **call)
            serve(candidate.model)
            models.RollBackModel(models_pb2.RollBackModelRequest(product="steel"), **call)
            serve(first.model)
        stop.set()
        traffic.result()
        recorded = list(map(json.loads, flawline("results", plant, "--json").splitlines()))
        learnt = any(options.new_class in sentence for sentence in candidate.gate["better"])
        return account_for(answers, recorded, images, registry) and candidate.gate["passed"] and learnt


def send_parts(channel, call, images, answers, stop):
    for number in count():
        request = InspectRequest(line="line-1", idempotency_key=str(number), image=images[number % len(images)])
        began = time.monotonic()
        answers.append((InspectionServiceStub(channel).Inspect(request, **call).result, time.monotonic() - began))
        if stop.wait(began + 1 / PARTS_A_SECOND - time.monotonic()):
            return


def label_request(sample):
    split = labels_pb2.Split.Value(f"SPLIT_{sample.split.upper()}")
    image = labels_pb2.LooseImage(product="steel", image=sample.image.read_bytes(), split=split)
    defects = [
        labels_pb2.LabelledDefect(label=shape.label, box=Box(left=left, top=top, right=right, bottom=bottom))
        for shape, (left, top, right, bottom) in zip(sample.shapes, sample.edges(), strict=True)
    ]
    return labels_pb2.AddLabelsRequest(request=labels_pb2.AddLabelRequest(image=image, defects=defects))


def account_for(answers, recorded, images, registry):
    """Each part is on record once, and the model that it names gives its score."""
    results, seconds = zip(*answers, strict=True)
    numbers = {version.model: version.number for version in registry.versions()}
    loaded = {model: Model(registry.load(model)) for model in numbers}
    scores = [loaded[result.model].inspect(images[n % len(images)]).score for n, result in enumerate(results)]
    misnamed = sum(score != result.score for score, result in zip(scores, results, strict=True))
    once = sorted(result.result_id for result in results) == sorted(result["result_id"] for result in recorded)
    print(f"{len(results)} parts sent, {len(recorded)} recorded: {dict(Counter(each['verdict'] for each in recorded))}")
    runs = groupby(numbers[result.model] for result in results)
    print("Judged by:", ", then ".join(f"version {number} ({len(list(parts))})" for number, parts in runs))
    print(f"{misnamed} results differ from what the model that they name gives.")
    waits = sorted(1000 * each for each in seconds[1:])  # the first waits for Kafka's consumer group
    median, p99 = (waits[len(waits) * share // 100] for share in (50, 99))
    print(f"Answers: median {median:.0f} ms, p99 {p99:.0f} ms, slowest {waits[-1]:.0f} ms")
    return once and not misnamed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["story", "speed"])
    parser.add_argument("--train-minutes", type=float, default=2, help="for each training from scratch")
    parser.add_argument("--retrain-minutes", type=float, default=3, help="for the story's Ray Train job")
    parser.add_argument("--new-class", default="scratches")
    parser.add_argument("--first", type=Path, help="a first model, trained on the same images, to use again")
    parser.add_argument("--report", type=Path, help="where to keep the story's gate report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="flawline-retraining-") as work:
        Path(work).chmod(0o755)  # under root, PostgreSQL runs as another user
        run = story if options.what == "story" else speed
        sys.exit(run(Path(os.environ["FLAWLINE_DATA"], "neu-det"), Path(work), options) is False)


if __name__ == "__main__":
    main()
