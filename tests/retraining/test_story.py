"""A model that knows pits and scratches learns stains, by the commands of docs/retraining.md."""

import json
import random
import re
import shutil
import subprocess
from dataclasses import replace

import psutil
import pytest

import flawline as library
from flawline.drawn_parts import write_labelled_parts
from flawline.modelfile import ModelFile
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from flawline_services.store import open_store
from flawline_trainers.claims import claimed
from tests.helpers import COMMAND, flawline, json_lines, wait_for

PLANT = """
products:
  flange: {model: flange.flawline}
gateway: {listen: 127.0.0.1:0}
console: {listen: 127.0.0.1:0}
lines:
  - {name: a, product: flange, cameras: [{name: top, source: incoming}]}
"""


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """`old` has no stains, `new` has them all, and `flange.flawline` was trained on `old`."""
    root = tmp_path_factory.mktemp("story")
    for seed, (split, count) in enumerate({"train": 210, "val": 75, "test": 90}.items(), 20):
        write_labelled_parts(root / "old" / split, count, seed)
        (root / "new" / split).mkdir(parents=True)
        for label in (root / "old" / split).glob("*.xml"):
            for file in (label, label.with_suffix(".jpg")) if "stain" in label.read_text() else ():
                shutil.move(file, root / "new" / split)
    library.train(root / "old", steps=120, precision="f32").save(root / "flange.flawline")
    return root


@pytest.fixture
def plant_file(sets, tmp_path):
    shutil.copy(sets / "flange.flawline", tmp_path)
    (tmp_path / "incoming").mkdir()
    (tmp_path / "plant.yaml").write_text(PLANT)
    return tmp_path / "plant.yaml"


def test_the_whole_story_on_one_pc(sets, plant_file, tmp_path):
    def inspect(name):
        shutil.copy(min(sets.glob("new/test/*.jpg")), tmp_path / "incoming" / name)
        flawline("run", plant_file, "--until-idle")
        result = json_lines(flawline("results", plant_file, "--json"))[-1]
        return result["model"], "stain" in {defect["label"] for defect in result["defects"]}

    first = library.load(sets / "flange.flawline")
    assert inspect("before.jpg") == (first.hash, False)
    assert "before.jpg" in flawline("labels", "queue", plant_file, "flange").stdout
    flawline("labels", "import", plant_file, "flange", sets / "old")
    assert "Too few new labels: 0" in flawline("retrain", plant_file, "flange").stdout
    flawline("labels", "import", plant_file, "flange", sets / "new")

    done = flawline("retrain", plant_file, "flange", "--steps", 150, "--json", "--report", tmp_path / "gate.html")
    (gate,) = json_lines(done)
    assert gate["passed"], gate["reasons"]
    assert gate["scores"]["AP50 of stain"]["candidate"] > 0.7
    assert "The candidate passed." in (tmp_path / "gate.html").read_text()
    events = b"".join(file.read_bytes() for file in tmp_path.glob("plant-data/retraining/flange/runs/*/events.out.*"))
    assert all(tag in events for tag in (b"train/loss", b"val/map50", b"test/Escapes"))
    assert "0 to learn from since version 2" in flawline("retrain", plant_file, "flange").stdout

    assert re.search(r"2 +shadow .* passed", flawline("models", "list", plant_file, "flange").stdout)
    flawline("models", "promote", plant_file, "flange")
    assert inspect("after.jpg") == (gate["model"], True)
    card = Registry(open_store(load_plant(plant_file)), "flange").load(gate["model"]).card
    assert (card.preprocessing, card.view) == (first.card.preprocessing, first.card.view)
    assert (card.classes, card.training_data) == (["pit", "scratch", "stain"], gate["data_version"])


def test_a_candidate_from_shuffled_labels_is_refused_with_the_reason(sets, plant_file, tmp_path):
    folder = shutil.copytree(sets / "old", tmp_path / "shuffled")
    files = sorted(folder.glob("train/*.xml"))
    for file, text in zip(
        files, random.Random(0).sample([each.read_text() for each in files], len(files)), strict=True
    ):
        file.write_text(text)
    flawline(
        "calibrate", sets / "flange.flawline", sets / "old", "--max-escape=25%", "--out", tmp_path / "flange.flawline"
    )
    flawline("labels", "import", plant_file, "flange", folder)
    printed = flawline("retrain", plant_file, "flange", "--steps", 30).stdout
    assert re.search("Refused +mAP50 of the old classes: .* a fall of more than 2 points", printed)
    assert "is refused by the gate" in printed
    registry = Registry(open_store(load_plant(plant_file)), "flange")
    is_calibrated = "calibration" in registry.load(registry.version("2").model).card.metrics
    assert is_calibrated != ("cannot be calibrated as the live model is" in printed)
    assert "The gate refused that model" in flawline("models", "promote", plant_file, "flange", 2, status=2).stderr


def test_it_does_not_start_beside_another_run_or_without_an_old_class(sets, plant_file, tmp_path):
    for label in sets.glob("new/train/*.xml"):
        for file in () if "pit" in label.read_text() else (label, label.with_suffix(".jpg")):
            shutil.copy(file, tmp_path / "incoming")
    flawline("labels", "import", plant_file, "flange", tmp_path / "incoming")
    store = open_store(load_plant(plant_file))
    with claimed(store, "flange"):
        assert "is being retrained already" in flawline("retrain", plant_file, "flange").stdout
    refusal = flawline("retrain", plant_file, "flange", "--anyway", status=2).stderr
    assert "shows pit, which the live model knows" in refusal
    assert len(Registry(store, "flange").versions()) == 1


def test_an_anomaly_model_is_not_retrained(plant_file, model, tmp_path):
    file = ModelFile.pack(replace(model.card, recipe="anomaly"), model.file.graph, b"")
    (tmp_path / "flange.flawline").write_bytes(file.content)
    assert "labels export" in flawline("retrain", plant_file, "flange", "--anyway", status=2).stderr


def test_ray_train_resumes_when_a_worker_is_killed(sets, plant_file, cluster, tmp_path):
    plant_file.write_text(PLANT + cluster)
    for name in ("old", "new"):
        flawline("labels", "import", plant_file, "flange", sets / name)
    store, log = open_store(load_plant(plant_file)), tmp_path / "log"

    def checkpointed():
        assert run.poll() is None, log.read_text()
        return "Training  20%" in log.read_text()

    command = [*COMMAND, "retrain", plant_file, "flange", "--steps", "120", "--json"]
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as run:
        try:
            wait_for(checkpointed, 300)
            pids = {run.pid, *(process.pid for process in psutil.Process(run.pid).children(recursive=True))}
            listening = {each.laddr.ip for each in psutil.net_connections() if each.pid in pids and not each.raddr}
            assert any(key.endswith("state.pt") for key in store.keys("retraining/flange/checkpoints"))
            ours = (process for process in psutil.process_iter(["cmdline"]) if process.pid in pids)
            _, victim = (process for process in ours if "RayTrainWorker" in str(process.info["cmdline"]))
            victim.kill()
            printed = run.communicate(timeout=300)[0]
        finally:
            run.terminate()

    assert run.returncode == 0, log.read_text()
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    gate = json.loads(printed)
    facts = Registry(store, "flange").load(gate["model"]).card.metrics["training"]
    assert facts["workers"] == 2
    assert 0 < facts["resumed_at_step"] < 120
    assert gate["scores"]["AP50 of stain"]["candidate"] > 0.5
    assert not any(size for _, size in store.walk("retraining/flange/checkpoints"))
    assert not (tmp_path / "plant-data").exists()
