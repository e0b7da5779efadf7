"""The papers' arithmetic, against slow and obvious references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import deform_conv2d

from flawline import geometry, smoothing
from flawline.detections import Detections
from flawline.evaluation.coco import IOUS, precision_table
from flawline.preprocessing import integer_grey
from flawline.recipes import anchors, boxes
from flawline.recipes.layers import OFFSET_PACE, Deformable
from flawline.scratches import add_scratch

box = st.tuples(st.floats(45, 55), st.floats(45, 55), st.floats(30, 50), st.floats(20, 30), st.floats(-180, 180))


def tensor(*rows):
    return torch.tensor(rows, dtype=torch.float32)


def true_iou(first, second):
    return geometry.iou(np.array([first]), np.array([second])).item()


@given(box, box)
def test_pixel_iou_and_the_matching_overlap_follow_the_true_iou(first, second):
    assert (-boxes.pixel_iou_loss(tensor(first), tensor(second))).exp().item() == pytest.approx(
        true_iou(first, second), abs=0.2
    )
    assert boxes.overlap(tensor(first), tensor(second), rotated=True).item() == pytest.approx(
        true_iou(first, second), abs=0.2
    )
    upright = (*first[:4], 0), (*second[:4], 0)
    assert boxes.overlap(*map(tensor, upright), rotated=False).item() == pytest.approx(true_iou(*upright), abs=1e-4)


def test_the_pixel_loss_agrees_with_a_sum_over_every_pixel():
    def membership(cx, cy, w, h, degrees):
        y, x = np.mgrid[-60:60:0.25, -60:60:0.25]
        turned = ((x - cx) - 1j * (y - cy)) * np.exp(-1j * np.radians(degrees))
        return 1 / (1 + np.exp(12 * (2 * abs(turned.real) / w - 1))) / (1 + np.exp(12 * (2 * abs(turned.imag) / h - 1)))

    guess, label = (3, -2, 50, 14, 25), (0, 0, 60, 10, 15)
    p, q = membership(*guess), membership(*label)
    expected = -np.log((p * q).sum() / (p * p + q * q - p * q).sum())
    assert boxes.pixel_iou_loss(tensor(guess), tensor(label)).item() == pytest.approx(expected, abs=0.02)


def test_the_pixel_loss_is_smooth_across_the_angles_wrap():
    angles = torch.arange(-100, -80, 0.25)
    wrapped = [(0, 0, 100, 20, a) if a >= -90 else (0, 0, 20, 100, a + 90) for a in angles.tolist()]
    losses = boxes.pixel_iou_loss(tensor(*wrapped), tensor(*[(0, 0, 100, 20, 88)] * len(angles)))
    assert losses.diff().abs().max() < 0.03
    assert (angles[losses.argmin()].item(), losses.min().item()) == pytest.approx((-92, 0), abs=0.01)


@given(box, box)
def test_box_coding_goes_there_and_back(label, anchor):
    again = boxes.decode(boxes.encode(tensor(label), tensor(anchor)), tensor(anchor), rotated=True)
    assert true_iou(label, again[0].tolist()) > 0.999


@given(box, box)
def test_rotated_ap_matches_at_the_true_iou(label, guess):
    truth, found = (Detections(np.array([row]), np.ones(1), np.zeros(1, int)) for row in (label, guess))
    table, iou = precision_table([truth], [found], 1), true_iou(label, guess)
    assert all(table.ap(ious=[at]) == (iou >= at) for at in IOUS if abs(iou - at) > 1e-3)


@given(st.integers(0, 99))
def test_each_anchor_is_the_mean_of_the_labels_that_overlap_it_most(seed):
    sides = np.random.default_rng(seed).uniform(4, 120, (80, 2))
    centres = anchors.kmeans(sides)
    nearest = [max(range(9), key=lambda k: true_iou((0, 0, *side, 0), (0, 0, *centres[k], 0))) for side in sides]
    for k in set(nearest):
        assert centres[k] == pytest.approx(sides[np.equal(nearest, k)].mean(axis=0))
    assert (np.diff(centres.prod(axis=1)) >= 0).all()


def test_the_stretch_is_linear_in_width_and_keeps_shapes():
    before = np.array([[10, 20], [20, 20], [30, 15], [40, 40], [50, 50], [60, 90], [70, 90], [80, 90], [99, 99.0]])
    after = anchors.stretch(before)
    assert after[:, 0] == pytest.approx([9, 21.6, 34.2, 46.8, 59.4, 72, 70, 80, 99])
    assert after[:, 0] / after[:, 1] == pytest.approx(before[:, 0] / before[:, 1])


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 4)])
def test_the_deformable_convolution_is_torchvisions(stride, groups):
    torch.manual_seed(0)
    plain, features = torch.nn.Conv2d(4, 8, 3, stride, 1, groups=groups, bias=False), torch.randn(2, 4, 10, 12)
    layer = Deformable(plain)
    assert torch.allclose(layer(features), plain(features), atol=1e-4)
    torch.nn.init.normal_(layer.offsets.weight, std=0.3 / OFFSET_PACE)
    offsets = (
        (layer.offsets(features) * OFFSET_PACE).unflatten(1, (2, 9)).flip(1).transpose(1, 2).flatten(1, 2)
    )  # as y, x pairs
    assert torch.allclose(layer(features), deform_conv2d(features, offsets, plain.weight, None, stride, 1), atol=1e-4)


def test_integer_grey():
    colours = np.random.default_rng(0).integers(0, 256, (1, 500, 3), np.uint8)
    assert integer_grey(colours)[0].tolist() == [(38 * r + 75 * g + 15 * b) >> 7 for r, g, b in colours[0].tolist()]


def test_the_edge_length_filter_is_its_formula():
    image = np.random.default_rng(0).normal(100, 8, (14, 70)).astype(np.uint8)
    image[7] = 130
    grey = np.pad(image, 3, "reflect").astype(int)
    length = np.zeros_like(grey)
    for y, x in np.ndindex(grey.shape):
        seen = [
            (j, i) for j, i in ((y, x - 1), (y - 1, x - 1), (y - 1, x), (y - 1, x + 1)) if j >= 0 <= i < grey.shape[1]
        ]
        length[y, x] = min(1 + max((length[at] for at in seen if abs(grey[at] - grey[y, x]) <= 3), default=0), 48)
    assert np.array_equal(smoothing.edge_lengths(grey.astype(np.uint8)), length)

    distance2 = (np.mgrid[-3:4, -3:4] ** 2).sum(axis=0)
    expected = np.zeros(image.shape)
    for y, x in np.ndindex(image.shape):
        g, n = grey[y : y + 7, x : x + 7], length[y : y + 7, x : x + 7]
        weights = np.exp(-distance2 / 18 - (g - g[3, 3]) ** 2 / 800 - (n - n[3, 3]) ** 2 / 288) * (distance2 <= 9)
        expected[y, x] = (weights * g).sum() / weights.sum()
    smoothed = smoothing.smooth_texture(image)
    assert abs(smoothed - expected).max() < 2
    assert smoothed[7, 40:].min() >= 128  # the long line keeps its level
    assert smoothed[:4].std() < image[:4].std() / 2


@given(st.integers(0, 999), st.sampled_from([(200, 300), (90, 700, 3)]), st.sampled_from([60, 230]))
def test_a_drawn_scratch_shows_and_lies_in_its_box(seed, shape, level):
    pixels = np.full(shape, level, np.uint8)
    cx, cy, w, h, degrees = add_scratch(pixels, np.random.default_rng(seed))
    change = abs(np.atleast_3d(pixels)[..., 0].astype(int) - level)
    y, x = np.nonzero(change > 20)
    turned = ((x + 0.5 - cx) - 1j * (y + 0.5 - cy)) * np.exp(-1j * np.radians(degrees))
    assert change.max() > 45
    assert (abs(turned.real).max(), abs(turned.imag).max()) == pytest.approx((w / 2, h / 2), abs=2.5)
