"""Finding the same picture in several files: byte for byte, or saved again at the same size."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from flawline.data.dataset import Problem, Sample
from flawline.data.parsing import stop
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.images import load_pixels

_BLOCK = 8  # JPEG keeps the mean of each such block, whatever else it discards
_THUMBNAIL = 8
_MAX_BLOCK_CHANGE = 5.0  # grey levels of 255
_MAX_THUMBNAIL_CHANGE = 1.5
_NEIGHBOURS = 24


def file_digest(file: Path) -> bytes:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()
    except OSError as error:
        raise stop(file, f"the file cannot be read: {error.strerror}") from error


def group_duplicates(
    samples: Sequence[Sample], *, decode: bool, report: Callable[[Problem], object] = lambda problem: None
) -> list[list[Sample]]:
    """Every sample in one group, with its copies. With `decode`, damaged images come to light and go to `report`."""
    leaders = list(range(len(samples)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    def join(first: int, second: int) -> None:
        leaders[leader(second)] = leader(first)

    for first, second in _same_bytes(samples):
        join(first, second)
    for first, second in _lookalikes(samples, report) if decode else ():
        if leader(first) != leader(second) and _same_picture(samples[first].image, samples[second].image):
            join(first, second)
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[leader(index)].append(sample)
    return list(groups.values())


def _same_bytes(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """Only files of equal length are read."""
    by_length = defaultdict(list)
    for index, sample in enumerate(samples):
        by_length[sample.image.stat().st_size].append(index)
    for indices in by_length.values():
        firsts: dict[bytes, int] = {}
        for index in indices if len(indices) > 1 else ():
            yield firsts.setdefault(file_digest(samples[index].image), index), index


def _lookalikes(samples: Sequence[Sample], report: Callable[[Problem], object]) -> Iterator[tuple[int, int]]:
    """For each image, the other of its size whose thumbnail is nearest, if that is very near."""
    thumbnails = np.zeros((len(samples), _THUMBNAIL**2), np.float32)
    by_size = defaultdict(list)
    for index, sample in enumerate(samples):
        try:
            blocks = _block_means(sample.image)
        except ImageError as error:
            report(Problem(sample.image, str(error), "bad-image", left_out=True))
            continue
        thumbnails[index] = cv2.resize(blocks, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA).ravel()
        by_size[sample.size].append(index)
    for indices in by_size.values():
        yield from ((indices[first], indices[second]) for first, second in _nearest(thumbnails[indices]))


def _nearest(thumbnails: Floats) -> list[tuple[int, int]]:
    """Compares only those that lie close when sorted along a few directions, since all pairs would be too many."""
    count = len(thumbnails)
    partners, distances = np.arange(count), np.full(count, _MAX_THUMBNAIL_CHANGE)
    for direction in np.random.default_rng(0).normal(size=(4, thumbnails.shape[1])).astype(np.float32):
        order = np.argsort(thumbnails @ direction, kind="stable")
        ranked = thumbnails[order]
        for step in range(1, min(_NEIGHBOURS + 1, count)):
            apart = np.abs(ranked[step:] - ranked[:-step]).max(axis=1)
            for own, other in ((order[step:], order[:-step]), (order[:-step], order[step:])):
                closer = apart < distances[own]
                partners[own[closer]], distances[own[closer]] = other[closer], apart[closer]
    return [(index, partner) for index, partner in enumerate(partners.tolist()) if partner != index]


def _same_picture(first: Path, second: Path) -> bool:
    """No block has changed much, and the changes are small beside the picture's own contrast."""
    blocks = _block_means(first)
    change = _block_means(second) - blocks
    return bool(np.abs(change).max() <= _MAX_BLOCK_CHANGE and np.sqrt(np.square(change).mean()) < 0.1 * blocks.std())


def _block_means(image: Path) -> Floats:
    pixels = load_pixels(image)
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    rows, columns = (max(side // _BLOCK, 1) for side in grey.shape)
    blocks = cv2.resize(grey[: rows * _BLOCK, : columns * _BLOCK], (columns, rows), interpolation=cv2.INTER_AREA)
    return blocks.astype(np.float32) * np.float32(255 / np.iinfo(pixels.dtype).max)
