"""Which samples training and evaluation use, and a name for that choice."""

import hashlib
import json
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flawline.data.dataset import Dataset, Problem, Sample, Shape
from flawline.data.duplicates import file_digest, group_duplicates
from flawline.data.reading import read_dataset
from flawline.data.shapes import box
from flawline.errors import FlawlineError

log = logging.getLogger(__name__)

LINE_MARGIN = 5  # pixels on every side of a line or a point
VAL_SHARE = 0.2
MAX_DECODED_PIXELS = 500_000_000  # a few seconds' work. In a larger set, only identical files are kept together.

_LEAST_SIDE = 0.01  # pixels
_PROBLEMS_SHOWN = 5


def usable(dataset: Dataset) -> Dataset:
    """The samples whose image can be read, with those shapes that have a class name and an area inside it."""
    samples, problems = [], list(dataset.problems)
    for sample in dataset.samples:
        if sample.left_out:
            continue
        widened = replace(sample, shapes=tuple(map(_widen, sample.shapes)))
        kept, dropped = [], []
        for drawn, shape, edges in zip(sample.shapes, widened.shapes, widened.edges().tolist(), strict=True):
            if shape.label and min(edges[2] - edges[0], edges[3] - edges[1]) > _LEAST_SIDE:
                kept.append(shape)
            else:
                dropped.append(drawn)
        problems += [_unusable(shape, sample, bool(kept)) for shape in dropped]
        if kept or not dropped:  # losing its shapes must not make a good part of it
            samples.append(sample if tuple(kept) == sample.shapes else replace(sample, shapes=tuple(kept)))
    return Dataset(dataset.format, tuple(samples), tuple(problems))


def require_usable(dataset: Dataset) -> Dataset:
    """As `usable`, but an error that gives the first cause if nothing is."""
    kept = usable(dataset)
    if not kept.samples:
        causes = [str(problem) for problem in kept.problems if problem.left_out]
        raise FlawlineError(
            " ".join([f"none of the {len(dataset.samples):,} labelled images can be used.", *causes[:1]])
        )
    return kept


def read_for_training(folder: Path) -> Dataset:
    """Without the test split."""
    dataset = require_usable(read_dataset(folder, splits=("train", "val")))
    log_problems(dataset.problems)
    return dataset


def log_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("%s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("%d more problems; `flawline data check` lists them.", len(problems) - _PROBLEMS_SHOWN)


def train_val(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample]]:
    """The set's own train and val splits or, if it lacks one, a division by class. Never a test sample."""
    by_split: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        if not sample.left_out:
            by_split["drawn" if sample.synthetic else sample.split].append(sample)
    train, val = by_split["train"] or by_split[None], by_split["val"]
    return (train + by_split["drawn"], val) if train and val else divide((train or val) + by_split["drawn"], seed)


def divide(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """Into training and validation images, class by class."""
    by_class, shuffler, held_out = _pictures_by_class(samples), random.Random(seed), []
    for members in by_class:
        if len(members) > 1:  # a class's only picture is for learning
            held_out += shuffler.sample(members, max(round(len(members) * VAL_SHARE), 1))
    val = {sample for group in held_out or shuffler.choice(by_class) for sample in group}
    return [sample for sample in samples if sample not in val], [sample for sample in samples if sample in val]


def folds_of(samples: Sequence[Sample], count: int, seed: int) -> list[set[Sample]]:
    """For cross-validation: the real pictures dealt out, class by class."""
    shuffler = random.Random(seed)
    groups = [group for members in _pictures_by_class(samples) for group in shuffler.sample(members, len(members))]
    bad = sum(any(sample.shapes for sample in group) for group in groups)
    if not 2 <= count <= bad // 2:
        raise FlawlineError(f"{count} folds were asked for; expected from 2 up to half of the {bad} bad images.")
    return [{sample for group in groups[start::count] for sample in group} for start in range(count)]


def fingerprint(samples: Iterable[Sample]) -> str:
    """A hash of the images and their labels, which stays the same when files are renamed, moved or reordered."""
    digests = []
    for sample in samples:
        labels = sorted((shape.label, np.rint(shape.points * 100).astype(int).tolist()) for shape in sample.shapes)
        digests.append(hashlib.sha256(file_digest(sample.image) + json.dumps(labels).encode()).digest())
    return "sha256:" + hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def describe(shape: Shape, sample: Sample) -> str:
    """Names a shape so that a person can find it."""
    edges = ", ".join(f"{edge:.6g}" for edge in shape.xyxy.round(1))
    name = f'"{shape.label}"' if shape.label else "shape"
    return f"the {name} at ({edges}) in {sample.image.name}"


def _widen(shape: Shape) -> Shape:
    if shape.kind not in ("line", "point") and len(shape.points) > 2:
        return shape
    left, top, right, bottom = shape.xyxy
    return box(shape.label, left - LINE_MARGIN, top - LINE_MARGIN, right + LINE_MARGIN, bottom + LINE_MARGIN)


def _unusable(shape: Shape, sample: Sample, others_remain: bool) -> Problem:
    if not shape.label:
        kind, cause = "no-class", "has no class name"
    elif np.ptp(_widen(shape).points, axis=0).min() <= _LEAST_SIDE:
        kind, cause = "no-area", "has no area"
    else:
        kind, cause = "out-of-range", "lies outside the image, which has {}x{} pixels".format(*sample.size)
    outcome = "" if others_remain else ", and the image has no other usable shape"
    return Problem(sample.label_file, f"{describe(shape, sample)} {cause}{outcome}", kind, left_out=True)


def _pictures_by_class(samples: Sequence[Sample]) -> list[list[list[Sample]]]:
    """Each real picture, with its copies, counts under its rarest class. Good parts are a class of their own."""
    real = [sample for sample in samples if not sample.synthetic]
    pixels = sum(width * height for width, height in (sample.size for sample in real))
    groups = group_duplicates(real, decode=pixels <= MAX_DECODED_PIXELS)
    if len(groups) < 2:
        raise FlawlineError(
            f"training needs at least two different labelled images outside the test split, and found {len(groups)}. "
            "`flawline data check` lists any that were left out; synthetic images do not count."
        )
    labels = [{shape.label for sample in group for shape in sample.shapes} for group in groups]
    frequency = Counter(label for found in labels for label in found)
    by_class = defaultdict(list)
    for group, found in zip(groups, labels, strict=True):
        by_class[min(found, key=lambda label: (frequency[label], label), default="")].append(group)
    return [members for _, members in sorted(by_class.items())]
