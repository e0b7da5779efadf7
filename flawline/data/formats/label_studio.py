"""Label Studio's JSON export: tasks, whose regions are in percent of the image and turn about their first corner."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from flawline.data.dataset import Shape, Size
from flawline.data.formats.entry import Entry, stated_size
from flawline.data.layout import path_parts
from flawline.data.parsing import LabelError, expect, number, records
from flawline.data.shapes import box, ellipse, outline, pairs, turn
from flawline.images import is_image_name

Record = dict[str, Any]

_NOT_REGIONS = ("choices", "taxonomy", "textarea", "rating", "number", "datetime", "relation", "labels")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and isinstance(first.get("data"), dict)


def read(tasks: list[Record], file: Path) -> Iterator[Entry]:
    """A task that several people labelled gives an entry for each, unless one is marked as the ground truth."""
    for task in records(tasks, "the list of tasks"):
        names = _image_names(expect(task.get("data"), dict, '"data"'))
        annotations = records(task.get("annotations") or task.get("completions") or [], '"annotations"')
        done = [item for item in annotations if not item.get("was_cancelled") and not item.get("skipped")]
        if not done:
            yield Entry("label-studio", file, names, one_of_many=True).refused(
                "the task is skipped or not labelled yet"
            )
        for annotation in [item for item in done if item.get("ground_truth")] or done:
            results = records(annotation.get("result"), '"result"')
            entry = Entry("label-studio", file, names, next(filter(None, map(_size, results)), None), one_of_many=True)
            yield entry.with_shapes(partial(_shapes, results)).with_tags(_tags(results))


def _image_names(data: Record) -> tuple[str, ...]:
    """An upload's name gains a prefix, and a local file's path is the query of an address."""
    addresses = [value for value in [data.get("image"), *data.values()] if isinstance(value, str)]
    paths = [unquote(address.rpartition("?d=")[2].partition("?")[0]) for address in addresses]
    path = next((path for path in paths if is_image_name(Path(path).name)), paths[0] if paths else "")
    return path, _UPLOAD_PREFIX.sub("", "".join(path_parts(path)[-1:]))


def _size(result: Record) -> Size | None:
    return stated_size(result.get("original_width"), result.get("original_height"))


def _value(result: Record) -> Record:
    return expect(result.get("value") or {}, dict, '"value"')


def _tags(results: list[Record]) -> Iterator[object]:
    for result in results:
        for key in ("choices", "taxonomy", "labels"):
            yield from expect(_value(result).get(key, []), list, f'"{key}"')


def _shapes(results: list[Record]) -> Iterator[Shape]:
    """A region's class is in the region, or in a result of type "labels" that has the same id."""
    apart = {
        str(result.get("id")): _value(result).get("labels") for result in results if result.get("type") == "labels"
    }
    for result in results:
        kind = str(result.get("type"))
        if kind not in _NOT_REGIONS:
            labels = _value(result).get(kind) or apart.get(str(result.get("id"))) or [""]
            yield from (_shape(result, kind, label) for label in expect(labels, list, f'"{kind}"'))


def _shape(result: Record, kind: str, label: object) -> Shape:
    value, size = _value(result), _size(result)
    if size is None:
        raise LabelError('a region has no "original_width" and "original_height"')
    scale, degrees = np.array(size) / 100, number(value.get("rotation") or 0, '"rotation"')

    def pixels(across: str, down: str) -> Any:
        return scale * [number(value.get(across), f'"{across}"'), number(value.get(down), f'"{down}"')]

    match kind.removesuffix("labels"):
        case "rectangle":
            offsets = box(label, 0, 0, *pixels("width", "height")).points
            return outline(label, "rotated" if degrees else "box", pixels("x", "y") + turn(offsets, degrees))
        case "polygon":
            points = expect(value.get("points"), list, '"points"')
            return outline(label, "polygon", scale * pairs([v for p in points for v in expect(p, list, "a point")]))
        case "ellipse":
            (cx, cy), (rx, ry) = pixels("x", "y"), pixels("radiusX", "radiusY")
            return ellipse(label, cx, cy, rx, ry, degrees)
        case "keypoint":
            return outline(label, "point", [pixels("x", "y")])
    raise LabelError(f'"{kind}" regions cannot be read. Export them as PNG masks, or redraw them as polygons')
