"""Label files as real tools and people saved them."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from flawline.data import read_dataset, usable
from flawline.data.checking import check
from flawline.data.conversion import convert
from flawline.errors import FlawlineError
from flawline.geometry import enclosing_box, iou
from tests.data.builders import boxes_in, same_corners

INDEX = Path(os.environ.get("FLAWLINE_DATA", ""), "label-samples", "expected.json")
EXPECTED = json.loads(INDEX.read_bytes()) if INDEX.exists() else {"none": {}}
READABLE = [name for name in EXPECTED if name != "voc-chinese-gbk"]


@pytest.mark.parametrize("name", READABLE)
def test_label_samples_give_the_expected_values(public_sets, name):
    report, expected = check(public_sets / "label-samples" / name), EXPECTED[name]
    summary, keys = report.summary(), ("format", "images", "objects", "classes", "shapes")
    assert {key: summary[key] for key in keys} == {key: expected[key] for key in keys}
    assert any(problem.kind == "missing-image" for problem in report.problems) == ("image" in expected)

    samples = sorted(report.labelled.samples, key=lambda sample: sample.image.name)
    image, shape = next((s.image, x) for s in samples for x in s.shapes if x.kind not in ("point", "line", "circle"))
    first = expected["first"]
    assert (image.name, shape.label) == (first["image"], first["class"])
    if "xyxy" in first:
        assert shape.xyxy == pytest.approx(first["xyxy"], abs=0.011)
    elif shape.kind == "rotated":
        assert same_corners(shape.points, first["polygon"])
    else:
        assert shape.points == pytest.approx(np.array(first["polygon"]), abs=0.011)


def test_undeclared_gbk_names_the_file_the_cause_and_the_fix(public_sets):
    with pytest.raises(FlawlineError, match=r"20180928115506\.xml.*not UTF-8\. Save the file as UTF-8"):
        read_dataset(public_sets / "label-samples" / "voc-chinese-gbk")


@pytest.mark.parametrize("target", ["voc", "yolo", "coco", "dota"])
@pytest.mark.parametrize("name", [name for name in READABLE if "image" not in EXPECTED[name]])
def test_conversion_keeps_the_boxes(public_sets, tmp_path, name, target):
    before = convert(public_sets / "label-samples" / name, tmp_path, target)
    after = {sample.image.name: sample for sample in usable(read_dataset(tmp_path)).samples}
    assert len(after) == len(before.samples) == EXPECTED[name]["images"]
    for sample in before.samples:
        copy = after[sample.image.name]
        assert (copy.split, [s.label for s in copy.shapes]) == (sample.split, [s.label for s in sample.shapes])
        for shape, copied, edges, copied_edges in zip(
            sample.shapes, copy.shapes, sample.edges(), copy.edges(), strict=True
        ):
            if shape.kind == "rotated":
                assert iou(enclosing_box(shape.points)[None], enclosing_box(copied.points)[None]).item() > 0.99
            else:
                assert copied_edges == pytest.approx(edges, abs=0.01)


@pytest.mark.parametrize(
    ("name", "counts", "good"),
    [
        ("neu-det", (1260, 180, 180), 0),
        ("deeppcb", (900, 100, 250), 0),
        ("magnetic-tile", (458, 85, 136), 356),
        ("glass-obb", (130, 22, 34), 0),
        ("wood", (240, 40, 60), 21),
        ("aluminium-discs", (56, 9, 20), 0),
        ("aitex", (72, 13, 27), 24),
    ],
)
def test_defect_sets_read_in_full(public_sets, name, counts, good):
    dataset = usable(read_dataset(public_sets / name))
    assert Counter(sample.split for sample in dataset.samples) == dict(
        zip(("train", "val", "test"), counts, strict=True)
    )
    assert sum(not sample.shapes for sample in dataset.samples) == good
    assert not dataset.problems


def test_the_same_sheet_photographed_again_is_no_duplicate(public_sets):
    assert not check(public_sets / "aluminium-discs").problems


def test_masks_alone_give_the_boxes_that_were_made_from_them(public_sets, tmp_path):
    source = public_sets / "magnetic-tile" / "val"
    (tmp_path / "masks").symlink_to(source / "masks")
    for image in source.glob("*.jpg"):
        (tmp_path / image.name).symlink_to(image)
    from_masks = boxes_in(tmp_path)
    defective = {name: boxes for name, boxes in boxes_in(source).items() if boxes}
    assert len(defective) == 41
    for name, boxes in defective.items():
        assert {box[1:] for box in boxes} <= {box[1:] for box in from_masks[name]}
