import logging
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import flawline
from flawline import FlawlineError, Verdict, geometry
from flawline.data import read_dataset, train_val
from flawline.data.dataset import Sample
from flawline.data.formats import voc
from flawline.data.selection import folds_of
from flawline.data.shapes import outline
from flawline.data.synthesis import synthesise
from flawline.detector import Detector
from flawline.drawn_parts import write_labelled_parts
from flawline.images import encode_png
from flawline.recipes import RECIPES, find_recipe, load_net, with_settings
from flawline.training.validation import as_network
from flawline_services.plant import load_plant
from tests.helpers import judgement, run_until_idle


@pytest.fixture(scope="module")
def few_parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    write_labelled_parts(folder / "train", 12, seed=0)
    write_labelled_parts(folder / "val", 3, seed=1)
    return folder


@pytest.fixture(scope="module")
def trained(few_parts, tmp_path_factory):
    """By recipe, the path of a briefly trained model."""
    folder = tmp_path_factory.mktemp("recipes")

    def train(name):
        if not (folder / name).exists():
            flawline.train(few_parts, recipe=name, steps=30, precision="f32", settings={"batch_size": 6}).save(
                folder / name
            )
        return folder / name

    return train


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_saves_loads_and_inspects_as_its_weights_do(trained, name, bad):
    model = flawline.load(trained(name))
    in_torch = as_network(load_net(model.file))
    frame = model.card.preprocessing.prepare(bad)
    usual, other = (
        tile.cut(frame.image) for image in (frame.image, frame.image[:90]) for tile in model.card.view.tiles(image)
    )
    for exported, expected in zip(model.detector.network([usual, other]), in_torch([usual, other]), strict=True):
        strongest = [output[:, np.argsort(-output[5:].max(axis=0))[:3]] for output in (exported, expected)]
        assert strongest[0] == pytest.approx(strongest[1], abs=0.05)
    assert len(model.detector.detect(frame)) == pytest.approx(
        len(Detector(in_torch, model.card.view).detect(frame)), abs=2
    )
    assert model.inspect(bad).verdict != Verdict.NOT_INSPECTED
    assert model.card.metrics["training"]["size"] == "small"


@pytest.mark.parametrize("name", RECIPES)
def test_a_batch_of_good_parts_has_a_loss_and_gradients(name):
    net = replace(RECIPES[name].small(), pretrained=False).build(1, 2).train()
    net.loss(torch.randint(0, 255, (2, 64, 64, 1), dtype=torch.uint8), torch.full((2, 1, 6), -1.0)).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in net.parameters())


def test_a_plant_serves_two_recipes_at_once(trained, write_plant, model_path, other_model_path, tmp_path, bad):
    paths, plant_file = {"a": trained("wood-scratch"), "b": trained("ceramic")}, write_plant()
    text = (
        plant_file.read_text().replace(str(model_path), str(paths["a"])).replace(str(other_model_path), str(paths["b"]))
    )
    plant_file.write_text(text)
    for line in paths:
        (tmp_path / line / "x.jpg").write_bytes(bad)
    results = {result["line"]: judgement(result) for result in run_until_idle(load_plant(plant_file))}
    assert results == {line: judgement(flawline.load(path).inspect(bad)) for line, path in paths.items()}
    assert flawline.load(paths["a"]).card.preprocessing.smooth_texture
    assert flawline.load(paths["b"]).card.preprocessing.integer_grey


@pytest.mark.parametrize(("name", "millions"), [("yolov3", 61.95), ("yolov4", 64.36)])
def test_the_baselines_have_their_published_size(name, millions):
    net = replace(RECIPES[name], pretrained=False).build(channels=3, classes=80)
    assert sum(weight.numel() for weight in net.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)


def test_switching_a_papers_parts_off_gives_its_baseline():
    off = {"rfb": "none", "separable": "false", "kmeans": "off", "stretch": "0", "schedule": "steps"}
    assert with_settings(find_recipe("light-guide"), off) == find_recipe("yolov3")
    assert with_settings(find_recipe("phone-screen"), {"cbam": "1,2"}).cbam == (1, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"cbm": "1"}, 'Did you mean "cbam"?'), ({"cbam": "5"}, "1, 2, 3 or 4"), ({"width": "-8"}, "greater than")],
)
def test_a_wrong_setting_is_explained(settings, message):
    with pytest.raises(FlawlineError, match=message):
        with_settings(find_recipe("phone-screen"), settings)


def test_wood_scratch_says_what_the_data_has_no_use_for(few_parts, tmp_path, caplog):
    for file in few_parts.glob("train/*"):
        if "<object>" in file.with_suffix(".xml").read_text():
            shutil.copy(file, tmp_path)
    with caplog.at_level(logging.INFO, "flawline"):
        flawline.train(tmp_path, recipe="wood-scratch", steps=1, precision="f32")
    for said in ("at small size", "the angles stay at zero", "synthesis is off: there are no good images"):
        assert said in caplog.text


def scratched(boxes, size=(192, 192), seed=0):
    picture = np.random.default_rng(seed).normal(90, 6, size[::-1]).astype(np.uint8)
    for first, second, third, fourth in geometry.corners(np.array(boxes, float) - (0, 0, 4, 0, 0)):
        cv2.line(
            picture, *(((a + b) / 2).astype(int) for a, b in ((first, fourth), (second, third))), 200, 2, cv2.LINE_AA
        )
    return picture


@pytest.fixture(scope="module")
def scratches(tmp_path_factory):
    """Straight scratches at any angle, often beside or across each other, with rotated labels."""
    folder, rng, samples = tmp_path_factory.mktemp("scratches"), np.random.default_rng(0), []
    (folder / voc.IMAGE_FOLDER).mkdir(exist_ok=True)
    for number in range(120):
        boxes = [(*rng.uniform(60, 132, 2), rng.uniform(60, 100), 10, rng.uniform(-90, 90)) for _ in range(number % 3)]
        if number % 3 == 1:
            cx, cy, w, h, degrees = boxes[0]
            apart = rng.uniform(12, 30)
            boxes.append(
                (cx + apart * np.sin(np.radians(degrees)), cy + apart * np.cos(np.radians(degrees)), w, h, degrees)
            )
        image = folder / voc.IMAGE_FOLDER / f"{number}.png"
        image.write_bytes(encode_png(scratched(np.reshape(boxes, (-1, 5)), seed=number)))
        shapes = tuple(outline("scratch", "rotated", points) for points in geometry.corners(np.reshape(boxes, (-1, 5))))
        samples.append(Sample(image, (192, 192), shapes, image))
    voc.write(samples, folder, ["scratch"])
    return folder


@pytest.fixture(scope="module", params=["fast", "wood-scratch"])
def rotated_model(request, scratches):
    return flawline.train(scratches, recipe=request.param, steps=500, precision="f32", settings={"batch_size": 12})


@pytest.mark.parametrize(
    "boxes",
    [[(90, 90, 80, 10, 40), (100, 102, 80, 10, 40)], [(96, 96, 80, 10, 35), (96, 96, 80, 10, -50)]],
    ids=["parallel", "crossing"],
)
def test_close_and_crossing_scratches_each_get_their_own_box(rotated_model, boxes):
    defects = rotated_model.inspect(scratched(boxes, seed=999)).defects
    found = np.array([geometry.enclosing_box(defect.polygon) for defect in defects])
    assert len(found) == 2
    assert (geometry.iou(np.array(boxes, float), found).max(axis=1) > 0.5).all()
    assert rotated_model.card.metrics["validation"]["boxes"] == "rotated"


def test_synthetic_images_only_ever_train(few_parts, model, tmp_path):
    made = synthesise(few_parts, tmp_path / "made", count=8, label="scratch", seed=0)
    assert [len(sample.shapes) for sample in read_dataset(tmp_path / "made").samples] == [len(s.shapes) for s in made]
    mixed = shutil.copytree(few_parts / "train", tmp_path / "mixed")
    for file in (tmp_path / "made").rglob("*.*"):
        shutil.copy(file, mixed)
    dataset = read_dataset(mixed)
    for seed in range(5):
        training, held_out = train_val(dataset, seed)
        assert (sum(s.synthetic for s in training), sum(s.synthetic for s in held_out)) == (8, 0)
    folds = folds_of(dataset.samples, 3, seed=0)
    assert sorted(s.image.name for fold in folds for s in fold) == [f"part-{n:03}.jpg" for n in range(12)]
    assert model.evaluate(mixed).to_json()["images"] == 12


def test_cross_validation_reports_mean_and_spread(parts):
    folds = flawline.train(parts, folds=2, steps=60, precision="f32").card.metrics["folds"]["map50"]
    assert len(folds["each"]) == 2
    assert 0 < folds["mean"] == pytest.approx(np.mean(folds["each"]), abs=1e-4)
    assert folds["spread"] == pytest.approx(np.std(folds["each"], ddof=1), abs=1e-4)
