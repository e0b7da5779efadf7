"""LabelMe and X-AnyLabeling: one JSON file an image."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flawline.data.dataset import Kind, Shape
from flawline.data.formats.entry import Entry, stated_size
from flawline.data.parsing import LabelError, expect, records
from flawline.data.shapes import box, ellipse, outline, pairs, quadrilateral

_OUTLINES: dict[str, Kind] = {
    "polygon": "polygon",
    "quadrilateral": "polygon",
    "line": "line",
    "linestrip": "line",
    "point": "point",
    "points": "point",
}


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read(document: dict[str, Any], file: Path) -> Iterator[Entry]:
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    entry = Entry("labelme", file, (str(document.get("imagePath") or ""),), size)
    entry = entry.with_shapes(lambda: map(_shape, records(document["shapes"], '"shapes"')))
    if document["shapes"] == [] and document.get("checked") is False:
        yield entry.refused("the image has no shapes and is not marked as checked")
    else:
        flags = expect(document.get("flags") or {}, dict, '"flags"')
        yield entry.with_tags(name for name, ticked in flags.items() if ticked)


def _shape(item: dict[str, Any]) -> Shape:
    label, kind = item.get("label"), str(item.get("shape_type") or "polygon")
    points = pairs([value for point in expect(item.get("points"), list, '"points"') for value in _point(point)])
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    match kind, len(points):
        case "rectangle", 2 | 4:
            return box(label, left, top, right, bottom)
        case "mask", 2:
            return box(label, left, top, right, bottom, "mask")
        case "rotation" | "oriented_rectangle", 4:
            return quadrilateral(label, points)
        case "circle", 2:
            radius = math.dist(points[0], points[1])
            return ellipse(label, points[0, 0], points[0, 1], radius, radius)
        case _ if kind in _OUTLINES:
            return outline(label, _OUTLINES[kind], points)
    raise LabelError(f'a "{kind}" shape with {len(points)} points cannot be read. Redraw it as a box or a polygon')


def _point(value: object) -> list[object]:
    point = expect(value, list, "a point")
    if len(point) != 2:
        raise LabelError(f"a point has {len(point)} coordinates; expected x and y")
    return point
