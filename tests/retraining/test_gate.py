from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from flawline.modelfile import ModelFile
from flawline.training.memory import Memory
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, VERDICT_REVIEW, Result
from flawline.verdicts import Threshold
from flawline_services.backends import open_records
from flawline_services.complaints import pin
from flawline_services.label_folders import import_folder
from flawline_services.labels import Labels
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from flawline_services.shelf import stock_shelf
from flawline_trainers.gate import Bench, Comparison, compare, render_page
from flawline_trainers.gate.bench import Deadline, Part, Showing
from flawline_trainers.gate.comparison import Count, check_boxes, check_collapse, check_deadlines, check_verdicts
from flawline_trainers.lessons import Lesson
from tests.helpers import boxes, run_until_idle

VERDICTS = {"O": VERDICT_OK, "N": VERDICT_NG, "R": VERDICT_REVIEW}


def showing(verdicts="", findings=(), frame_ms=1.0):
    return Showing("", ["pit"], [Result(verdict=VERDICTS[letter]) for letter in verdicts], list(findings), frame_ms)


def with_thresholds(model, score):
    card = replace(model.card, thresholds=dict.fromkeys(model.classes, Threshold(score, score)))
    return ModelFile.pack(card, model.file.graph, model.file.weights)


@pytest.fixture
def gate(write_plant, parts, tmp_path, model_path, bad):
    """Puts two model files through the gate, on a plant whose one recorded part is pinned."""

    def run(live, candidate, product="", line="", lose_evidence=False):
        path = write_plant()
        (tmp_path / "live.flawline").write_bytes(live.content)
        text = path.read_text().replace(str(model_path), f"live.flawline{product}")
        (tmp_path / "a/<b>returned.jpg").write_bytes(bad)
        path.write_text(text)
        run_until_idle(load_plant(path))
        path.write_text(text.replace("product: flange", f"product: flange{line}"))
        with open_records(plant := load_plant(path)) as records:
            (returned,) = records.index.at(range(1, 2))
            pin(records, returned, "kim", "a complaint")
            if lose_evidence:
                for key in records.store.keys("evidence"):
                    records.store.delete(key)
            test = import_folder(Labels(records.store, "flange"), parts / "test", "kim", Memory()).added
            setup = stock_shelf(plant, "flange", records.store)
            bench = Bench(plant, records, setup, Lesson(live.card.classes, [], [], test, 0))
            Registry(records.store, "flange").keep(candidate)
            comparison = compare(bench, bench.run(live.hash), bench.run(candidate.hash))
            return comparison, render_page(bench, comparison, records.store, "sha256:0").decode()

    return run


def test_a_model_that_catches_more_passes_and_its_page_shows_the_parts(gate, model):
    comparison, page = gate(with_thresholds(model, 1.0), model.file)
    assert comparison.passed
    assert comparison.counts["Escapes"].live == 20
    assert any("catches the pinned part" in sentence for sentence in comparison.better)
    assert page.count('src="data:image/jpeg') >= 3 * 19
    assert "&lt;b&gt;returned" in page
    assert "<b>returned" not in page
    assert "://" not in page


def test_a_model_that_lets_defects_through_is_refused_for_each_cause(gate, model):
    comparison, _ = gate(model.file, with_thresholds(model, 1.0), line=", deadline_ms: 0.01")
    reasons = " ".join(comparison.reasons)
    for cause in ("must be caught", "Escapes with pit", "the deadline of a", "not measurably better"):
        assert cause in reasons


def test_the_specification_decides_the_thresholds_and_what_is_bad(gate, model):
    rules = "{pit: {allowed: any}, scratch: {threshold: 0.3, review: 0.3}, stain: {threshold: 0.3, review: 0.3}}"
    comparison, _ = gate(model.file, with_thresholds(model, 1.0), product=f", specification: {{classes: {rules}}}")
    assert comparison.counts["Escapes"].of < 20
    assert comparison.reasons == ["It is not measurably better than the live model at anything."]


def test_a_pinned_part_that_cannot_be_replayed_stops_the_candidate(gate, model):
    comparison, _ = gate(with_thresholds(model, 1.0), model.file, lose_evidence=True)
    assert ["cannot be checked" in reason for reason in comparison.reasons] == [True]


@pytest.mark.parametrize(
    ("truth", "live", "candidate", "reasons"),
    [
        ("aaaaaaaa", "NNNNNNNN", "OOOONNNN", []),
        ("aaaaaaaa", "NNNNNNNN", "OOOOONNN", ["Escapes", "Escapes with a"]),
        ("aaaaabbbbbb", "NNNNNOOOOOO", "OOOOONNNNNN", ["Escapes with a"]),
        ("......", "OOOOOO", "NNNNNO", ["Overkill", "Not passed"]),
        ("......", "OOOOOO", "RRRRRR", ["Not passed"]),
    ],
)
def test_a_significant_rise_refuses_and_any_rise_is_reported(truth, live, candidate, reasons):
    comparison = Comparison(showing(live), showing(candidate), [])
    check_verdicts(comparison, [Part({}, letter != ".", {letter} - {"."}) for letter in truth])
    assert [reason.partition(":")[0] for reason in comparison.reasons] == reasons
    assert comparison.worse
    assert comparison.unmeasured


@pytest.mark.parametrize(("candidate", "is_better"), [("NNOOOO", False), ("NNNNNO", True)])
def test_a_fall_that_may_be_chance_makes_no_model_better(candidate, is_better):
    comparison = Comparison(showing("OOOOOO"), showing(candidate), [])
    check_verdicts(comparison, [Part({}, True, {"a"})] * 6)
    assert bool(comparison.better) == is_better


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 40))
def test_the_chance_of_a_rise_is_that_of_a_sign_test(both, newly, no_longer):
    count = Count(200, both + no_longer, both + newly, newly)
    assert count.chance == pytest.approx(binomtest(newly, newly + no_longer, alternative="greater").pvalue)


@pytest.mark.parametrize(("lost", "passes"), [(1, True), (4, False)])
def test_map_on_the_old_classes_must_hold_however_well_a_new_one_is_found(lost, passes):
    old, new = (0, 0, 10, 10), (50, 50, 90, 90)
    truths = [boxes(old, (*new, 1, 1))] * 100
    live = [boxes((*new, 0.9, 0), (*old, 0.8, 0))] * 100  # takes the new defect for the one that it knows
    candidate = [boxes((*new, 0.9, 1))] * lost + [boxes((*new, 0.9, 1), (*old, 0.8, 0))] * (100 - lost)
    comparison = Comparison(showing(findings=live), showing(findings=candidate), [])
    check_boxes(comparison, ["pit", "stain"], truths)
    assert comparison.passed == passes
    assert comparison.better == ["It finds the new class stain, with an AP50 of 1.000."]
    assert np.isclose(comparison.scores["mAP50 of the old classes"][0], 1)


@pytest.mark.parametrize(("val", "test", "passes"), [(0.3, 0.3, False), (0.8, 0.3, True), (0.3, 0.8, True)])
def test_beating_the_live_model_on_wrong_labels_is_not_enough(model, val, test, passes):
    comparison = Comparison(showing(), showing(), [], scores={"mAP50 of the old classes": (0.2, test)})
    check_collapse(comparison, *(replace(model.card, metrics={"validation": {"map50": each}}) for each in (0.9, val)))
    assert comparison.passed == passes


@pytest.mark.parametrize(("frame_ms", "today_ms", "passes"), [(30, None, True), (30, 60, True), (30, 90, False)])
def test_a_slower_model_must_fit_into_what_the_line_has_left(frame_ms, today_ms, passes):
    comparison = Comparison(showing(frame_ms=10), showing(frame_ms=frame_ms), [])
    check_deadlines(comparison, [Deadline("a", 100, today_ms)])
    assert comparison.passed == passes
