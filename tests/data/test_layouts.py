"""Finding images and splits, however the folders are arranged."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from flawline.data import read_dataset, usable
from flawline.data.layout import named_split
from flawline.errors import FlawlineError
from flawline.images import load_pixels
from tests.data.builders import SCRATCH, YOLO_SCRATCH, boxes_in, coco, labelled, picture, problems_of, save, voc, write

PIT = ("pit", 1, 2, 11, 12)
SPELLINGS = {"train": "Train", "val": "valid", "test": "TEST"}


def beside(root, split):
    return [labelled(root / SPELLINGS[split] / "a.png", SCRATCH), root / SPELLINGS[split] / "a.xml"]


def ultralytics(root, split):
    write(root / "classes.txt", "scratch")
    return [picture(root / "images" / split / "a.png"), write(root / "labels" / split / "a.txt", YOLO_SCRATCH)]


def yaml_folders(root, split):
    folder = {"train": "monday", "val": "tuesday", "test": "friday"}[split]
    paths = "path: C:\\old\ntrain: ..\\monday\\images\nval: [tuesday/images]\ntest: /old/friday/images\n"
    write(root / "data.yaml", paths + "names: [scratch]")
    return [picture(root / folder / "images/a.png"), write(root / folder / "labels/a.txt", YOLO_SCRATCH)]


def darknet(root, split):
    write(root / "obj.names", "scratch")
    write(root / f"{SPELLINGS[split]}.txt", f"data\\obj\\{split}-part.png\r\n")
    return [picture(root / f"obj/{split}-part.png"), write(root / f"obj/{split}-part.txt", YOLO_SCRATCH)]


def image_sets(root, split):
    write(root / "ImageSets/Main/trainval.txt", "train.1\nval.1\n")
    write(root / f"ImageSets/Main/{split}.txt", f"{split}.1\n")
    return [picture(root / f"JPEGImages/{split}.1.jpg"), write(root / f"Annotations/{split}.1.xml", voc(SCRATCH))]


def coco_2017(root, split):
    labels = write(root / f"annotations/instances_{split}2017.json", coco({"a.png": [SCRATCH]}))
    return [picture(root / f"{split}2017/a.png"), labels]


def coco_one_folder(root, split):
    labels = write(root / f"{split}.json", coco({f"{split}-part.png": [SCRATCH]}))
    return [picture(root / f"images/{split}-part.png"), labels]


def mask_folders(root, split):
    mask = np.zeros((48, 64), np.uint8)
    mask[6:30, 8:40] = 255
    write(root / "classes.txt", "scratch")
    return [picture(root / f"{split}_images/a.png"), save(root / f"{split}_masks/a.png", mask)]


@pytest.mark.parametrize(
    "layout", [beside, ultralytics, yaml_folders, darknet, image_sets, coco_2017, coco_one_folder, mask_folders]
)
def test_splits_are_found_and_training_opens_no_test_file(tmp_path, monkeypatch, layout):
    files = {split: layout(tmp_path, split) for split in SPELLINGS}
    everything = read_dataset(tmp_path)
    assert {sample.split: [sample.image, sample.label_file] for sample in everything.samples} == files
    assert list(boxes_in(tmp_path).values()) == [[SCRATCH]] * 3

    opened, open_file = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *args, **kw: opened.append(path) or open_file(path, *args, **kw))
    training = read_dataset(tmp_path, ("train", "val"))
    assert sorted(sample.split for sample in training.samples) == ["train", "val"]
    assert set(files["train"]) <= set(opened)
    assert not set(files["test"]) & set(opened)
    assert not everything.problems + training.problems


@pytest.mark.parametrize(
    ("name", "split"),
    [("validation", "val"), ("TestSet", "test"), ("test-dev2017", "test"), ("pressure_test", None), ("valve", None)],
)
def test_split_names(name, split):
    assert named_split(name) == split


def test_a_split_given_by_itself_is_an_unsplit_set_with_the_names_from_above(tmp_path):
    write(tmp_path / "data.yaml", "train: train/images\ntest: test/images\nnames: [scratch]")
    picture(tmp_path / "test/images/test.png")
    write(tmp_path / "test/labels/test.txt", YOLO_SCRATCH)
    assert boxes_in(tmp_path / "test", ("train", "val")) == {"images/test.png": [SCRATCH]}


def test_awkward_names_are_matched(tmp_path):
    picture(tmp_path / "检测" / "O\u0308l 01.PNG")
    write(tmp_path / "检测" / "öl 01.XML", voc(SCRATCH, filename="renamed.jpg"))
    picture(tmp_path / "b.jpg")
    write(tmp_path / "b.jpg.xml", voc(PIT))
    picture(tmp_path / "c.jpg")
    write(tmp_path / "label-3.xml", voc(filename="D:\\parts\\c.jpg"))
    write(tmp_path / "._b.xml", b"\0\5")
    assert boxes_in(tmp_path) == {"检测/O\u0308l 01.PNG": [SCRATCH], "b.jpg": [PIT], "c.jpg": []}


def test_images_of_one_name_stay_apart(tmp_path):
    for lot, box in (("lot 1", SCRATCH), ("lot 2", PIT), ("lost", PIT)):
        write(tmp_path / "xml" / lot / "1.xml", voc(box))
    for lot in ("lot 1", "lot 2", "new"):
        picture(tmp_path / "images" / lot / "1.png")
    picture(tmp_path / "images/lost/2.png")
    assert boxes_in(tmp_path) == {"images/lot 1/1.png": [SCRATCH], "images/lot 2/1.png": [PIT]}


def test_paths_in_one_label_file_keep_namesakes_apart(tmp_path):
    write(tmp_path / "all.json", coco({"a\\1.png": [SCRATCH], "/old/b/1.png": [], "1.png": []}))
    picture(tmp_path / "images/a/1.png")
    picture(tmp_path / "images/b/1.png")
    assert boxes_in(tmp_path) == {"images/a/1.png": [SCRATCH], "images/b/1.png": []}
    assert problems_of(read_dataset(tmp_path)) == [("all.json", "ambiguous")]


def test_two_formats_must_agree(tmp_path):
    labelled(tmp_path / "a.png", SCRATCH)
    write(tmp_path / "classes.txt", "scratch")
    write(tmp_path / "a.txt", YOLO_SCRATCH)
    assert boxes_in(tmp_path) == {"a.png": [SCRATCH]}
    write(tmp_path / "a.txt", "")
    with pytest.raises(FlawlineError, match=r"a\.txt: a\.png has different labels in .*a\.xml"):
        read_dataset(tmp_path)


def test_a_closed_folder_is_reported_unless_its_split_is_not_wanted(tmp_path, monkeypatch):
    for split in SPELLINGS:
        beside(tmp_path, split)

    def scandir(folder, real=os.scandir):
        if Path(folder).name == "TEST":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert problems_of(read_dataset(tmp_path)) == [("TEST", "bad-image")]
    assert problems_of(read_dataset(tmp_path, ("train", "val"))) == []


def test_a_link_back_up_is_not_followed(tmp_path):
    labelled(tmp_path / "lot/a.png")
    (tmp_path / "lot/again").symlink_to(tmp_path)
    assert boxes_in(tmp_path) == {"lot/a.png": []}


@pytest.mark.parametrize(
    ("folder", "complaint"), [("absent", "not a folder"), ("bare", "no labels"), ("held", "in train")]
)
def test_nothing_to_read(tmp_path, folder, complaint):
    picture(tmp_path / "bare/a.png")
    labelled(tmp_path / "held/test/a.png")
    with pytest.raises(FlawlineError, match=complaint):
        read_dataset(tmp_path / folder, ("train", "val"))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_ignoring_exif_are_turned_with_the_picture(tmp_path, orientation):
    stored, exif = np.zeros((40, 60), np.uint8), Image.Exif()
    stored[8:16, 16:40], exif[ExifTags.Base.Orientation] = 255, orientation
    rows, columns = np.nonzero(load_pixels(save(tmp_path / "a.jpg", stored, exif=exif)) > 127)
    upright = ("pit", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)

    write(tmp_path / "a.xml", voc(("pit", 16, 8, 40, 16), size=(60, 40)))
    assert (boxes_in(tmp_path), problems_of(read_dataset(tmp_path))) == (
        {"a.jpg": [upright]},
        [("a.xml", "exif-turned")],
    )
    write(tmp_path / "a.xml", voc(upright, size=(40, 60)))
    assert (boxes_in(tmp_path), problems_of(read_dataset(tmp_path))) == ({"a.jpg": [upright]}, [])


@pytest.mark.parametrize(
    ("stated", "used"), [((128, 96), False), ((32, 24), False), ((500, 500), True), ((65, 49), True)]
)
def test_labels_of_a_resized_image_are_left_out_and_a_stale_size_is_a_warning(tmp_path, stated, used):
    picture(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc(PIT, size=stated))
    dataset = usable(read_dataset(tmp_path))
    assert (bool(dataset.samples), problems_of(dataset)) == (used, [("a.xml", "size-mismatch")])
