import json
import shutil

import pytest

from flawline.images import load_pixels
from tests.helpers import flanges, flawline, json_lines, judgement, write_video


def test_the_demo_goes_from_nothing_to_verdicts_with_pictures(tmp_path):
    output = flawline("demo", "--minutes", "0.4", cwd=tmp_path).stdout
    assert "Escapes: " in output
    assert "9 parts: " in output
    assert "1 NOT_INSPECTED" in output
    assert load_pixels(tmp_path / "flawline-demo/results.jpg").shape[1] > 1000
    assert len(json_lines(flawline("results", tmp_path / "flawline-demo/plant.yaml", "--json"))) == 9


def test_train_writes_a_model_and_says_what_it_could_not_measure(parts, tmp_path):
    for file in parts.glob("train/part-0[012][12].*"):
        if "<object>" in file.with_suffix(".xml").read_text():
            shutil.copy(file, tmp_path)
    done = flawline("train", tmp_path, "--out", tmp_path / "new/m.flawline", "--steps", "20", "--precision", "f32")
    assert "Overkill: not measured, as there were no good parts" in done.stdout
    assert " left, loss " in done.stderr
    assert len(json_lines(flawline("inspect", tmp_path / "new/m.flawline", parts / "test", "--json"))) == 30


def test_inspect_handles_the_rest_when_some_input_is_bad(model, model_path, tmp_path, good, bad):
    files = {"a.jpg": bad, "a.png": good, "empty.jpg": b"", "half.jpg": bad[:4000], "text.jpg": b"hello"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for _ in range(2):  # the second time, the pictures of the first are in the folder
        results = json_lines(flawline("inspect", model_path, tmp_path, "--json", "--annotate", tmp_path, status=1))
        assert [judgement(result) for result in results] == [judgement(model.inspect(x)) for x in files.values()]
    assert list(results[0]) == ["source", "part_id", "verdict", "reason", "score", "model", "defects"]
    assert sorted(path.name for path in tmp_path.glob("*.annotated.jpg")) == ["a.2.annotated.jpg", "a.annotated.jpg"]
    assert (tmp_path / "a.jpg").read_bytes() == bad


def test_synth_draws_on_a_folder_of_good_images(tmp_path, good):
    (tmp_path / "good").mkdir()
    (tmp_path / "good/1.jpg").write_bytes(good)
    flawline("data", "synth", "good", "drawn", "--count", "3", "--label", "Kratzer", cwd=tmp_path)
    checked = json.loads(flawline("data", "check", "drawn", "--json", cwd=tmp_path).stdout)
    assert (checked["format"], checked["images"], list(checked["classes"])) == ("rolabelimg", 3, ["Kratzer"])


def test_inspect_takes_a_video(model_path, tmp_path):
    write_video(tmp_path / "belt.mp4", flanges([0, 3, 0]))
    results = json_lines(flawline("inspect", model_path, "belt.mp4", "--json", cwd=tmp_path))
    assert [(r["source"], r["verdict"]) for r in results] == [
        ("belt.mp4#1", "OK"),
        ("belt.mp4#2", "NG"),
        ("belt.mp4#3", "OK"),
    ]


def test_eval_as_a_table_as_json_and_as_a_report(model, model_path, parts, tmp_path):
    figures = json.loads(flawline("eval", model_path, parts, "--json", "--report", tmp_path / "r.html").stdout)
    assert figures == {"model": model.hash, **model.evaluate(parts / "test").to_json()}
    assert "Escapes: 0 of 20 bad images" in flawline("eval", model_path, parts).stdout
    assert "Escapes: 0 of 20 bad images" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "nothing.flawline", "."], "no such model file"),
        (["inspect", "MODEL", "."], "no JPEG, PNG, BMP, TIFF or WebP images"),
        (["eval", "MODEL", "nowhere"], "nowhere"),
        (["train", ".", "--out", "."], "is a folder"),
        (["train", ".", "--out", "m", "--minutes", "0"], "above zero"),
        (["train", ".", "--out", "m", "--recipe", "fats"], 'Did you mean "fast"?'),
        (["run", "plant.yaml"], "no such plant file"),
    ],
)
def test_a_command_that_cannot_start_says_why(model_path, tmp_path, arguments, message):
    arguments = [model_path if argument == "MODEL" else argument for argument in arguments]
    assert message in flawline(*arguments, status=2, cwd=tmp_path).stderr
