import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import geometry

place, side = st.floats(40, 60), st.floats(8, 50)
box = st.tuples(place, place, side, side, st.sampled_from([0, 0, 30, -45, 89, 91]) | st.floats(-180, 180))


def covered(box):
    """Slow and obvious: the points of a fine grid that lie in the box."""
    cx, cy, w, h, degrees = box
    y, x = np.mgrid[0:100:0.25, 0:100:0.25] + 0.0317
    turned = ((x - cx) - 1j * (y - cy)) * np.exp(-1j * np.radians(degrees))
    return (abs(turned.real) < w / 2) & (abs(turned.imag) < h / 2)


@given(box, box)
def test_iou_agrees_with_counting_points(first, second):
    counted = (covered(first) & covered(second)).sum() / (covered(first) | covered(second)).sum()
    assert geometry.iou(np.array([first]), np.array([second])).item() == pytest.approx(counted, abs=0.04)


@given(box, st.permutations(range(4)))
def test_corners_in_any_order_give_the_box_back(box, order):
    again = geometry.enclosing_box(geometry.corners(np.array([box]))[0][order])
    assert -45 < again[4] <= 45
    assert geometry.iou(np.array([box]), again[None]).item() > 0.999


def test_a_positive_angle_leans_like_a_slash():
    _, right_end, *_ = geometry.corners(np.array([[0, 0, 100, 0, 45.0]]))[0]
    assert right_end[0] > 0 > right_end[1]
