import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline.data import read_dataset, train_val
from flawline.data.conversion import convert
from flawline.errors import FlawlineError
from flawline.geometry import corners
from tests.data.builders import SCRATCH, boxes_in, boxes_of, labelled, picture, same_corners, write

TARGETS = ["voc", "yolo", "coco", "dota"]


@pytest.mark.parametrize("target", TARGETS)
def test_splits_good_parts_and_awkward_names_survive(tmp_path, target):
    source = tmp_path / "source"
    labelled(source / "train/lot 1/Öl.png", ("a &lt;b&gt; &amp; 划痕: #1", 1, 2, 11.5, 12))
    labelled(source / "train/lot 2/öl.jpg", ("no", 1, 2, 11, 12), ("7", 3, 3, 9, 9))
    labelled(source / "valid/classes.png", SCRATCH)
    labelled(source / "test/train.png")
    convert(source, tmp_path / "copy", target)

    def contents(folder):
        return {sample.image.read_bytes(): (sample.split, boxes_of(sample)) for sample in read_dataset(folder).samples}

    assert contents(tmp_path / "copy") == contents(source)
    assert (read_dataset(tmp_path / "copy").format, read_dataset(tmp_path / "copy").problems) == (target, ())
    assert list(boxes_in(tmp_path / "copy/val").values()) == [[SCRATCH]]


@pytest.mark.parametrize("target", TARGETS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 200), st.integers(4, 150), st.sampled_from([0, 45, 89, 90, 91]) | st.floats(-180, 180))
def test_a_rotated_box_keeps_its_corners(tmp_path_factory, target, cx, width, degrees):
    folder, points = tmp_path_factory.mktemp("rotated"), corners(np.array([[cx, 100, width, 20, degrees]]))[0]
    picture(folder / "source/a.png", (200, 180))
    write(folder / "source/a.txt", " ".join([*map(str, points.ravel()), "scratch"]))
    convert(folder / "source", folder / "copy", target)
    (sample,) = read_dataset(folder / "copy").samples
    assert sample.split is None
    assert same_corners(sample.shapes[0].points, points)


def test_a_seed_gives_the_split_that_training_would_make(tmp_path):
    for index in range(10):
        labelled(tmp_path / f"source/{index}.png", SCRATCH)
    convert(tmp_path / "source", tmp_path / "copy", "voc", split_seed=3)
    val = train_val(read_dataset(tmp_path / "source"), 3)[1]
    assert list(boxes_in(tmp_path / "copy/val")) == [sample.image.name for sample in val]
    assert len(boxes_in(tmp_path / "copy/train")) == 8


@pytest.mark.parametrize(("destination", "complaint"), [("used", "not an empty folder"), ("source/copy", "is inside")])
def test_nothing_is_overwritten_or_mixed(tmp_path, destination, complaint):
    labelled(tmp_path / "source/a.png")
    write(tmp_path / "used/notes.md", "mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(FlawlineError, match=complaint):
        convert(tmp_path / "source", tmp_path / destination, "coco")
    assert sorted(tmp_path.rglob("*")) == before


def test_labels_without_images_are_not_converted(tmp_path):
    labelled(tmp_path / "source/a.png", SCRATCH).unlink()
    with pytest.raises(FlawlineError, match=r"a\.xml: the image a is missing"):
        convert(tmp_path / "source", tmp_path / "copy", "yolo")
    assert not (tmp_path / "copy").exists()
