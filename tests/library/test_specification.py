import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline.detections import Detections
from flawline.specification import Specification, Zone
from flawline.verdicts import Limit, Threshold, judge
from tests.helpers import boxes

SCRATCH, PIT, GOOD, ANOMALY = range(4)
THRESHOLDS = {label: Threshold(0.5, 0.3) for label in ("scratch", "pit", "good")} | {
    "anomaly": Threshold(math.inf, 0.3)
}
SEAL = Zone([(0, 0), (200, 0), (200, 100), (0, 100)])
HOUSING = Specification(
    THRESHOLDS,
    {
        "scratch": [Limit(min_length_mm=5), Limit("seal", min_length_mm=2)],
        "pit": [Limit(allowed=2), Limit("seal", allowed=math.inf)],
    },
    {"seal": SEAL},
    mm_per_pixel=0.05,
)


def pits(*scores):
    return [(20 * i, 300, 20 * i + 8, 308, score, PIT) for i, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("found", "verdict", "reason"),
    [
        ([], "OK", "no defect reaches its threshold"),
        ([(10, 10, 72, 12, 0.9)], "NG", "scratch 3.1 mm in zone seal, limit 2 mm"),
        ([(10, 210, 72, 212, 0.9)], "OK", "the defects are within the specification"),
        ([(10, 210, 130, 212, 0.9)], "NG", "scratch 6.0 mm, limit 5 mm"),
        ([(195, 10, 257, 12, 0.9)], "NG", "scratch 3.1 mm in zone seal, limit 2 mm"),
        ([(10, 10, 45, 45, 0.9)], "NG", "scratch 2.5 mm in zone seal, limit 2 mm"),  # it may run along the diagonal
        ([(10, 10, 30, 12, 0.9)], "OK", "the defects are within the specification"),
        (
            [(10, 10, 72, 12, 0.4)],
            "REVIEW",
            "scratch 3.1 mm in zone seal, limit 2 mm; it scores 0.40, in the review band 0.30 to 0.50",
        ),
        (pits(0.9, 0.9), "OK", "the defects are within the specification"),
        (pits(0.9, 0.9, 0.9), "NG", "3 x pit, limit 2"),
        (pits(0.9, 0.9, 0.4), "REVIEW", "3 x pit, limit 2; it scores 0.40, in the review band 0.30 to 0.50"),
        ([*pits(0.9, 0.9), (50, 50, 58, 58, 0.9, PIT)], "OK", "the defects are within the specification"),
        ([*pits(0.9, 0.9), (50, 96, 58, 104, 0.9, PIT)], "NG", "3 x pit, limit 2"),  # half out of the lenient zone
        ([(0, 400, 30, 430, 1, ANOMALY)], "REVIEW", "anomaly scores 1.00, in the review band from 0.30"),
        ([(0, 294, 14, 314, 0.95, ANOMALY), *pits(0.9)], "OK", "the defects are within the specification"),
        (
            [(-96, 204, 104, 404, 0.9, ANOMALY), *pits(0.9)],
            "REVIEW",
            "anomaly scores 0.90, in the review band from 0.30",
        ),
    ],
)
def test_verdicts_and_their_reasons(found, verdict, reason):
    judged = HOUSING.judge(boxes(*found))
    assert (judged.verdict, judged.reason) == (verdict, reason)


def test_a_rotated_box_is_measured_along_its_length():
    slanting = Detections(np.array([[100.0, 300, 60, 20, 45]]), np.array([0.9]), np.array([SCRATCH]))
    (defect,) = Specification(THRESHOLDS, mm_per_pixel=0.1, rotated=True).judge(slanting).defects
    assert (defect.length_mm, defect.area_mm2) == pytest.approx((6, 12), abs=0.05)


def test_zones_follow_the_part_and_belong_to_their_camera():
    limits = {"scratch": [Limit(allowed=math.inf), Limit("seal")]}
    specification = Specification(THRESHOLDS, limits, {"seal": Zone(SEAL.outline, "top")})
    scratch = boxes((510, 10, 572, 12, 0.9))
    assert specification.judge(scratch, "top").verdict == "OK"
    assert specification.judge(scratch, "top", origin=(500, 0)).verdict == "NG"
    assert specification.judge(scratch, "side", origin=(500, 0)).verdict == "OK"


def test_a_defect_that_cannot_be_measured_counts():
    specification = Specification(THRESHOLDS, HOUSING.limits, HOUSING.zones, {"top": 0.05})
    assert [specification.judge(boxes((10, 210, 20, 212, 0.9)), camera).verdict for camera in ("top", "")] == [
        "OK",
        "NG",
    ]


def test_with_good_classes_an_empty_frame_is_not_ok():
    specification = Specification(THRESHOLDS, good_classes=["good"])
    whole = specification.judge(boxes((0, 0, 99, 99, 0.9, GOOD), (5, 5, 9, 9, 0.1)))
    assert (whole.verdict, whole.score, whole.defects, len(whole.faint)) == ("OK", 0.1, (), 1)
    assert specification.judge(boxes()).verdict == "NOT_INSPECTED"


some_boxes = st.lists(
    st.tuples(
        *[st.integers(0, 300)] * 2, *[st.integers(1, 150)] * 2, st.floats(0.02, 1), st.integers(SCRATCH, PIT)
    ).map(lambda row: (row[0], row[1], row[0] + row[2], row[1] + row[3], *row[4:])),
    max_size=6,
)


@given(some_boxes, some_boxes)
def test_more_defects_never_improve_a_verdict(some, more):
    before, after = (HOUSING.judge(boxes(*found).strongest_first()).verdict for found in (some, some + more))
    assert ["OK", "REVIEW", "NG"].index(before) <= ["OK", "REVIEW", "NG"].index(after)


@given(some_boxes)
def test_an_empty_specification_judges_as_the_model_does(some):
    found = boxes(*some).strongest_first()
    ours, plain = Specification(THRESHOLDS).judge(found), judge(found, THRESHOLDS)
    assert (ours.verdict, ours.reason, ours.score, ours.defects) == (
        plain.verdict,
        plain.reason,
        plain.score,
        plain.defects,
    )
