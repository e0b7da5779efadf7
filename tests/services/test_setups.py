"""What judges a part: the specification, deadlines, changeovers, and models that change under traffic."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, groupby

import pytest

from flawline import FlawlineError
from flawline.modelfile import ModelFile
from flawline.v1.frames_pb2 import Frame
from flawline_services.alarms import standing_alarms
from flawline_services.backends import open_backends
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from flawline_services.running import Service, running_plant
from flawline_services.setups import change_over
from tests.helpers import flawline, recorded, run_until_idle, wait_for, worker_of


def frame(name, image, age_s=0.0, **fields):
    made = Frame(**{"frame_id": name, "line": "a", "part_id": name, "image": image} | fields)
    made.captured_at.FromNanoseconds(time.time_ns() - round(age_s * 1e9))
    return made


def edited(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))
    return load_plant(path)


def with_specification(path, text):
    return edited(path, "}\n  capitals", f", specification: {text}}}\n  capitals")


def test_the_specification_decides_and_results_name_it(write_plant, tmp_path, model, bad):
    path = write_plant()
    (tmp_path / "a/1.jpg").write_bytes(bad)
    rules = ", ".join(f"{label}: {{allowed: any, zones: {{seal: {{min_length_mm: 0.2}}}}}}" for label in model.classes)
    text = "{mm_per_pixel: 0.1, zones: {seal: {outline: [[0, 0], [288, 0], [288, 288], [0, 288]]}}, classes: {RULES}}"
    (strict,) = run_until_idle(with_specification(path, text.replace("RULES", rules)))
    assert strict["verdict"] == "NG"
    assert " mm in zone seal, limit 0.2 mm" in strict["reason"]
    assert strict["defects"][0]["zones"] == ("seal",)

    (tmp_path / "a/2.jpg").write_bytes(bad)
    _, lenient = run_until_idle(edited(path, "[288, 0], [288, 288], [0, 288]", "[2, 0], [2, 2]"))
    assert (lenient["verdict"], len(lenient["defects"])) == ("OK", len(strict["defects"]))
    assert lenient["specification"] != strict["specification"]
    stored = tmp_path / f"plant-data/specifications/{strict['specification'].removeprefix('sha256:')}.json"
    assert json.loads(stored.read_text())["specification"]["mm_per_pixel"] == 0.1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{classes: {scrach: {allowed: 1}}}", 'no class "scrach". Did you mean "scratch"'),
        ("{classes: {scratch: {min_length_mm: 2}}}", 'classes.scratch: sizes in millimetres need "mm_per_pixel"'),
        ("{classes: {scratch: {min_lenght_mm: 2}}}", 'Did you mean "min_length_mm"'),
        ("{classes: {scratch: {zones: {seal: {}}}}}", 'there is no zone "seal"'),
        ("{classes: {scratch: {allowed: -1}}}", 'a whole number from 0, or "any"'),
        ("{classes: {scratch: {threshold: 50}}}", "threshold: expected less than or equal to 1"),
        ("{classes: {scratch: {threshold: 0.3, review: 0.5}}}", "review band lies below"),
        ("{mm_per_pixel: '0,05'}", "mm_per_pixel: expected a valid number"),
        ("{mm_per_pixel: {tpo: 0.05}}", 'no camera "tpo". Did you mean "top"'),
        ("{zones: {z: {outline: [[0, 0], [9, 9], [9, 0], [0, 9]]}}}", "crosses itself"),
    ],
)
def test_a_mistaken_specification_stops_the_start(write_plant, text, message):
    with pytest.raises(FlawlineError, match=message):
        run_until_idle(with_specification(write_plant(), text))


def test_a_part_past_its_deadline_is_not_inspected_and_keeps_its_findings(write_plant, good, bad):
    plant = edited(write_plant(), "name: a,", "name: a, deadline_ms: 60000,")
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame("1", good), frame("2", good, 61), frame("3", bad, 61)])
    in_time, late_good, late_bad = recorded(plant)
    assert (in_time["verdict"], in_time["late"]) == ("OK", False)
    assert in_time["deadline_at"] > in_time["decided_at"]
    for result in (late_good, late_bad):
        assert (result["verdict"], result["late"], result["reason"][:5]) == ("NOT_INSPECTED", True, "late:")
    assert "it would have been NG" in late_bad["reason"]
    assert late_bad["defects"]


def test_a_changeover_applies_to_the_parts_that_arrive_after_it(write_plant, tmp_path, bad):
    path = write_plant()
    (tmp_path / "a/1.jpg").write_bytes(bad)
    assert "parts on a are capitals, lot L7" in flawline("changeover", path, "a", "capitals", "--lot", "L7").stdout
    (tmp_path / "a/2.jpg").write_bytes(bad)
    results = run_until_idle(load_plant(path))
    assert [(r["product"], r["lot"], r["defects"][0]["label"].isupper()) for r in results] == [
        ("flange", "", False),
        ("capitals", "L7", True),
    ]
    assert 'Did you mean "capitals"' in flawline("changeover", path, "a", "capital", status=2).stderr


def test_a_part_in_flight_keeps_its_product(write_plant, bad):
    cameras = "parts: {}, cameras: [{name: top}, {name: side}]"
    plant = edited(write_plant(), "cameras: [{name: top, timeout_s: 1, source: ./a}]", cameras)
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        worker.commit([frame("1t", bad, part_id="1", camera="top")])
        change_over(plant, backends.notes, "a", "capitals", "", "tester")
        worker.commit([frame(part + camera, bad, part_id=part, camera=camera) for part, camera in ORDER])
    labels = {r["product"]: {defect["label"].isupper() for defect in r["defects"]} for r in recorded(plant)}
    assert labels == {"flange": {False}, "capitals": {True}}


ORDER = [("2", "top"), ("1", "side"), ("2", "side")]


@contextmanager
def traffic(backends, image):
    stop, sent = threading.Event(), []

    def send():
        for number in count():
            if stop.wait(0.02):
                return
            backends.submit("a", [frame(str(number), image)], only_copy=True)
            sent.append(str(number))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent
    finally:
        stop.set()
        sender.join()


def test_lines_take_up_a_promotion_and_a_rollback_without_losing_a_part(plant, model, other_model_path, bad):
    other = ModelFile.read(other_model_path)
    with running_plant(plant, threading.Event(), ["inspection"] if plant.kafka else list(Service)) as running:
        registry = Registry(running.backends.store, "flange")
        with traffic(running.backends, bad) as sent:
            wait_for(lambda: recorded(plant))
            registry.promote(other, "tester")
            wait_for(lambda: recorded(plant)[-1]["model"] == other.hash)
            registry.rollback("tester")
            wait_for(lambda: recorded(plant)[-1]["model"] == model.hash)
        wait_for(lambda: len(recorded(plant)) == len(sent))
    results = recorded(plant)
    assert [result["part_id"] for result in results] == sent
    assert [used for used, _ in groupby(result["model"] for result in results)] == [model.hash, other.hash, model.hash]
    assert all(result["defects"][0]["label"].isupper() == (result["model"] == other.hash) for result in results)


def test_a_damaged_model_is_refused_and_the_old_one_keeps_serving(write_plant, tmp_path, model, other_model_path, good):
    plant, other = load_plant(write_plant()), ModelFile.read(other_model_path)
    with running_plant(plant, threading.Event()) as running:
        registry = Registry(running.backends.store, "flange")
        broken = ModelFile.pack(other.card, replace(other.graph, constants=b"\xff" * len(other.graph.constants)), b"")
        with pytest.raises(FlawlineError, match=r"damaged|cannot be loaded"):
            registry.promote(broken, "tester")
        running.backends.store.put(f"models/flange/{other.hash.removeprefix('sha256:')}.flawline", other.content[:9999])
        registry.promote(other, "tester")
        (alarm,) = wait_for(lambda: [note for note in standing_alarms(running.backends) if note.alarm.name == "model"])
        assert "keeps serving" in alarm.alarm.message
        (tmp_path / "a/1.jpg").write_bytes(good)
        (result,) = wait_for(lambda: recorded(plant))
    assert (result["verdict"], result["model"]) == ("OK", model.hash)


def test_the_registry_moves_by_compare_and_swap_and_keeps_a_refused_model_out(plant, model, model_path):
    def variant(name):
        return ModelFile.pack(replace(model.card, training_data=name), model.file.graph, b"")

    with open_backends(plant) as backends:
        registry = Registry(backends.store, "flange")
        registry.live(model_path)
        registry.add_candidate(variant("x"), model.hash, "d1", {"passed": False, "reasons": ["It is worse."]}, b"", "a")
        with pytest.raises(FlawlineError, match="no candidate"):
            registry.promote(None, "b")
        with pytest.raises(FlawlineError, match=r"It is worse\."):
            registry.promote("2", "b")
        passed = registry.add_candidate(variant("y"), model.hash, "d2", {"passed": True, "reasons": []}, b"<p>", "a")
        assert (passed.number, passed.parent, passed.data_version) == (3, model.hash, "d2")
        assert (registry.history()[-1].shadow, registry.gate_page(passed.model)) == (passed.model, b"<p>")
        assert registry.promote(None, "b", "better", expected_live=model.hash) == passed
        with pytest.raises(FlawlineError, match="just now"):
            registry.rollback("c", expected_live=model.hash)
        last = Registry(backends.store, "flange").history()[-1]
        assert (last.model, last.shadow, last.by, last.why) == (passed.model, None, "b", "better")
        assert registry.rollback("c").number == 1
