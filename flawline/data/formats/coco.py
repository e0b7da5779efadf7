"""COCO instances: boxes, polygons and run-length masks."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from flawline.data.dataset import Problem, Sample, Shape
from flawline.data.formats.entry import Entry, stated_size
from flawline.data.parsing import LabelError, expect, number, records, stop
from flawline.data.shapes import box, class_name, outline, pairs, quadrilateral, turned_box
from flawline.geometry import Floats

IMAGE_FOLDER = "images"

Record = dict[str, Any]


def recognises(document: Any) -> bool:
    """Caption files have no categories."""
    return isinstance(document, dict) and "images" in document and "categories" in document


def read(document: Record, file: Path) -> Iterator[Entry | Problem]:
    names, images = _categories(document, file), records(document["images"], '"images"')
    uses = Counter(_id(image.get("id")) for image in images)
    by_image = defaultdict(list)
    for annotation in records(document.get("annotations") or [], '"annotations"'):
        by_image[_id(annotation.get("image_id"))].append(annotation)
    if orphans := sorted(by_image.keys() - uses.keys()):
        message = f'annotations refer to image ids that "images" does not list: {", ".join(orphans[:5])}'
        yield Problem(file, message, "bad-label", left_out=True)

    for image in images:
        key, name = _id(image.get("id")), expect(image.get("file_name"), str, '"file_name"')
        entry = Entry("coco", file, (name,), stated_size(image.get("width"), image.get("height")), one_of_many=True)
        if uses[key] > 1:
            yield entry.refused(f"its id, {key}, is also that of another image", "bad-label")
        elif document.get("annotations") is None:
            yield entry.refused('the file has no "annotations"')
        elif orphans and key not in by_image:
            yield entry.refused("it has no annotations, but those with an unlisted image id may be its own")
        else:
            yield entry.with_shapes(partial(_shapes, by_image.get(key, []), names))


def write(samples: Sequence[Sample], folder: Path, classes: Sequence[str]) -> None:
    ids = {name: index for index, name in enumerate(classes, 1)}
    shapes = ((image_id, shape) for image_id, sample in enumerate(samples, 1) for shape in sample.shapes)
    document = {
        "info": {},
        "categories": [{"id": index, "name": name} for name, index in ids.items()],
        "images": [
            {"id": index, "file_name": sample.image.name, "width": sample.size[0], "height": sample.size[1]}
            for index, sample in enumerate(samples, 1)
        ],
        "annotations": [
            {"id": index, "image_id": image_id, "category_id": ids[shape.label], **_geometry(shape)}
            for index, (image_id, shape) in enumerate(shapes, 1)
        ],
    }
    (folder / "annotations.json").write_text(json.dumps(document), encoding="ascii")


def _id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(value).removesuffix(".0")


def _categories(document: Record, file: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in records(document["categories"], '"categories"'):
        key, name = _id(category.get("id")), class_name(category.get("name"))
        if names.setdefault(key, name) != name:
            raise stop(file, f'category id {key} is both "{names[key]}" and "{name}". Give each its own id.')
    return names


def _shapes(annotations: list[Record], names: dict[str, str]) -> Iterator[Shape]:
    for annotation in annotations:
        category = _id(annotation.get("category_id"))
        if category not in names:
            raise LabelError(f'category id {category} is not in "categories"')
        yield _shape(annotation, names[category])


def _shape(annotation: Record, name: str) -> Shape:
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        left, top, width, height = _bbox(annotation.get("bbox") or _mask_bbox(segmentation))
        return box(name, left, top, left + width, top + height, "mask")
    parts = expect(segmentation or [], list, '"segmentation"')
    parts = parts if all(isinstance(part, list) for part in parts) else [parts]
    if polygons := [pairs(part) for part in parts if len(part) >= 6]:
        return _polygon(name, polygons)
    left, top, width, height = _bbox(annotation.get("bbox"))
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and (degrees := number(attributes.get("rotation") or 0, '"rotation"')):  # CVAT's
        return turned_box(name, left + width / 2, top + height / 2, width, height, degrees)
    return box(name, left, top, left + width, top + height)


def _polygon(name: str, parts: list[Floats]) -> Shape:
    """An object in several pieces becomes the hull around them, and a tilted rectangle a rotated box."""
    if len(parts) > 1:
        return outline(name, "polygon", cv2.convexHull(np.concatenate(parts).astype(np.float32)).reshape(-1, 2))
    points = parts[0]
    if len(points) == 4 and np.abs(points[1] - points[0]).min() > 0.01:
        spokes = np.linalg.norm(points - points.mean(axis=0), axis=1)
        if np.ptp(spokes) < 0.01:
            return quadrilateral(name, points)
    return outline(name, "polygon", points)


def _bbox(value: object) -> list[float]:
    values = expect(value, list, '"bbox"')
    if len(values) != 4:
        raise LabelError(f'"bbox" has {len(values)} numbers; expected left, top, width and height')
    return [number(item, 'a value of "bbox"') for item in values]


def _mask_bbox(rle: Record) -> list[float]:
    from hotcoco import mask  # seldom needed, since masks nearly always come with their box

    try:
        compressed = mask.fr_py_objects(rle, *rle["size"]) if isinstance(rle["counts"], list) else rle
        return [float(value) for value in np.ravel(mask.to_bbox(compressed))]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise LabelError('a mask has no "bbox", and its run lengths cannot be read') from error


def _geometry(shape: Shape) -> Record:
    left, top, right, bottom = shape.xyxy
    return {
        "bbox": np.round([left, top, right - left, bottom - top], 3).tolist(),
        "segmentation": [] if shape.kind in ("box", "mask") else [shape.points.round(3).ravel().tolist()],
        "area": round(cv2.contourArea(shape.points.astype(np.float32)), 3),
        "iscrowd": 0,
    }
