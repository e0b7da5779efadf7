import shutil
from collections import Counter

import pytest
from PIL import Image

from flawline.data import fingerprint, read_dataset, train_val, usable
from flawline.errors import FlawlineError
from tests.data.builders import SCRATCH, boxes_in, labelled, problems_of, voc, write

PIT = ("pit", 1, 2, 11, 12)


def names(samples):
    return [sample.image.stem for sample in samples]


def test_an_image_whose_only_shape_is_unusable_is_no_good_part(tmp_path):
    labelled(tmp_path / "flat.png", ("pit", 5, 5, 5, 9))
    labelled(tmp_path / "mixed.png", ("pit", 70, 5, 80, 9), ("pit", 60, 40, 80, 60))
    labelled(tmp_path / "nameless.png", ("", 1, 1, 9, 9))
    labelled(tmp_path / "text.png").write_text("not a picture")
    labelled(tmp_path / "gone.png").unlink()
    dataset = usable(read_dataset(tmp_path))
    assert boxes_in(tmp_path) == {"mixed.png": [("pit", 60, 40, 64, 48)]}
    assert dict(problems_of(dataset)) == {
        "flat.xml": "no-area",
        "mixed.xml": "out-of-range",
        "nameless.xml": "no-class",
        "text.png": "bad-image",
        "gone.xml": "missing-image",
    }
    assert usable(dataset) == dataset


def test_a_set_keeps_its_own_splits(tmp_path):
    for name in ("train/a", "val/b", "test/c", "holdout/d"):
        labelled(tmp_path / f"{name}.png", SCRATCH)
    dataset = read_dataset(tmp_path)
    assert [names(part) for part in train_val(dataset, 0)] == [["a"], ["b"]]
    assert problems_of(dataset) == [("d.png", "no-split")]


@pytest.mark.parametrize("folder", ["", "train"])
def test_a_set_without_val_is_divided_by_class(tmp_path, folder):
    for index, boxes in enumerate([[SCRATCH]] * 20 + [[SCRATCH, PIT]] * 5 + [[]] * 10 + [[("rare", 1, 1, 9, 9)]]):
        labelled(tmp_path / folder / f"{index}.png", *boxes)
    labelled(tmp_path / "test/held.png", SCRATCH)
    dataset = read_dataset(tmp_path)
    train, val = train_val(dataset, 1)
    assert Counter(len(sample.shapes) for sample in val) == {1: 4, 2: 1, 0: 2}
    assert sorted(names(train + val)) == sorted(map(str, range(36)))
    assert "35" in names(train)
    assert val == train_val(dataset, 1)[1] != train_val(dataset, 2)[1]


def test_copies_stay_together(tmp_path):
    for index in range(6):
        original = labelled(tmp_path / f"{index}a.png", SCRATCH)
        shutil.copy(original, labelled(tmp_path / f"{index}b.png", SCRATCH))
        Image.open(original).save(labelled(tmp_path / f"{index}c.jpg", SCRATCH), quality=70)
    for seed in range(4):
        val = names(train_val(read_dataset(tmp_path), seed)[1])
        assert val == [val[0][0] + copy for copy in "abc"]


def test_one_picture_is_too_few(tmp_path):
    for name in "ab":
        labelled(tmp_path / f"{name}.png", SCRATCH, seed=1)
    with pytest.raises(FlawlineError, match="at least two different"):
        train_val(read_dataset(tmp_path), 0)


def test_the_fingerprint_follows_content_and_not_names(tmp_path):
    def of(folder):
        return fingerprint(read_dataset(tmp_path / folder).samples)

    labelled(tmp_path / "one/a.png", SCRATCH, PIT, seed=1)
    labelled(tmp_path / "one/b.png", seed=2)
    labelled(tmp_path / "two/z.png", PIT, SCRATCH, seed=1)
    labelled(tmp_path / "two/y.png", seed=2)
    assert of("one") == of("two")
    assert of("one").startswith("sha256:")
    write(tmp_path / "two/y.xml", voc(PIT))
    assert of("one") != of("two")
    labelled(tmp_path / "two/y.png", seed=3)
    assert of("one") != of("two")
