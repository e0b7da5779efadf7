import shutil
import signal
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

import flawline
from flawline import FlawlineError, Verdict
from flawline.data import read_dataset
from flawline.data.dataset import Sample
from flawline.data.shapes import box
from flawline.detector import Detector
from flawline.drawn_parts import voc_text
from flawline.images import decode, encode_png
from flawline.modelfile import Graph
from flawline.preprocessing import Preprocessing
from flawline.recipes import find_recipe
from flawline.training import export, sampler
from flawline.training.plan import choose_scale, make_plan
from flawline.training.validation import as_network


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


@pytest.mark.parametrize(
    ("kind", "channels", "bits"),
    [({}, 1, 8), ({"channels": 3}, 3, 8), ({"dtype": np.uint16, "level": 4000}, 1, 12)],
)
def test_colour_and_depth_follow_the_data(tmp_path, kind, channels, bits):
    chosen = make_plan(squares(tmp_path, 3, **kind), ["mark"]).preprocessing
    assert (chosen.channels, chosen.bits, chosen.window) == (channels, bits, (0, 2**bits - 1))


@pytest.mark.parametrize("transpose", [False, True])
def test_labels_stay_on_their_defects_through_every_augmentation(tmp_path, transpose):
    samples = squares(tmp_path, 8)
    batch = sampler.Sampler(samples, replace(make_plan(samples, ["mark"]), transpose=transpose), seed=0).batch(64)
    labels = [
        (image, row) for image, rows in zip(batch.images, batch.labels, strict=True) for row in rows if row[4] >= 0
    ]
    assert len(labels) > 40
    for image, row in labels:
        left, top, right, bottom = row[:4].round().astype(int)
        assert image[top + 1 : bottom - 1, left + 1 : right - 1].min() > 170


def test_a_set_larger_than_the_pool_passes_through_it(tmp_path, monkeypatch):
    samples, loaded = squares(tmp_path, 30), []
    monkeypatch.setattr(sampler, "POOL_BYTES", 4 * 300 * 200)
    monkeypatch.setattr(Preprocessing, "load", lambda _, path: loaded.append(path) or cv2.imread(path, 0))
    source = sampler.Sampler(samples, make_plan(samples, ["mark"], scale=1), seed=0)
    source.batch(32)
    assert len(source._pool._held) == 4
    assert len(set(loaded)) == 30 < len(loaded)


def test_the_exported_graph_agrees_with_the_weights(model_path, parts, bad):
    exported = flawline.export(model_path, parts, precision="f32")
    card = exported.card
    net = find_recipe(card.recipe)(**card.settings).build(1, 3, pretrained=False).eval()
    net.load_state_dict(safetensors.torch.load(exported.file.weights))
    frame = card.preprocessing.prepare(bad)
    in_torch, in_openvino = Detector(as_network(net), card.view).detect(frame), exported.detector.detect(frame)
    assert in_openvino.scores == pytest.approx(in_torch.scores, abs=1e-3)
    assert in_openvino.boxes == pytest.approx(in_torch.boxes, abs=0.05)


def test_the_card_has_what_eval_measures(model, parts):
    assert model.card.metrics["validation"] == model.evaluate(parts, "val").to_json()
    assert model.file.graph.precision in model.card.metrics["precisions"]


@pytest.mark.parametrize(("int8_map50", "kept"), [(0.696, "int8"), (0.694, "bf16")])
def test_the_fastest_precision_that_loses_under_half_a_point_is_kept(int8_map50, kept):
    measured = [("f32", 0.7, 100), ("bf16", 0.7, 200), ("int8", int8_map50, 300)]
    trials = [export.Trial(Graph(b"", b"", precision), [], map50, rate) for precision, map50, rate in measured]
    assert export.choose(trials).graph.precision == kept


def test_good_parts_alone_train_the_scores_and_not_the_boxes():
    net = find_recipe("fast")().build(1, 2, pretrained=False).train()
    net.loss(torch.randint(0, 255, (2, 64, 64, 1), dtype=torch.uint8), torch.full((2, 1, 5), -1.0)).backward()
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


def test_a_set_without_defects_is_refused(parts, tmp_path):
    for file in parts.glob("train/part-00[036].*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(FlawlineError, match="no labelled defects"):
        flawline.train(tmp_path)
