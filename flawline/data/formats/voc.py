"""Pascal VOC as labelImg writes it, and roLabelImg's `robndbox`, whose angle is in radians, clockwise on screen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lxml import etree

from flawline.data.dataset import Sample, Shape
from flawline.data.formats.entry import Entry, decimal, stated_size
from flawline.data.parsing import Element, LabelError, at_line, number
from flawline.data.shapes import box, turned_box
from flawline.geometry import enclosing_box

IMAGE_FOLDER = "."

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")


def recognises(root: Element) -> bool:
    return etree.QName(root).localname == "annotation"


def read(root: Element, file: Path) -> Iterator[Entry]:
    size = stated_size(root.findtext("{*}size/{*}width"), root.findtext("{*}size/{*}height"))
    yield Entry("voc", file, (root.findtext("{*}filename", "").strip(),), size).with_shapes(lambda: _shapes(root))


def write(samples: Sequence[Sample], folder: Path, classes: Sequence[str]) -> None:
    for sample in samples:
        root = etree.Element("annotation")
        _add(root, {"filename": sample.image.name})
        _add(etree.SubElement(root, "size"), {"width": sample.size[0], "height": sample.size[1], "depth": 3})
        root.extend(_object(shape) for shape in sample.shapes)
        document = etree.tostring(root, encoding="utf-8", xml_declaration=True, pretty_print=True)
        (folder / f"{sample.image.stem}.xml").write_bytes(document)


def _shapes(root: Element) -> list[Shape]:
    shapes = [_shape(item) for item in root.iter("{*}object")]
    if not shapes and (stray := next(root.iter("{*}bndbox", "{*}robndbox", "{*}polygon"), None)) is not None:
        raise LabelError("a box stands outside any <object>", stray.sourceline)
    return shapes


def _shape(item: Element) -> Shape:
    with at_line(item.sourceline):
        name, upright, turned = item.findtext("{*}name"), item.find("{*}bndbox"), item.find("{*}robndbox")
        if turned is not None:
            cx, cy, width, height, radians = _numbers(turned, _TURNED)
            if abs(radians) > 2 * math.pi + 0.01:
                raise LabelError(f"<angle> is {radians:g}; expected radians, not degrees")
            return turned_box(name, cx, cy, width, height, math.degrees(radians))
        if upright is None:
            raise LabelError("an <object> has neither <bndbox> nor <robndbox>")
        left, top, right, bottom = _numbers(upright, _EDGES)
        return box(name, left, top, right, bottom)


def _numbers(parent: Element, tags: Sequence[str]) -> list[float]:
    return [number(parent.findtext(f"{{*}}{tag}"), f"<{tag}>") for tag in tags]


def _object(shape: Shape) -> Element:
    """A rotated box also gets the upright box around it, for tools that know only plain VOC."""
    item, rotated = etree.Element("object"), shape.kind == "rotated"
    _add(item, {"type": "robndbox" if rotated else "bndbox", "name": shape.label})
    _add(item, {"pose": "Unspecified", "truncated": 0, "difficult": 0})
    _add(etree.SubElement(item, "bndbox"), dict(zip(_EDGES, map(decimal, shape.xyxy), strict=True)))
    if rotated:
        *sides, degrees = enclosing_box(shape.points)
        values = [*map(decimal, sides), decimal(math.radians(-degrees) % math.pi, 7)]
        _add(etree.SubElement(item, "robndbox"), dict(zip(_TURNED, values, strict=True)))
    return item


def _add(parent: Element, children: Mapping[str, object]) -> None:
    for tag, text in children.items():
        etree.SubElement(parent, tag).text = str(text)
