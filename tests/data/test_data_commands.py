import json
import sys

import numpy as np
import pytest

from flawline.drawing import class_colour
from flawline.images import load_pixels
from flawline_cli.main import main
from tests.data.builders import SCRATCH, boxes_in, labelled, picture


@pytest.fixture
def data(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["flawline", "data", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def parts(tmp_path):
    labelled(tmp_path / "parts/a.png", SCRATCH)
    labelled(tmp_path / "parts/b.png")
    return tmp_path / "parts"


def test_check_prints_only_json_and_draws_the_sheet(data, parts, tmp_path):
    status, out, _ = data("check", parts, "--json", "--sheet", tmp_path / "sheet.png")
    expected = {"format": "voc", "images": 2, "objects": 1, "classes": {"scratch": 1}, "problems": []}
    assert status == 0
    assert json.loads(out).items() >= expected.items()
    assert np.all(load_pixels(tmp_path / "sheet.png") == class_colour("scratch"), axis=2).sum() > 300


def test_check_exits_with_1_when_something_is_left_out(data, parts):
    labelled(parts / "c.png", ("[bold]pit", 1, 1, 9, 9))
    for index in range(12):
        picture(parts / f"\x1b[2J{index}.png")
    status, out, _ = data("check", parts)
    assert status == 1
    assert "[bold]pit" in out
    assert "\\x1b[2J0.png: the image has no labels" in out
    assert "2 more (unlabelled)" in out


def test_convert(data, parts, tmp_path):
    status, out, _ = data("convert", parts, tmp_path / "copy", "--to", "yolo")
    assert (status, out.startswith("Wrote 2 images")) == (0, True)
    assert boxes_in(tmp_path / "copy") == {"images/a.png": [SCRATCH], "images/b.png": []}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["check", "absent"], "not a folder"),
        (["check", "parts", "--sheet", "sheet.pdf"], ".jpg or .png"),
        (["check", "parts", "--sheet", "parts/a.png"], "somewhere else"),
        (["convert", "parts", "copy", "--to", "voc", "--seed", "1"], "without --split"),
    ],
)
def test_a_command_that_cannot_start_exits_with_2(data, parts, monkeypatch, arguments, complaint):
    monkeypatch.chdir(parts.parent)
    status, out, err = data(*arguments)
    assert (status, out) == (2, "")
    assert complaint in err
