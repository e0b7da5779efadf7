from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import ImageError, Verdict
from flawline.data.dataset import Sample
from flawline.data.shapes import box
from flawline.detector import SCORE_FLOOR
from flawline.evaluation import wording
from flawline.evaluation.metrics import evaluate
from flawline.evaluation.thresholds import fit_thresholds
from flawline.verdicts import Threshold, judge
from tests.helpers import boxes

LIMITS = {"pit": Threshold(ng=0.6, review=0.3), "scratch": Threshold(ng=0.4, review=0.3)}
HERE, THERE = (10, 10, 30, 30), (60, 60, 90, 90)


def sample(*labels):
    return Sample(Path("x.jpg"), (100, 100), tuple(box(label, *edges) for label, edges in labels), Path("x.xml"))


@pytest.mark.parametrize(
    ("found", "verdict", "listed"),
    [
        ([], Verdict.OK, 0),
        ([(0.29, 0)], Verdict.OK, 0),
        ([(0.3, 0)], Verdict.REVIEW, 1),
        ([(0.6, 0)], Verdict.NG, 1),
        ([(0.5, 0), (0.45, 1)], Verdict.NG, 2),
    ],
)
def test_each_class_has_its_own_thresholds(found, verdict, listed):
    judged = judge(boxes(*((*HERE, *row) for row in found)), LIMITS)
    assert (judged.verdict, len(judged.defects)) == (verdict, listed)
    assert judged.score == max((score for score, _ in found), default=0)


@given(st.lists(st.tuples(st.floats(0.02, 1), st.integers(0, 1)), max_size=5), st.floats(0, 1))
def test_min_score_only_ever_lists_more(rows, min_score):
    found = boxes(*((*HERE, *row) for row in rows)).strongest_first()
    plain, fuller = judge(found, LIMITS), judge(found, LIMITS, min_score)
    assert (plain.verdict, plain.reason, plain.score) == (fuller.verdict, fuller.reason, fuller.score)
    assert set(plain.defects) <= set(fuller.defects)
    assert len(fuller.defects) == sum(score >= min(min_score, 0.3) for score, _ in rows)


def test_ng_lies_between_the_right_and_the_wrong_boxes():
    findings = [boxes((*HERE, 0.8), (*THERE, 0.3)), boxes((*HERE, 0.7))]
    assert fit_thresholds([boxes(HERE)] * 2, findings, 1)[0].ng == pytest.approx(0.5, abs=0.002)


@given(st.integers(1, 400), st.integers(0, 99))
def test_the_review_band_lets_at_most_one_percent_of_bad_images_pass(count, seed):
    rng = np.random.default_rng(seed)
    findings = [boxes((*(HERE if rng.random() < score else THERE), score)) for score in rng.uniform(0.03, 1, count)]
    (fitted,) = fit_thresholds([boxes(HERE)] * count, findings, 1)
    assert SCORE_FLOOR <= fitted.review <= fitted.ng
    assert sum(judge(found, {"pit": fitted}).verdict == Verdict.OK for found in findings) <= 0.01 * count


def test_figures_of_a_case_worked_by_hand():
    cases = [
        (sample(("pit", HERE)), boxes((*HERE, 0.9, 0))),  # right
        (sample(("pit", HERE)), boxes()),  # an escape
        (sample(("scratch", THERE)), boxes((*THERE, 0.7, 0))),  # the wrong class
        (sample(), boxes((*HERE, 0.8, 0))),  # overkill
        (sample(), boxes((*HERE, 0.35, 0))),  # a good part sent to review
        (sample(("scratch", HERE)), ImageError("unreadable")),
    ]
    evaluation = evaluate(*zip(*cases, strict=True), LIMITS)
    figures = evaluation.to_json()
    assert evaluation.confusion().tolist() == [[1, 0, 1], [1, 0, 1], [1, 0, 0]]
    assert [figures["classes"]["pit"][key] for key in ("precision", "recall", "f1")] == [0.3333, 0.5, 0.4]
    assert figures["classes"]["pit"]["ap50"] == pytest.approx(51 / 101, abs=1e-4)
    assert figures["map50"] == pytest.approx(51 / 202, abs=1e-4)
    assert figures["escapes"] == {"count": 1, "of": 3, "rate": 0.3333}
    assert figures["overkill"] == {"count": 1, "of": 2, "rate": 0.5}
    assert figures["judged_right"] == {"count": 2, "of": 6, "rate": 0.3333}
    assert evaluation.to_json(beta=2)["classes"]["pit"]["f_beta"] == pytest.approx(5 / 11, abs=1e-4)
    assert "Not inspected: 1 of 6 images." in wording.sentences(figures)


def test_the_sweep_counts_a_loose_box_only_at_low_overlaps():
    sweep = evaluate([sample(("pit", HERE))], [boxes((10, 10, 30, 17, 0.9))], LIMITS).to_json()["iou_sweep"]
    assert [at["map"] for at in sweep.values()] == [at["recall"] for at in sweep.values()] == [1] * 3 + [0] * 6


def test_what_cannot_be_measured_is_said():
    only_bad = evaluate([sample(("pit", HERE))], [boxes((*HERE, 0.9))], LIMITS).to_json()
    only_good = evaluate([sample()], [boxes()], LIMITS).to_json()
    assert (only_bad["map50"], only_bad["overkill"]["rate"], only_good["map50"]) == (1, None, None)
    assert "no good parts" in wording.sentences(only_bad)[-1]
    assert "no bad parts" in wording.sentences(only_good)[-2]
