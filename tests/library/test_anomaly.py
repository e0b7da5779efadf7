import io
import json
import shutil
import subprocess
import sys
import zipfile

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flawline
from flawline import FlawlineError, ImageError, Verdict, geometry
from flawline.anomaly.detector import CELL, AnomalyDetector
from flawline.anomaly.folders import read_parts
from flawline.detector import SCORE_FLOOR, View
from flawline.drawn_parts import SIDE, draw_part, write_labelled_parts
from flawline.evaluation.report import render_report
from flawline.evaluation.thresholds import threshold_above
from flawline.images import encode_jpeg
from flawline.preprocessing import Prepared
from flawline_services.plant import load_plant
from tests.helpers import flanges, run_until_idle


def write_images(folder, pictures):
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures):
        (folder / f"{number:02}.jpg").write_bytes(encode_jpeg(picture))
    return folder


def bright_cells(tiles):
    """Stands in for a network: a cell is as strange as it is bright."""
    return (tile.reshape(len(tile) // CELL, CELL, -1, CELL).max(axis=(1, 3)) / 16 - 8.0 for tile in tiles)


@pytest.fixture(scope="module")
def day_one(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("day-one") / "camera 1", flanges([0] * 50))


@pytest.fixture(scope="module")
def anomaly(day_one):
    return flawline.train(day_one, steps=150, precision="f32")


def test_fifty_unlabelled_good_images_give_a_model_that_tells_bad_parts(anomaly, parts):
    assert (anomaly.card.recipe, anomaly.classes) == ("anomaly", ["anomaly"])
    held_out = anomaly.card.metrics["validation"]
    assert held_out["verdicts"]["good"]["OK"] == held_out["images"] == 10
    assert held_out["escapes"]["rate"] is None

    evaluation = anomaly.evaluate(parts)
    figures = evaluation.to_json()
    assert figures["auroc"] > 0.97
    assert (figures["escapes"]["of"], figures["overkill"]["of"]) == (20, 10)
    assert figures["escapes"]["count"] <= 1 and figures["overkill"]["count"] <= 1
    page = render_report(evaluation, anomaly, "flanges")
    assert "Image AUROC" in page and "mAP" not in page


def test_the_heat_and_the_region_lie_on_the_defect(anomaly, model):
    picture, [(_, (left, top, right, bottom))] = draw_part(np.random.default_rng(3), 1)
    result = anomaly.inspect(picture)
    heat = result.heat_map()
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    assert heat.shape == picture.shape and heat.max() == pytest.approx(result.score, abs=0.05)
    assert left - CELL <= x <= right + CELL and top - CELL <= y <= bottom + CELL
    assert result.defects[0].box == pytest.approx((left, top, right, bottom), abs=1.5 * CELL)
    red, _, blue = result.annotated()[y, x].astype(int)
    assert red > blue + 60
    with pytest.raises(FlawlineError, match="Only an anomaly model"):
        model.inspect(picture).heat_map()


def test_what_was_never_drawn_in_training_does_not_pass(anomaly):
    (part,) = flanges([0], seed=11)
    undrilled = cv2.inpaint(part, cv2.circle(np.zeros_like(part), (SIDE // 2, SIDE // 2), 46, 1, -1), 5, cv2.INPAINT_NS)
    noise = np.random.default_rng(0).integers(60, 200, part.shape, np.uint8)
    chequered = (np.indices(part.shape) // 24).sum(axis=0).astype(np.uint8) % 2 * 120 + 40
    assert Verdict.OK not in {anomaly.inspect(frame).verdict for frame in (undrilled, noise, chequered)}
    assert anomaly.inspect(np.full_like(part, 36)).verdict == Verdict.NOT_INSPECTED


@given(st.integers(16, 900), st.integers(16, 900), st.floats(0, 0.999), st.floats(0, 0.999))
def test_a_spot_is_found_once_wherever_it_lies_among_the_tiles(width, height, across, down):
    image = np.zeros((height, width), np.uint8)
    x, y = int(across * width), int(down * height)
    cv2.circle(image, (x, y), 3, 255, cv2.FILLED)
    detector = AnomalyDetector(bright_cells, View((256, 256), 128, 192, window=256))
    (found,) = detector.detect_many([Prepared(image, (2 * width, 2 * height))])
    ((left, top, right, bottom),) = geometry.to_xyxy(found.boxes) / 2
    assert left - 6 <= x <= right + 6 and top - 6 <= y <= bottom + 6 and found.scores[0] > 0.9
    assert left >= 0 and top >= 0 and right <= width + 1e-6 and bottom <= height + 1e-6


def test_every_frame_has_a_score_unless_the_output_is_no_number():
    frame, view = Prepared(np.zeros((64, 96), np.uint8), (96, 64)), View((96, 64), 128, 192)
    (found,) = AnomalyDetector(bright_cells, view).detect_many([frame])
    assert found.scores.tolist() == [SCORE_FLOOR]
    (error,) = AnomalyDetector(lambda tiles: (np.full((4, 6), np.nan) for _ in tiles), view).detect_many([frame])
    assert isinstance(error, ImageError)


def test_twenty_good_parts_and_no_bad_ones_do_not_reject_everything():
    rng = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-rng.gumbel(-1.6, 0.4, (300, 520))))
    fitted = [threshold_above(run[:20]) for run in scores]
    ng, review = (
        np.mean([run[20:] >= getattr(threshold, name) for run, threshold in zip(scores, fitted, strict=True)])
        for name in ("ng", "review")
    )
    assert 0.003 < ng < 0.025 and 0.03 < review < 0.07
    assert all(0 < each.review <= each.ng <= 1 for each in map(threshold_above, ([0, 0], [1, 1], [0.02, 1])))


def test_one_bad_part_among_the_held_out_good_ones_does_not_lift_the_thresholds():
    good = [0.14, 0.15, 0.17, 0.18, 0.18, 0.2, 0.22, 0.25, 0.3]
    assert threshold_above([*good, 0.97]) == threshold_above(good)


def test_unlabelled_images_are_not_taken_for_good_where_there_is_a_sign_against_it(tmp_path):
    write_images(tmp_path / "sorted/Rejects", flanges([1]))
    write_images(tmp_path / "set/images", flanges([1]))
    (tmp_path / "set/labels").mkdir()
    for folder in ("sorted", "set/images"):
        with pytest.raises(FlawlineError, match="no labels"):
            read_parts(tmp_path / folder)

    write_labelled_parts(tmp_path / "some", 4, seed=0)
    (tmp_path / "some/part-001.xml").unlink()
    assert len(read_parts(tmp_path / "some").samples) == 3
    with pytest.raises(FlawlineError, match=r"at least 10 .* Found 2"):
        flawline.train(tmp_path / "some", recipe="anomaly")


def test_only_anomaly_models_are_closed_to_earlier_releases(anomaly, model):
    def version(model):
        return json.loads(zipfile.ZipFile(io.BytesIO(model.file.content)).read("card.json"))["format_version"]

    assert (version(model), version(anomaly)) == (1, 2)


def test_it_exports_again_and_inspects_without_torch(anomaly, day_one, tmp_path):
    anomaly.save(tmp_path / "a.flawline")
    again = flawline.export(tmp_path / "a.flawline", day_one, precision="f32")
    assert again.card.thresholds == anomaly.card.thresholds
    script = "import flawline, sys; flawline.load(sys.argv[1]).inspect(sys.argv[2]).annotated(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.flawline", day_one / "00.jpg"])
    assert b"torch" not in loaded.split()


def test_it_is_calibrated_on_the_images_that_it_did_not_train_on(anomaly, day_one, tmp_path):
    with pytest.raises(FlawlineError, match=r"takes 29 good parts.*there are 10 "):
        flawline.calibrate(anomaly, day_one, max_overkill="10%")
    shutil.copytree(day_one, tmp_path / "monday")
    write_images(tmp_path / "tuesday", flanges([0] * 20, seed=8))
    claim = flawline.calibrate(anomaly, tmp_path, max_overkill="10%").to_json()
    assert (claim["parts"], claim["mistakes"]) == (30, 0)


def test_beside_a_detector_it_sends_an_unlabelled_kind_of_defect_to_review(anomaly, model_path, tmp_path):
    (good,), (_, odd, bad) = flanges([0]), flanges([0, 0, 3], seed=12)
    cv2.rectangle(odd, (125, 10), (165, 70), 36, cv2.FILLED)  # a piece has broken out of the rim
    write_images(tmp_path / "incoming", [good, odd, bad])
    anomaly.save(tmp_path / "anomaly.flawline")
    (tmp_path / "plant.yaml").write_text(f"""
        data: ./data
        products:
          flange: {{model: {model_path}, anomaly_model: ./anomaly.flawline}}
        lines:
          - {{name: line-1, product: flange, cameras: [{{name: top, source: ./incoming}}]}}
    """)
    results = sorted(run_until_idle(load_plant(tmp_path / "plant.yaml")), key=lambda result: result["source"])
    assert [result["verdict"] for result in results] == ["OK", "REVIEW", "NG"]
    assert results[1]["reason"].startswith("anomaly scores")
    # Around the three defects that the detector names, the anomaly model is sure, and is not listed.
    assert all(defect["score"] < 0.8 for defect in results[2]["defects"] if defect["label"] == "anomaly")
