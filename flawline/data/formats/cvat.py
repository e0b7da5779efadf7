"""CVAT for images 1.1: one XML file for many images."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from flawline.data.dataset import Kind, Shape
from flawline.data.formats.entry import Entry, stated_size
from flawline.data.layout import named_split
from flawline.data.parsing import Element, LabelError, at_line, number
from flawline.data.shapes import box, ellipse, outline, pairs, turned_box

_OUTLINES: dict[str, Kind] = {"polygon": "polygon", "polyline": "line", "points": "point"}


def recognises(root: Element) -> bool:
    return root.tag == "annotations"


def read(root: Element, file: Path) -> Iterator[Entry]:
    if (track := root.find("track")) is not None:
        raise LabelError('these are video tracks. Export the task as "CVAT for images"', track.sourceline)
    for image in root.iterfind("image"):
        size, split = stated_size(image.get("width"), image.get("height")), named_split(image.get("subset", ""))
        entry = Entry("cvat", file, (image.get("name", ""),), size, split=split, one_of_many=True)
        yield entry.with_shapes(partial(_shapes, image)).with_tags(tag.get("label") for tag in image.iterfind("tag"))


def _shapes(image: Element) -> Iterator[Shape]:
    for item in image:
        if item.tag != "tag":
            with at_line(item.sourceline):
                yield _shape(item)


def _shape(item: Element) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [number(item.get(key), f'"{key}"') for key in keys]

    label, degrees = item.get("label"), number(item.get("rotation", 0), '"rotation"')
    match item.tag:
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            if degrees:
                return turned_box(label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, degrees)
            return box(label, left, top, right, bottom)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return box(label, left, top, left + width, top + height, "mask")
        case "ellipse":
            cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
            return ellipse(label, cx, cy, rx, ry, degrees)
        case str(tag) if tag in _OUTLINES:
            return outline(label, _OUTLINES[tag], pairs(re.findall(r"[^,;\s]+", item.get("points", ""))))
    raise LabelError(f"a <{item.tag!s}> shape cannot be read. Redraw it as a box or a polygon")
