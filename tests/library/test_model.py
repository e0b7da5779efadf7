import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import flawline
from flawline import FlawlineError, Verdict, runtime
from flawline.evaluation.report import render_report
from flawline.images import decode, encode_png
from flawline.modelfile import ModelFile
from tests.helpers import flanges, judgement, saved


def test_it_finds_the_defects_of_parts_it_has_not_seen(model, parts):
    figures = model.evaluate(parts).to_json()
    assert figures["images"] == 30
    assert figures["map50"] > 0.9
    assert figures["escapes"]["count"] == figures["overkill"]["count"] == 0


def test_every_way_in_gives_the_same_result(model, bad, tmp_path):
    grey = decode(bad)
    (tmp_path / "Öl 01.JPG").write_bytes(bad)
    ways = [tmp_path / "Öl 01.JPG", str(tmp_path / "Öl 01.JPG"), grey, np.dstack([grey] * 3), saved(grey, "BMP")]
    ways += [np.asfortranarray(grey), encode_png(grey.astype(np.uint16) * 257)]
    expected = judgement(model.inspect(bad))
    assert expected["verdict"] == "NG"
    assert [judgement(model.inspect(way)) for way in ways] == [expected] * len(ways)
    assert judgement(model.inspect(np.rint(grey / 255 * 4095).astype(np.uint16), bit_depth=12)) == expected


def test_a_result_does_not_depend_on_its_batch_mates(model, good, bad):
    mixed = [bad, np.tile(decode(good), (2, 5)), b"", good, decode(bad)[:200], bad] * 3
    assert [judgement(result) for result in model.inspect_many(mixed)] == [judgement(model.inspect(x)) for x in mixed]


def test_a_larger_frame_is_tiled_and_keeps_its_coordinates(model, good, bad):
    frame = np.tile(decode(good), (6, 10))
    frame[-288:, 1440:1728] = decode(bad)
    alone, among = model.inspect(bad), model.inspect(frame)
    expected = [pytest.approx(np.add(defect.box, 1440), abs=4) for defect in sorted(alone.defects, key=lambda d: d.box)]
    assert sorted(defect.box for defect in among.defects) == expected


def test_bad_frames_are_never_ok(model, good, tmp_path):
    noise = np.random.default_rng(0).integers(0, 6, (288, 288), np.uint8)
    frames = [
        b"",
        good[:3000],
        b"hello",
        tmp_path / "missing.jpg",
        tmp_path,
        noise,
        noise + 120,
        noise + 250,
        noise[:8, :8] * 50,
    ]
    for result in model.inspect_many(frames):
        assert (result.verdict, result.score, bool(result.reason)) == (Verdict.NOT_INSPECTED, None, True)


def test_annotated_draws_on_a_copy(model):
    (frame,) = flanges([2])
    untouched = frame.copy()
    result = model.inspect(frame)
    picture = result.annotated()
    left, _, _, bottom = map(round, result.defects[0].box)
    assert picture.shape == (288, 288, 3)
    assert np.ptp(picture[bottom : bottom + 4, left + 2], axis=1).max() > 50
    assert np.array_equal(frame, untouched)


def test_a_saved_model_is_the_same_model(model, model_path, bad):
    loaded = flawline.load(model_path)
    assert (loaded.hash, loaded.card) == (model.hash, model.card)
    assert judgement(loaded.inspect(bad)) == judgement(model.inspect(bad))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-99999] + b"x" + b[-99998:]]
)
def test_a_damaged_model_is_refused(model, damage):
    with pytest.raises(FlawlineError, match=r"m\.flawline is not a Flawline model, or is damaged"):
        ModelFile.unpack(damage(model.file.content), "m.flawline")


def test_a_later_format_asks_for_an_upgrade():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("card.json", json.dumps({"format_version": 99}))
    with pytest.raises(FlawlineError, match="upgrade Flawline"):
        ModelFile.unpack(buffer.getvalue(), "m.flawline")


def test_a_precision_that_the_processor_lacks_is_refused_with_the_way_out(model, monkeypatch):
    monkeypatch.setattr(runtime, "precisions", lambda: ["f32", "int8"])
    with pytest.raises(FlawlineError, match=r"measured at bf16.*flawline export"):
        flawline.Model(replace(model.file, graph=replace(model.file.graph, precision="bf16")))


def test_inspecting_needs_no_torch_and_importing_changes_nothing(model_path, parts):
    script = """if True:
        import os, sys, cv2
        before = dict(os.environ)
        import flawline
        assert dict(os.environ) == before
        sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(9))
        assert flawline.load(sys.argv[1]).inspect(sys.argv[2]).verdict == "NG"
        assert "torch" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", script, model_path, parts / "test/part-002.jpg"], env={})
    assert done.returncode == 0


def test_the_report_stands_alone_and_keeps_names_as_text(model, parts, tmp_path):
    for suffix in ("jpg", "xml"):  # a bad part under a good part's label, so that there is a mistake to show
        source = parts / f"test/part-00{2 if suffix == 'jpg' else 0}.{suffix}"
        (tmp_path / f"<b>&$x^.{suffix}").write_bytes(source.read_bytes())
    page = render_report(model.evaluate(tmp_path), model, "<script>")
    assert "<script>" not in page
    assert "&lt;b&gt;&amp;$x^.jpg" in page
    assert page.count("src=") == page.count('src="data:') == 3
