"""Each reader, on clean files, on files as Windows saves them and on damaged ones."""

import codecs
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline.data import read_dataset, usable
from flawline.data.shapes import quadrilateral
from flawline.errors import FlawlineError
from flawline.geometry import corners
from tests.data.builders import (
    SCRATCH,
    YOLO_SCRATCH,
    boxes_in,
    coco,
    labelled,
    picture,
    problems_of,
    same_corners,
    voc,
    write,
)


def labelme(*shapes, **more):
    shapes = [{"label": "scratch", "shape_type": kind, "points": points} for kind, points in shapes]
    return {"shapes": shapes, "imagePath": "..\\old\\a.png", **more}


def cvat(body):
    return f'<annotations>\n<image name="a.png" width="64" height="48">\n{body}</image></annotations>'


def region(kind="rectanglelabels", **value):
    return {"type": kind, "original_width": 64, "original_height": 48, "value": {kind: ["scratch"], **value}}


def studio(*results, image="/data/upload/3/0a1b2c3d-a.png", **more):
    return [{"data": {"image": image}, "annotations": [{"result": list(results), **more}]}]


def robndbox(angle):
    box = f"<cx>100</cx><cy>100</cy><w>100</w><h>20</h><angle>{angle}</angle>"
    return voc(size=(200, 200), extra=f"<object><name>scratch</name><robndbox>{box}</robndbox></object>")


def coco_with(**annotation):
    return {**coco({"a.png": []}), "annotations": [{"image_id": "0", "category_id": 1, **annotation}]}


ONE_SCRATCH = {
    "voc": ("a.xml", voc(SCRATCH)),
    "yolo": ("a.txt", YOLO_SCRATCH),
    "yolo-obb": ("a.txt", "0 0.125 0.125 0.625 0.125 0.625 0.625 0.125 0.625\n"),
    "yolo-segment": ("a.txt", "0 0.125 0.125 0.625 0.125 0.625 0.625\n"),
    "dota": ("a.txt", "gsd:null\n8 6 40 6 40 30 8 30 scratch 0\n"),
    "coco": ("all.json", coco({"C:\\old\\A.PNG": [SCRATCH]})),
    "labelme": ("a.json", labelme(("rectangle", [[40, 30], [8, 6]]))),
    "cvat": ("all.xml", cvat('<box label="scratch" xtl="8" ytl="6" xbr="40" ybr="30"/>')),
    "label-studio": ("all.json", studio(region(x=12.5, y=12.5, width=50, height=50))),
}


def make_set(folder, name, content):
    picture(folder / "a.png")
    write(folder / "classes.txt", "scratch\n")
    return write(folder / name, content)


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", ONE_SCRATCH)
def test_every_format_gives_the_same_box(tmp_path, name, windows):
    file = make_set(tmp_path, *ONE_SCRATCH[name])
    for text in (file, tmp_path / "classes.txt") if windows else ():
        text.write_bytes(codecs.BOM_UTF8 + text.read_bytes().replace(b"\n", b" \r\n\r\n"))
        text.rename(text.with_name(text.name.upper()))
    assert read_dataset(tmp_path).format == name
    assert boxes_in(tmp_path) == {"a.png": [SCRATCH]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", labelme(("linestrip", [[13, 11], [20, 12], [35, 25]]))),
        ("a.json", labelme(("rotation", [[8, 6], [40, 30], [40, 6], [8, 30]]))),
        ("all.xml", cvat('<ellipse label="scratch" cx="24" cy="18" rx="12" ry="16" rotation="90"/>')),
        ("all.xml", cvat('<box label="scratch" xtl="12" ytl="2" xbr="36" ybr="34" rotation="90"/>')),
        ("all.xml", cvat('<mask label="scratch" left="8" top="6" width="32" height="24" rle="0, 768"/>')),
        ("all.json", coco_with(segmentation=[[8, 6, 12, 6, 12, 9], [30, 20, 40, 30, 30, 30]])),
        ("all.json", coco_with(segmentation={"size": [48, 64], "counts": [390, *[24] * 63, 1170]})),
        ("all.json", studio(region("polygonlabels", points=[[12.5, 12.5], [62.5, 12.5], [30, 62.5]]))),
        ("all.json", studio(region("ellipselabels", x=37.5, y=37.5, radiusX=25, radiusY=25), image="/f/?d=x%5Ca.png")),
    ],
)
def test_other_shapes_give_the_box_around_them(tmp_path, name, content):
    make_set(tmp_path, name, content)
    assert boxes_in(tmp_path) == {"a.png": [SCRATCH]}


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.xml", "", "cut short"),
        ("a.xml", voc(SCRATCH)[:-20], "cut short"),
        ("a.xml", voc(SCRATCH, ("pit", 1, 2, "NaN", 4)), "line 4: <xmax> is 'NaN'"),
        ("a.xml", voc(extra="<object><name>pit</name></object>"), "neither <bndbox> nor"),
        ("a.xml", voc(SCRATCH).replace("object", "Object"), "outside any <object>"),
        ("a.xml", voc(("x" * 999, 1, 2, 3, 4)), "over 200"),
        ("a.xml", robndbox(45), "expected radians"),
        ("a.xml", "<annotation>" + "<a>" * 999 + "</a>" * 999 + "</annotation>", "damaged"),
        ("a.xml", "<doc><outputs/></doc>", "no known label format"),
        ("a.txt", YOLO_SCRATCH + "0 0.5 0.5 0.1\n", "line 2: the class id is followed by 3 numbers"),
        ("a.txt", "0 0,5 0,5 0,1 0,1\n", "line 1: a coordinate is '0,5'"),
        ("a.txt", "0 24 18 32 24\n", "expected fractions"),
        ("a.txt", b"\0" * 40, "no known label format"),
        ("a.txt", YOLO_SCRATCH.encode("utf-16"), "Save the file as UTF-8"),
        ("a.txt", "8 6 40 6 40 30 8 30 pit 0\n8 6 40\n", "line 2: the line has 3 words"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", {"shapes": None}, '"shapes" is missing'),
        ("a.json", labelme(("cuboid", [[1, 2]] * 8)), '"cuboid" shape'),
        ("a.json", labelme(("point", [[1, 2]]), ("polygon", [])), "0 coordinates"),
        ("a.json", labelme(checked=False), "not marked as checked"),
        ("a.json", labelme(flags={"scratched": True}), 'tagged "scratched"'),
        ("all.xml", cvat('<tag label="dented"/>'), 'a.png: it is tagged "dented"'),
        ("all.xml", '<annotations><track id="0"/></annotations>', "video tracks"),
        ("all.json", coco_with(bbox=[1, 2, 3]), '"bbox" has 3 numbers'),
        ("all.json", coco_with(bbox=[1, 2, 3, 4], category_id=9), "category id 9"),
        ("all.json", coco_with(bbox=[1, 2, 3, 4], image_id=9), "image ids"),
        ("all.json", coco_with(segmentation={"counts": "?"}), "run lengths"),
        ("all.json", {**coco({"a.png": []}), "annotations": None}, 'no "annotations"'),
        ("all.json", studio(was_cancelled=True), "skipped or not labelled"),
        ("all.json", studio(region("brushlabels", rle=[0])), '"brushlabels" regions'),
        ("all.json", studio(region("choices")), 'tagged "scratch"'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_label_that_is_not_understood_leaves_its_image_out(tmp_path, name, content, complaint):
    make_set(tmp_path, name, content)
    labelled(tmp_path / "b.png", SCRATCH)
    dataset = read_dataset(tmp_path)
    assert [sample.image.name for sample in dataset.samples] == ["b.png"]
    assert any(p.left_out and p.file.name == name and complaint in str(p) for p in dataset.problems)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", voc()),
        ("a.txt", "\r\n"),
        ("a.txt", "imagesource:camera\n"),
        ("a.json", labelme(flags={"OK": True, "scratched": False})),
        ("all.xml", cvat("")),
        ("all.json", coco({"a.png": []})),
        ("all.json", studio()),
    ],
)
def test_an_empty_label_is_a_good_part_and_a_missing_one_is_not(tmp_path, name, content):
    make_set(tmp_path, name, content)
    picture(tmp_path / "forgotten.png")
    assert boxes_in(tmp_path) == {"a.png": []}
    assert problems_of(read_dataset(tmp_path)) == [("forgotten.png", "unlabelled")]


@pytest.mark.parametrize("encoding", ["GBK", "UTF-16", "UTF-8"])
def test_xml_is_read_in_the_encoding_it_declares(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc(("划痕", *SCRATCH[1:]))
    make_set(tmp_path, "a.xml", text.encode(encoding))
    assert read_dataset(tmp_path).classes == ["划痕"]


def test_xml_cannot_pull_in_other_files(tmp_path):
    other = write(tmp_path / "other.dat", "contents")
    entity = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{other.as_uri()}">]>'
    make_set(tmp_path, "a.xml", entity + voc(("&x;", 1, 2, 3, 4)))
    with pytest.raises(FlawlineError, match=r"a\.xml.*damaged"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("radians", [0, math.radians(89), math.radians(91), 2.6])
def test_robndbox_turns_clockwise_in_radians(tmp_path, radians):
    picture(tmp_path / "a.png", (200, 200))
    write(tmp_path / "a.xml", robndbox(radians))
    along, across = np.array([[math.cos(radians), math.sin(radians)], [-math.sin(radians), math.cos(radians)]])
    expected = [100 + i * 50 * along + j * 10 * across for i in (-1, 1) for j in (-1, 1)]
    assert same_corners(read_dataset(tmp_path).samples[0].shapes[0].points, expected)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-180, 180), st.floats(1, 200), st.permutations(range(4)))
def test_corner_order_does_not_matter(degrees, width, order):
    clockwise = corners(np.array([[100, 100, width, 20, degrees]]))[0]
    assert quadrilateral("a", clockwise[order]).points == pytest.approx(np.roll(clockwise, -order[0], axis=0))


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.sampled_from(list(ONE_SCRATCH.values())), st.data())
def test_a_mistyped_file_gives_a_message_or_usable_boxes(tmp_path_factory, sample, data):
    folder = tmp_path_factory.mktemp("mistyped")
    file = make_set(folder, *sample)
    text = file.read_text()
    start = data.draw(st.integers(0, len(text) - 1))
    typed = data.draw(st.sampled_from(["", "-", "9e99", "null", "[]", "{}", '"', " ", "\n", "<", "é"]))
    file.write_text(text[:start] + typed + text[start + data.draw(st.integers(0, 6)) :], encoding="utf-8")
    try:
        dataset = usable(read_dataset(folder))
    except FlawlineError as error:
        assert str(folder) in str(error)
    else:
        assert dataset.samples or dataset.problems
        assert all((found.truth(dataset.classes).boxes[:, 2:4] > 0).all() for found in dataset.samples)


def test_an_id_beyond_the_class_list_stops_the_reading(tmp_path):
    make_set(tmp_path, "a.txt", YOLO_SCRATCH + "\n1 0.5 0.5 0.1 0.1\n")
    with pytest.raises(FlawlineError, match=r"a\.txt, line 3: class id 1 is not in .*classes\.txt"):
        read_dataset(tmp_path)


def test_batches_that_number_their_classes_differently_agree_by_name(tmp_path):
    for batch, names in (("monday", "scratch\npit"), ("tuesday", "pit\nscratch")):
        make_set(tmp_path / batch, "a.txt", YOLO_SCRATCH)
        write(tmp_path / batch / "classes.txt", names)
    assert boxes_in(tmp_path) == {"monday/a.png": [SCRATCH], "tuesday/a.png": [("pit", *SCRATCH[1:])]}

    write(tmp_path / "data.yaml", "names: [scratch, pit]")
    with pytest.raises(FlawlineError, match=r'class id 0 is "pit" here and "scratch" in .*data\.yaml'):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("names", "expected"), [("[no]", "no"), ("{0: 007}", "007"), (None, "0")])
def test_yolo_class_names_stay_text(tmp_path, names, expected):
    make_set(tmp_path, "a.txt", YOLO_SCRATCH)
    (tmp_path / "classes.txt").unlink()
    if names:
        write(tmp_path / "data.yaml", f"names: {names}")
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, [p.kind for p in dataset.problems]) == ([expected], [] if names else ["class-names"])
