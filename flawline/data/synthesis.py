"""A set of good images with scratches drawn on, and rotated labels."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from flawline import geometry
from flawline.data.conversion import check_destination
from flawline.data.dataset import SYNTHETIC_PREFIX, Sample
from flawline.data.formats import voc
from flawline.data.parsing import stop
from flawline.data.reading import read_dataset
from flawline.data.selection import usable
from flawline.data.shapes import outline
from flawline.errors import ImageError
from flawline.images import encode_png, find_images, load_pixels
from flawline.scratches import add_scratch


def synthesise(source: Path, destination: Path, count: int, label: str, seed: int) -> list[Sample]:
    """Writes `count` images, each with one to three scratches, as a Pascal VOC train split."""
    check_destination(source, destination)
    good = list(_good_images(source))
    if not good:
        raise stop(source, "there are no good images here, outside the val and test splits, to draw scratches on.")
    rng, folder, samples = np.random.default_rng(seed), destination / "train", []
    (folder / voc.IMAGE_FOLDER).mkdir(parents=True)
    for number, position in zip(range(count), cycle(rng.permutation(len(good)))):
        try:
            pixels = load_pixels(good[position]).copy()
        except ImageError as error:
            raise stop(good[position], f"{error}.") from None
        boxes = np.array([add_scratch(pixels, rng) for _ in range(rng.integers(1, 4))])
        image = folder / voc.IMAGE_FOLDER / f"{SYNTHETIC_PREFIX}{seed}-{number:05}.png"
        image.write_bytes(encode_png(pixels))
        shapes = tuple(outline(label, "rotated", points) for points in geometry.corners(boxes))
        samples.append(Sample(image, (pixels.shape[1], pixels.shape[0]), shapes, image, "train"))
    voc.write(samples, folder, [label])
    return samples


def _good_images(source: Path) -> Iterator[Path]:
    """The good parts of a labelled set, or every image of a folder without labels."""
    if not source.is_dir():
        raise stop(source, "there is no such folder.")
    if not any(path.suffix.lower() in (".json", ".txt", ".xml") or "mask" in path.name for path in source.rglob("*")):
        return find_images(source)
    return (sample.image for sample in usable(read_dataset(source, ["train"])).samples if not sample.shapes)
