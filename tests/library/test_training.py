import shutil
import signal
import weakref
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import generalized_box_iou_loss

import flawline
from flawline import FlawlineError, Verdict, geometry
from flawline.data import read_dataset
from flawline.data.dataset import Sample
from flawline.data.shapes import box
from flawline.drawn_parts import voc_text
from flawline.images import decode, encode_png
from flawline.modelfile import Graph
from flawline.preprocessing import Preprocessing
from flawline.recipes import boxes, find_recipe
from flawline.recipes.assignment import assign
from flawline.training import export, pool
from flawline.training.plan import choose_scale, make_plan
from flawline.training.sampler import Sampler

FAST = find_recipe("fast")


def squares(folder, count, dtype=np.uint8, level=255, channels=1, size=(300, 200)):
    """Frames with one bright rectangle each, in the first channel."""
    rng = np.random.default_rng(0)
    for number in range(count):
        x, y = rng.integers(0, 150, 2)
        frame = np.full((*size[::-1], channels), level // 8, dtype)
        frame[y : y + 20, x : x + 40, 0] = level
        (folder / f"{number}.png").write_bytes(encode_png(frame.squeeze()))
        (folder / f"{number}.xml").write_text(voc_text([("mark", (x, y, x + 40, y + 20))]))
    return read_dataset(folder).samples


@pytest.mark.parametrize(
    ("size", "defect", "scale"),
    [((4096, 256), 5, 1), ((4928, 3264), 220, 0.1), ((200, 200), 100, 0.96), ((64, 64), 30, 1)],
)
def test_frames_shrink_only_as_far_as_their_defects_allow(size, defect, scale):
    samples = [Sample(Path("x"), size, (box("a", 0, 0, defect, defect),), Path("x"))]
    assert choose_scale(samples) == pytest.approx(scale, rel=0.05)


@pytest.mark.parametrize("rare", [box("pit", 0, 0, 6, 6), box("hairline", 0, 0, 900, 4)])
def test_a_rare_class_of_small_or_thin_defects_is_not_shrunk_away(rare):
    samples = [Sample(Path("x"), (4928, 3264), (*[box("dent", 0, 0, 400, 400)] * 50, rare), Path("x"))]
    assert choose_scale(samples) == 1


@pytest.mark.parametrize(
    ("kind", "channels", "bits"),
    [({}, 1, 8), ({"channels": 3}, 3, 8), ({"dtype": np.uint16, "level": 4000}, 1, 12)],
)
def test_colour_and_depth_follow_the_data(tmp_path, kind, channels, bits):
    chosen = make_plan(squares(tmp_path, 3, **kind), ["mark"], FAST).preprocessing
    assert (chosen.channels, chosen.bits, chosen.window) == (channels, bits, (0, 2**bits - 1))


@pytest.mark.parametrize(("transpose", "rotated"), [(False, False), (True, False), (True, True)])
def test_labels_stay_on_their_defects_through_every_augmentation(tmp_path, transpose, rotated):
    samples = squares(tmp_path, 8)
    plan = make_plan(samples, ["mark"], FAST)
    plan = replace(plan, transpose=transpose, view=replace(plan.view, rotated=rotated))
    batch = Sampler(samples, plan, replace(FAST, batch_size=64, mosaic=0 if rotated else 0.7), seed=0).batch()
    labels = [
        (image, row) for image, rows in zip(batch.images, batch.labels, strict=True) for row in rows if row[5] >= 0
    ]
    assert len(labels) > 30
    assert any(row[4] for _, row in labels) == rotated
    for image, row in labels:
        inner = geometry.corners(row[None, :5] - np.array([0, 0, 3, 3, 0]))[0] - 0.5
        assert image[cv2.fillConvexPoly(np.zeros_like(image), inner.round().astype(int), 1) > 0].min() > 150


def test_a_set_larger_than_the_pool_passes_through_it(tmp_path, monkeypatch):
    samples, loaded = squares(tmp_path, 30), []
    monkeypatch.setattr(pool, "POOL_BYTES", 4 * 300 * 200)
    monkeypatch.setattr(Preprocessing, "load", lambda _, path: loaded.append(path) or cv2.imread(path, 0))
    images = pool.Pool(samples, make_plan(samples, ["mark"], FAST, scale=1), synthesis=False, seed=0)
    drawn = [weakref.ref(images.draw(128 * 128)) for _ in range(100)]
    assert len({id(example()) for example in drawn if example()}) <= 4
    assert len(set(loaded)) == 30 < len(loaded)


def test_exporting_again_keeps_the_weights_and_pins_the_new_precision(model, model_path, parts, bad):
    exported = flawline.export(model_path, parts, precision="int8")
    assert (exported.file.weights, exported.file.graph.precision) == (model.file.weights, "int8")
    assert exported.inspect(bad).score == pytest.approx(model.inspect(bad).score, abs=0.1)


def test_the_card_has_what_eval_measures(model, parts):
    assert model.card.metrics["validation"] == model.evaluate(parts, "val").to_json()
    assert model.file.graph.precision in model.card.metrics["precisions"]


@pytest.mark.parametrize(("int8_map50", "kept"), [(0.696, "int8"), (0.694, "bf16")])
def test_the_fastest_precision_that_loses_under_half_a_point_is_kept(int8_map50, kept):
    measured = [("f32", 0.7, 100), ("bf16", 0.7, 200), ("int8", int8_map50, 300)]
    trials = [export.Trial(Graph(b"", b"", precision), [], map50, rate) for precision, map50, rate in measured]
    assert export.choose(trials).graph.precision == kept


@pytest.mark.parametrize(("defect", "stride"), [(6, 4), (16, 8), (60, 16)])
def test_the_head_is_as_coarse_as_the_defects_allow_and_its_weights_load_again(tmp_path, defect, stride):
    samples = [replace(sample, shapes=(box("mark", 0, 0, defect, defect),)) for sample in squares(tmp_path, 2)]
    recipe = FAST.for_data(make_plan(samples, ["mark"], FAST, scale=1))
    net, again = (replace(recipe, pretrained=pretrained).build(1, 1).eval() for pretrained in (True, False))
    again.load_state_dict(net.state_dict())
    image = torch.randint(0, 255, (1, 64, 96, 1), dtype=torch.uint8)
    assert net(image).shape == (1, 6, 64 * 96 // stride**2)
    assert torch.equal(net(image), again(image))


@pytest.mark.parametrize(("smaller", "crop"), [(6, 128), (15, 160), (40, 256)])
def test_a_crop_fits_the_large_defects_unless_small_ones_would_be_lost_in_it(tmp_path, smaller, crop):
    shapes = box("pit", 0, 0, smaller, smaller), box("stain", 0, 0, 200, 100)
    samples = [replace(sample, shapes=shapes) for sample in squares(tmp_path, 4)]
    assert make_plan(samples, ["pit", "stain"], FAST, scale=1).view.reach == crop


def test_generalised_iou_and_its_gradient_agree_with_torchvision():
    torch.manual_seed(0)
    first, second = (torch.rand(2, 200, 5) * torch.tensor([30, 30, 20, 20, 0]) + 1).requires_grad_()
    ours = 1 - boxes.generalised_iou(first, second)
    theirs = generalized_box_iou_loss(boxes.to_xyxy(first), boxes.to_xyxy(second))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), first)[0] for loss in (ours, theirs)))


def test_a_label_trains_only_cells_inside_it_and_rows_that_fill_up_train_none():
    centres = boxes.cell_centres(torch.zeros(1, 1, 8, 8), 8)
    guesses = torch.cat([centres, torch.tensor([16.0, 16, 0]).expand(64, -1)], dim=1)[None]
    labels = torch.tensor([[[-1.0] * 6, [16, 16, 16, 16, 0, 1], [48, 40, 30, 12, 0, 0]]])
    goals = assign(guesses, torch.zeros(1, 64, 2), centres, labels, 8, rotated=False)
    taught = {tuple(centres[cell].tolist()): int(goals.class_ids[0, cell]) for cell in goals.quality[0].nonzero()[:, 0]}
    assert taught == dict.fromkeys(product((12, 20), repeat=2), 1) | dict.fromkeys(
        product(range(36, 64, 8), (36, 44)), 0
    )


def test_good_parts_alone_train_the_scores_and_not_the_boxes():
    net = replace(FAST, pretrained=False, rotated=False).build(1, 2).train()
    net.loss(torch.randint(0, 255, (2, 64, 64, 1), dtype=torch.uint8), torch.full((2, 1, 6), -1.0)).backward()
    gradient = net.head.layer.bias.grad
    assert not gradient[:4].any()
    assert (gradient[4:] > 0).all()


def test_ctrl_c_keeps_the_model_so_far_and_bad_files_stop_nothing(parts, tmp_path, bad, caplog):
    folder = shutil.copytree(parts, tmp_path / "set")
    (folder / "test/part-000.xml").write_text("<annotation><never read")
    for split in ("train", "val"):
        (folder / split / "part-001.jpg").write_bytes(bad[:4000])
    steps = []

    def interrupt(progress):
        steps.append(progress)
        if len(steps) == 120:
            signal.raise_signal(signal.SIGINT)

    model = flawline.train(folder, steps=1000, progress=interrupt)
    assert len(steps) == 120
    assert model.inspect(decode(bad)).verdict == Verdict.NG
    assert caplog.text.count("part-001.jpg is left out") == 2
    assert "part-000.xml" not in caplog.text


def test_a_detector_refuses_a_set_without_defects(parts, tmp_path):
    for file in parts.glob("train/part-00[036].*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(FlawlineError, match="no labelled defects"):
        flawline.train(tmp_path, recipe="fast")
