import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import flawline
from flawline import FlawlineError
from flawline.data import read_dataset
from flawline.detector import SCORE_FLOOR
from flawline.drawn_parts import write_labelled_parts
from flawline.evaluation import bounds
from flawline.evaluation.calibration import Target, UnsupportedTargetError, recalibrated
from flawline.modelfile import ModelFile
from flawline.training.memory import Memory
from tests import helpers

RUNS = 2000


def with_metrics(model, **metrics):
    card = replace(model.card, metrics=model.card.metrics | metrics)
    return flawline.Model(ModelFile.pack(card, model.file.graph, model.file.weights))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """30 good parts and 60 bad ones, beside a test split that cannot be read."""
    folder = tmp_path_factory.mktemp("fresh")
    write_labelled_parts(folder / "val", 90, seed=50)
    write_labelled_parts(folder / "test", 3, seed=51)
    (folder / "test/part-000.xml").write_text("<annotation><object>")
    return folder


@pytest.mark.parametrize("kind", ["escape", "overkill"])
@pytest.mark.parametrize(("parts", "rate", "confidence"), [(59, 0.05, 0.95), (400, 0.02, 0.9), (1000, 0.01, 0.99)])
@pytest.mark.parametrize("places", [4, 1], ids=["distinct", "tied"])
def test_the_bound_holds_as_often_as_it_claims(kind, parts, rate, confidence, places):
    rng = np.random.default_rng(0)
    population = np.sort(rng.beta(*((5, 2) if kind == "escape" else (1.5, 8)), 200_000).round(places))
    allowed = bounds.mistakes_allowed(parts, rate, confidence)
    choose = bounds.highest_catching if kind == "escape" else bounds.lowest_rejecting
    thresholds = [choose(scores, allowed) for scores in rng.choice(population, (RUNS, parts)).tolist()]
    below = np.searchsorted(population, thresholds) / len(population)
    held = np.mean((below if kind == "escape" else 1 - below) <= rate)

    noise = 3 * (confidence * (1 - confidence) / RUNS) ** 0.5
    assert held >= confidence - noise
    if places == 4:  # and it is no more careful than whole numbers of parts force it to be
        assert held == pytest.approx(stats.binom.sf(allowed, parts, rate), abs=noise)


@pytest.mark.parametrize(("rate", "parts"), [(0.05, 59), (0.01, 299), (0.001, 2995)])
def test_the_parts_needed_are_those_of_the_rule_of_three(rate, parts):
    assert bounds.parts_needed(rate, 0.95) == parts


@given(st.floats(0.002, 0.6), st.floats(0.5, 0.999), st.integers(0, 20))
def test_the_parts_needed_are_just_enough(rate, confidence, mistakes):
    parts = bounds.parts_needed(rate, confidence, mistakes)
    assert bounds.upper_bound(mistakes, parts, confidence) <= rate + 1e-9
    assert bounds.mistakes_allowed(parts, rate + 1e-9, confidence) >= mistakes
    assert bounds.mistakes_allowed(parts - 1, rate - 1e-9, confidence) < mistakes


@given(st.lists(st.sampled_from([0, 0.02, 0.0201, 0.3, 0.3001, 0.9999]), min_size=1), st.data())
def test_ties_and_the_floor_never_break_the_count(scores, data):
    allowed = data.draw(st.integers(0, len(scores) - 1))
    ng = bounds.lowest_rejecting(scores, allowed)
    assert ng >= SCORE_FLOOR and sum(score >= ng for score in scores) <= allowed
    assert sum(score < bounds.highest_catching(scores, allowed) for score in scores) <= allowed


def test_a_budget_of_escapes_is_not_spent_for_nothing():
    bad = [0.2, 0.6, 0.7, 0.9]
    assert bounds.without_needless_escapes(0.7, [0.1, 0.4, 0.8], bad) == pytest.approx(0.5, abs=0.0002)
    assert bounds.without_needless_escapes(0.7, [0.6999], bad) == bounds.without_needless_escapes(0.7, [], bad) == 0.7


def test_rates_are_shares_or_percentages():
    assert {Target.parse(rate, None, "95%") for rate in (0.01, "0.01", "1%", " 1 %", "1,0%")} == {
        Target("escape", 0.01, 0.95)
    }
    for wrong in (0, "0%", 1, 5, "100%", "-1%", "nan", "few", ""):
        with pytest.raises(FlawlineError, match=r"such as 0\.05 or 5%"):
            Target.parse(None, wrong, 0.95)
    for budgets in ((None, None), (0.01, 0.01)):
        with pytest.raises(FlawlineError, match="one budget"):
            Target.parse(*budgets, 0.95)


def test_two_calibrations_hold_together_and_pass_to_a_successor(model, fresh):
    first = flawline.calibrate(model, fresh, max_escape="15%")
    second = flawline.calibrate(first.model, fresh, max_overkill=0.1)
    figures = second.model.evaluate(fresh, "val").to_json()
    assert figures == second.model.card.metrics["validation"]
    assert bounds.mistakes_allowed(60, 0.15, 0.95) >= first.to_json()["mistakes"] >= figures["escapes"]["count"]
    assert figures["overkill"] == {"count": 0, "of": 30, "rate": 0}
    assert len({model.hash, first.model.hash, second.model.hash}) == 3
    assert second.model.file.graph == model.file.graph

    unseen = read_dataset(fresh, ["val"]).samples
    assert recalibrated(model.file, second.model.card, unseen).card.thresholds == second.model.card.thresholds
    assert recalibrated(model.file, model.card, unseen) is model.file


def test_neither_training_images_nor_copies_count(model, fresh, tmp_path):
    shutil.copytree(fresh / "val", tmp_path / "val")
    good = [sample for sample in read_dataset(tmp_path).samples if not sample.shapes]
    for sample in good[:12]:
        Image.open(sample.image).save(sample.image.with_name(f"again-{sample.image.stem}.png"))
        shutil.copy(sample.label_file, sample.label_file.with_name(f"again-{sample.label_file.name}"))
    trained = with_metrics(model, memory=Memory.of(good[:10], []).to_json())
    with pytest.raises(UnsupportedTargetError, match=r"takes 29 good parts.*there are 20 .*budget of 14% or more"):
        flawline.calibrate(trained, tmp_path, max_overkill="10%")


def test_a_model_without_a_record_of_its_images_is_only_calibrated_on_val(model, fresh):
    with pytest.raises(FlawlineError, match="no record of what it trained on"):
        flawline.calibrate(with_metrics(model, memory=None), fresh / "val", max_escape="20%")


def test_no_threshold_catches_what_the_model_does_not_see(model, fresh, monkeypatch):
    blind = flawline.Model(model.file)
    monkeypatch.setattr(blind, "detect_many", lambda images: (helpers.boxes() for _ in images))
    with pytest.raises(UnsupportedTargetError, match="sees nothing at all on 60 of the bad parts"):
        flawline.calibrate(blind, fresh, max_escape="20%")


def test_the_command_writes_a_new_version_or_says_how_many_parts_it_takes(model_path, fresh, tmp_path):
    original = shutil.copy(model_path, tmp_path / "m.flawline")
    refused = helpers.flawline("calibrate", original, fresh, "--max-escape", "1%", status=2)
    assert "takes 299 bad parts" in refused.stderr and "there are 60" in refused.stderr
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.calibrated.png", "m.flawline"]

    answer = json.loads(helpers.flawline("calibrate", original, fresh, "--max-escape", "0.05", "--json").stdout)
    assert (answer["parts"], answer["mistakes"], answer["from_model"]) == (60, 0, flawline.load(original).hash)
    assert flawline.load(tmp_path / "m.calibrated.flawline").hash == answer["model"]
    assert Image.open(answer["plot"]).format == "PNG"
