"""Small images and label files for the tests."""

import json
import zlib

import numpy as np
from PIL import Image

from flawline.data import read_dataset, usable

SIZE = (64, 48)
SCRATCH = ("scratch", 8, 6, 40, 30)
YOLO_SCRATCH = "0 0.375 0.375 0.5 0.5\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, size=SIZE, seed=None, **options):
    """Smooth blotches that differ from file to file."""
    seed = zlib.crc32("/".join(path.parts[-4:]).encode()) if seed is None else seed
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 8), np.uint8)
    return save(path, Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC), **options)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return path


def voc(*boxes, size=SIZE, filename="", extra=""):
    edges = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{edges.format(*box)}</object>\n" for name, *box in boxes)
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>{stated}\n{objects}{extra}</annotation>\n"


def labelled(path, *boxes, **options):
    """An image with a VOC file beside it."""
    write(path.with_suffix(".xml"), voc(*boxes))
    return picture(path, **options)


def coco(boxes_by_name, categories=("scratch",)):
    return {
        "categories": [{"id": index, "name": name} for index, name in enumerate(categories, 1)],
        "images": [{"id": index, "file_name": name} for index, name in enumerate(boxes_by_name)],
        "annotations": [
            {"image_id": index, "category_id": categories.index(name) + 1, "bbox": [x, y, right - x, bottom - y]}
            for index, boxes in enumerate(boxes_by_name.values())
            for name, x, y, right, bottom in boxes
        ],
    }


def boxes_of(sample):
    return [(shape.label, *edges) for shape, edges in zip(sample.shapes, sample.edges().round(2).tolist(), strict=True)]


def boxes_in(folder, splits=None):
    """The usable boxes of each image, by its path in the folder."""
    samples = usable(read_dataset(folder, splits)).samples
    return {sample.image.relative_to(folder).as_posix(): boxes_of(sample) for sample in samples}


def problems_of(result):
    return [(problem.file.name, problem.kind) for problem in result.problems]


def same_corners(first, second, tolerance=0.02):
    distances = np.linalg.norm(np.array(first)[:, None] - np.array(second), axis=2)
    return max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= tolerance
