"""A shadow model's trial, and automatic promotion."""

import multiprocessing
import os
import sys

import pytest

from flawline.v1.notes_pb2 import Pin, Review
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK
from flawline_services.alarms import standing_alarms
from flawline_services.backends import open_backends
from flawline_services.plant.promotion import AutoPromote
from flawline_services.registry import Registry
from flawline_services.replaying import Replayer
from flawline_services.shadow import running_shadow, shadow_status, trial
from tests.helpers import wait_for, worker_of
from tests.recorded import add_note, frame, lax, plant_with, results_of

IDLE_S = 300  # on a busy machine a process at idle priority gets little time


def put_in_shadow(records, file):
    registry = Registry(records.store, "flange")
    live = registry.history()[-1].model
    registry.add_candidate(file, live, "data", {"passed": True, "reasons": []}, b"", "tester")
    return registry, live


def judge_all(plant, records, live, shadow):
    running, replayer = trial.Trial(records, "flange", live, shadow, 0), Replayer(plant, records)
    while running.step(replayer):
        pass
    running.save()
    return shadow_status(records, "flange")


def test_a_model_that_passes_more_waits_for_reviews_and_is_then_promoted(tmp_path, model, good, bad):
    plant = plant_with(tmp_path, model.file, "auto_promote: {after_parts: 3}")
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        worker.commit([frame(bad)])  # before its time
        with running_shadow(plant, backends):
            assert shadow_status(backends, "flange") is None
            registry, _ = put_in_shadow(backends, lax(model))
            worker.commit([frame(good), frame(bad), frame(b"?"), frame(good)])
            (alarm,) = wait_for(lambda: standing_alarms(backends), IDLE_S)
            assert "it would pass 1 part that the live model stopped" in alarm.alarm.message
            if sys.platform == "linux":
                (child,) = (each for each in multiprocessing.active_children() if each.name == "replay")
                assert os.sched_getscheduler(child.pid) == os.SCHED_IDLE
            status, rejected = shadow_status(backends, "flange"), results_of(backends)[2]
            assert (status.parts, status.passes_more, status.rejects_more) == (3, 1, 0)
            (note,) = status.disagreements
            assert (note.result_id, note.disagreement.verdict) == (rejected.result_id, VERDICT_OK)
            assert (rejected.verdict, registry.history()[-1].model) == (VERDICT_NG, model.hash)

            add_note(backends, rejected, review=Review(verdict=VERDICT_OK))
            wait_for(lambda: registry.history()[-1].action == "promote" and not standing_alarms(backends))
    move = registry.history()[-1]
    assert (move.model, move.shadow, move.by) == (lax(model).hash, None, "auto_promote")
    assert "judged 3 parts" in move.why


def test_a_trial_resumes_skips_when_behind_and_keeps_few_notes(tmp_path, model, good, bad, monkeypatch):
    plant = plant_with(tmp_path, lax(model))
    monkeypatch.setattr(trial, "MAX_BEHIND", 4)
    monkeypatch.setattr(trial, "EXAMPLES", 3)
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        _, live = put_in_shadow(backends, model.file)
        worker.commit([frame(bad), frame(good), frame(bad)])
        assert judge_all(plant, backends, live, model.hash).parts == 3
        assert judge_all(plant, backends, live, model.hash).parts == 3
        worker.commit([frame(bad) for _ in range(10)])
        status = judge_all(plant, backends, live, model.hash)
        assert (status.parts, status.rejects_more, len(status.disagreements)) == (7, 6, 3)
        assert len(backends.store.keys("notes")) == 2
    assert "stop 6 parts that the live model passed" in status.objection(AutoPromote(after_parts=5))
    assert not status.objection(AutoPromote(after_parts=5, max_newly_rejected=0.9))


@pytest.mark.parametrize("found_bad", [{"review": Review(verdict=VERDICT_NG)}, {"pin": Pin()}])
def test_no_allowance_excuses_passing_a_part_that_is_known_to_be_bad(tmp_path, model, bad, found_bad):
    plant, generous = plant_with(tmp_path, model.file), AutoPromote(after_parts=1, max_newly_passed=1)
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame(bad)])
        put_in_shadow(backends, lax(model))
        assert not judge_all(plant, backends, model.hash, lax(model).hash).objection(generous)
        add_note(backends, results_of(backends)[0], **found_bad)
        assert "1 part that a person has found bad" in shadow_status(backends, "flange").summary(generous)
