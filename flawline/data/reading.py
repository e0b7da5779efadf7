"""From a folder to a data set."""

import math
from collections.abc import Collection
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from flawline.data.dataset import Dataset, Sample, Shape, Split
from flawline.errors import FlawlineError
from flawline.geometry import corners, from_xyxy
from flawline.images import find_images, read_header

_SPLITS: dict[str, Split] = {"train": "train", "val": "val", "test": "test"}


def read_dataset(folder: Path, splits: Collection[Split] | None = None) -> Dataset:
    samples = []
    for image in find_images(folder):
        split, label_file = _SPLITS.get(image.relative_to(folder).parts[0]), image.with_suffix(".xml")
        if (split is None or splits is None or split in splits) and label_file.exists():
            header = read_header(image)
            shapes = tuple(_shape(item) for item in ElementTree.parse(label_file).iterfind("object"))
            samples.append(Sample(image, (header.width, header.height), shapes, label_file, split))
    if not samples:
        raise FlawlineError(f"{folder} holds no labelled images")
    return Dataset("voc", tuple(samples), ())


def _shape(item: ElementTree.Element) -> Shape:
    name = item.findtext("name", "").strip()
    if item.find("robndbox") is None:
        edges = [float(item.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
        return Shape(name, "box", corners(from_xyxy(edges))[0])
    *box, angle = (float(item.findtext(f"robndbox/{key}", "")) for key in ("cx", "cy", "w", "h", "angle"))
    return Shape(name, "rotated", corners(np.array([[*box, -math.degrees(angle)]]))[0])
