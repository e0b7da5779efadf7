import numpy as np
import pytest
from PIL import Image

from flawline.data.checking import check
from tests.data.builders import SCRATCH, labelled, problems_of, save


def test_counts_and_sizes(tmp_path):
    labelled(tmp_path / "train/a.png", SCRATCH, ("scratch", 0, 0, 10, 4))
    labelled(tmp_path / "val/b.png")
    summary = check(tmp_path).summary()
    assert summary["splits"] == {
        "train": {"images": 1, "good": 0, "objects": 2},
        "val": {"images": 1, "good": 1, "objects": 0},
    }
    assert summary["box_sizes"] == {"scratch": {"width": [10, 21, 32], "height": [4, 14, 24]}}
    assert summary["problems"] == []


def test_each_problem_names_its_file(tmp_path):
    labelled(tmp_path / "over.png", ("pit", 50, 30, 70, 40))
    labelled(tmp_path / "speck.png", ("pit", 5, 5, 7, 30))
    half = labelled(tmp_path / "half.jpg")
    half.write_bytes(half.read_bytes()[:-200])
    report = check(tmp_path)
    assert problems_of(report) == [("half.jpg", "bad-image"), ("over.xml", "out-of-range"), ("speck.xml", "too-small")]
    assert len(report.usable) == 2


@pytest.mark.parametrize(
    ("usual", "rare", "similar"),
    [
        ("pit", "Pit", True),
        ("scratch", "scrach", True),
        ("scratch", "scratcg", True),
        ("keyboard", "keybaord", True),
        ("live_knot", "live knot", True),
        ("type1", "type2", False),
        ("spot", "spur", False),
        ("A", "B", False),
    ],
)
def test_class_names_that_differ_by_case_or_a_letter(tmp_path, usual, rare, similar):
    labelled(tmp_path / "a.png", *[(usual, *SCRATCH[1:])] * 2)
    labelled(tmp_path / "b.png", (rare, *SCRATCH[1:]))
    assert problems_of(check(tmp_path)) == [("b.xml", "similar-classes")] * similar


def test_duplicates_across_splits(tmp_path):
    original = labelled(tmp_path / "train/a.png", seed=1)
    labelled(tmp_path / "train/twin.png", seed=1)
    labelled(tmp_path / "val/copy.png", seed=1)
    labelled(tmp_path / "test/saved-again.jpg", seed=1, quality=60)
    marked = np.array(Image.open(original))
    marked[20:24, 20:24] ^= 128
    save(labelled(tmp_path / "test/marked.png"), marked)
    assert sorted(problems_of(check(tmp_path))) == [("copy.png", "duplicate"), ("saved-again.jpg", "duplicate")]


def test_frames_of_a_plain_surface_are_not_duplicates(tmp_path):
    for seed, split in enumerate(["train", "val", "test"]):
        noise = np.random.default_rng(seed).normal(128, 2, (48, 64)).astype(np.uint8)
        save(labelled(tmp_path / split / "a.png"), noise)
    assert check(tmp_path).problems == []
