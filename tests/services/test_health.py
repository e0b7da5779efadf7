import itertools
import re
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.line_health import LINES, SimulatedLine, camera_alarms, ranges, result_with, shift
from flawline.images import encode_jpeg
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, Result
from flawline_services.alarms import standing_alarms
from flawline_services.backends import open_backends
from flawline_services.health import running_health
from flawline_services.health.expectations import Expectations, expectations
from flawline_services.health.lines import LineWatch
from flawline_services.plant import load_plant
from flawline_services.plant.health import Health
from flawline_services.pulses import Pulse
from flawline_services.running import running_plant
from flawline_services.store.folder import FolderStore
from tests.helpers import flanges, wait_for

VALIDATED = Expectations(ranges({"brightness": [110, 130], "sharpness": [0.3, 0.4], "good_scores": [0, 0.2]}), 0, 50)
GOOD = result_with()


class Watched:
    def __init__(self, folder, expected=VALIDATED, **limits):
        self._watch, self.alarms = LineWatch(Health(**limits), lambda _: expected, FolderStore(folder)), {}
        self.changes = 0

    def sees(self, results):
        for result in results:
            for (name, _), message in self._watch.add(result).items():
                self.alarms[name], self.changes = message, self.changes + 1
        return {name for name, message in self.alarms.items() if message}


def rejecting(share, parts, seed=0):
    rng = np.random.default_rng(seed)
    return [
        result_with(defect_at=tuple(rng.uniform(0, 600, 2))) if rng.random() < share else GOOD for _ in range(parts)
    ]


def standing(backends):
    return {(note.line, note.alarm.camera, note.alarm.name): note.alarm.message for note in standing_alarms(backends)}


@pytest.mark.parametrize("line", LINES, ids=str)
def test_a_healthy_line_raises_nothing_in_a_shift(line):
    assert not shift(line, seed=1, parts=30_000)[0]


def test_the_same_simulation_raises_an_alarm_on_a_sick_line():
    assert "reject-rate" in shift(SimulatedLine(0.25, 0.01, 50), seed=1, parts=1000)[0]


def test_real_images_raise_an_alarm_only_when_dimmed_or_blurred(public_sets):
    expected = {"unchanged": set(), "half the light": {"brightness"}, "blurred by 1.5 px": {"focus"}}
    assert camera_alarms(public_sets / "neu-det") == expected


def test_a_plant_notices_blur_dimming_and_a_speck_and_remembers_them_over_a_restart(write_plant, tmp_path):
    plant, seeds = load_plant(write_plant()), itertools.count()

    def feed(change, parts):
        for number, picture in enumerate(flanges([0] * parts, seed := next(seeds))):
            (tmp_path / "a" / f"{seed}-{number}.jpg").write_bytes(encode_jpeg(change(picture)))

    def speck(picture):
        shadow = cv2.GaussianBlur(cv2.circle(np.zeros(picture.shape), (200, 110), 4, 0.6, cv2.FILLED), (0, 0), 0.8)
        return (picture * (1 - shadow)).astype(np.uint8)

    def about_the_camera():
        return {name: message for (_, camera, name), message in standing(running.backends).items() if camera == "top"}

    def records_of(name):
        return sum(note.alarm.name == name for note in running.backends.notes.latest("alarm", None))

    with running_plant(plant, threading.Event()) as running:
        feed(lambda picture: cv2.GaussianBlur(picture, (0, 0), 1), 25)
        assert "check its focus" in wait_for(lambda: about_the_camera().get("focus"))
        feed(lambda picture: (picture * 0.75).astype(np.uint8), 25)
        wait_for(lambda: about_the_camera().keys() == {"brightness"})
        assert "too dark" in about_the_camera()["brightness"]
        feed(speck, 20)
        wait_for(lambda: about_the_camera().keys() == {"lens"} and running.backends.index.last_position() == 70)
        x, y = map(int, re.search(r"x (\d+), y (\d+)", about_the_camera()["lens"]).groups())
        assert (x, y) == pytest.approx((200, 110), abs=4)
        assert ("a", "", "rejects") in standing(running.backends)  # nothing is masked
    with running_plant(plant, threading.Event()) as running:
        feed(lambda picture: picture, 25)
        wait_for(lambda: not standing(running.backends))
        assert list(map(records_of, ("focus", "brightness", "lens"))) == [2, 2, 2]  # raised once, cleared once


def test_a_silent_worker_and_a_camera_at_fault_raise_alarms_until_they_are_back(write_plant):
    plant = load_plant(write_plant("health: {silent_s: 3}\n"))
    with open_backends(plant) as backends, running_health(plant, backends):
        names = itertools.product("ab", ("", "top"))
        worker, camera, other_worker, other_camera = (Pulse(backends.index, line, camera) for line, camera in names)

        def beat(*pulses, fault=""):
            for pulse in pulses:
                pulse.beat(fault=fault if pulse is camera else "")
            return standing(backends)

        fault = "camera fault: the picture is black"
        wait_for(lambda: beat(worker, camera, fault=fault).keys() == {("a", "top", "camera"), ("b", "", "worker")})
        assert "the picture is black" in standing(backends)["a", "top", "camera"]
        wait_for(lambda: beat(worker, camera, other_worker).keys() == {("b", "top", "camera")})
        wait_for(lambda: not beat(worker, camera, other_worker, other_camera))


def test_a_run_of_rejects_stands_until_parts_pass_again(tmp_path):
    line = Watched(tmp_path, rejects_in_a_row=4)
    unseen = Result(line="a", product="p", model="m", verdict=VERDICT_NOT_INSPECTED, reason="the frame is blank")
    assert not line.sees([*rejecting(1, 3), GOOD, *rejecting(1, 3)])
    assert line.sees([unseen, GOOD, *rejecting(1, 1)]) == {"rejects"}
    assert "the frame is blank" in line.alarms["rejects"]
    assert not line.sees([GOOD] * 5)


def test_an_alarm_does_not_flicker_at_its_limit(tmp_path):
    line, rng = Watched(tmp_path), np.random.default_rng(0)
    assert line.sees(result_with(brightness=level) for level in rng.normal(0.85 * 111, 5, 2000)) == {"brightness"}
    assert line.changes == 1


def test_the_reject_rate_is_held_against_the_validation_overkill(tmp_path):
    assert not Watched(tmp_path, replace(VALIDATED, overkilled=10)).sees(rejecting(0.22, 2000))
    assert not Watched(tmp_path, defect_rate=0.3).sees(rejecting(0.22, 2000))
    for expected in (VALIDATED, Expectations({})):
        line = Watched(tmp_path, expected)
        assert line.sees(rejecting(0.22, 2000)) == {"reject-rate"}
        assert "label them" in line.alarms["reject-rate"]
        assert not line.sees(rejecting(0.02, 500))


def test_rejects_that_stop_raise_an_alarm_where_some_were_to_be_expected(tmp_path):
    line = Watched(tmp_path)
    assert not line.sees([GOOD] * 3000 + rejecting(0.02, 3000) + [GOOD] * 2000)  # it has been this clean before
    line = Watched(tmp_path)
    assert line.sees(rejecting(0.02, 3000) + [GOOD] * 2000) == {"no-rejects"}
    assert not line.sees(rejecting(1, 1))
    overkilling = replace(VALIDATED, overkilled=5)
    assert Watched(tmp_path, overkilling).sees([GOOD] * 1000) == {"no-rejects"}
    assert not Watched(tmp_path, replace(overkilling, own_thresholds=False)).sees([GOOD] * 1000)


def test_scores_that_creep_up_raise_an_alarm_before_any_reject(tmp_path):
    line = Watched(tmp_path)
    assert not line.sees([GOOD] * 300)
    assert line.sees([result_with(score=0.3)] * 120) == {"score-drift"}
    assert "label recent ones" in line.alarms["score-drift"]


def test_a_model_without_a_baseline_is_held_to_the_first_frames_even_after_a_restart(tmp_path, model):
    released = replace(
        model.card, metrics={key: value for key, value in model.card.metrics.items() if key != "baseline"}
    )
    assert not Watched(tmp_path, expectations(released)).sees([GOOD] * 200)
    changed = [result_with(brightness=200, sharpness=0.1, score=0.3)] * 200
    assert Watched(tmp_path, expectations(released)).sees(changed) == {"brightness", "focus", "score-drift"}
    assert (
        "good_scores" in expectations(model.card, model.card).ranges.keys() - expectations(model.card, released).ranges
    )


@pytest.mark.parametrize("change", ["product", "model"])
def test_another_product_or_model_starts_afresh(tmp_path, change):
    line, other = Watched(tmp_path), result_with(brightness=50, defect_at=(9, 9))
    assert line.sees([other] * 30) == {"rejects", "lens", "brightness"}
    setattr(other, change, "other")
    assert not line.sees([other] * 9)


def test_only_small_defects_on_different_parts_point_to_the_lens(tmp_path):
    large, seen_often = result_with(defect_at=(0, 0)), result_with(defect_at=(9, 9))
    large.views[0].defects[0].box.right = large.views[0].defects[0].box.bottom = 600
    seen_often.views.extend([seen_often.views[0]] * 20)
    assert not Watched(tmp_path).sees([large, GOOD] * 20 + [seen_often] * 3)
    assert Watched(tmp_path).sees([seen_often, GOOD] * 10) == {"lens"}
