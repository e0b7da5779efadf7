"""What `flawline data check` finds out about a data set: counts, sizes and likely mistakes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flawline.data.dataset import SPLITS, Dataset, Problem, Sample
from flawline.data.duplicates import group_duplicates
from flawline.data.layout import fold
from flawline.data.reading import read_dataset
from flawline.data.selection import describe, usable
from flawline.training.plan import choose_scale

SMALLEST_DEFECT_PX = 3  # at the model's input

_OVERHANG = 1.0  # pixels by which a shape may cross the border unremarked, since some tools count from 1
_SHORTEST_COMPARED_NAME = 4


@dataclass(frozen=True)
class Report:
    labelled: Dataset  # everything that the labels describe
    usable: Sequence[Sample]
    scale: float  # the model's pixels for each pixel of an image
    problems: Sequence[Problem]  # first those that leave something out

    def summary(self) -> dict[str, Any]:
        samples = self.labelled.samples
        shapes = [shape for sample in samples for shape in sample.shapes]
        by_split = {split: [sample for sample in samples if sample.split == split] for split in (*SPLITS, None)}
        return {
            "format": self.labelled.format,
            **_counts(samples),
            "usable_images": len(self.usable),
            "classes": dict(sorted(Counter(shape.label for shape in shapes).items())),
            "shapes": dict(Counter(shape.kind for shape in shapes)),
            "splits": {split or "unsplit": _counts(members) for split, members in by_split.items() if members},
            "box_sizes": _box_sizes(self.usable),
            "scale": round(self.scale, 4),
            "problems": [
                {"file": str(p.file), "line": p.line, "kind": p.kind, "left_out": p.left_out, "message": p.message}
                for p in self.problems
            ],
        }


def check(folder: Path) -> Report:
    """Decodes every image, one at a time."""
    labelled = read_dataset(folder)
    kept = usable(labelled)
    damaged: list[Problem] = []
    groups = group_duplicates(kept.samples, decode=True, report=damaged.append)
    unreadable = {problem.file for problem in damaged}
    samples = [sample for sample in kept.samples if sample.image not in unreadable]
    scale = choose_scale([sample for sample in samples if sample.split in ("train", None)] or samples)
    problems = [
        *kept.problems,
        *damaged,
        *_similar_names(labelled.samples),
        *_leaks(groups),
        *_overhanging(labelled.samples),
        *_too_small(samples, scale),
    ]
    return Report(labelled, samples, scale, sorted(problems, key=lambda problem: not problem.left_out))


def _counts(samples: Sequence[Sample]) -> dict[str, int]:
    return {
        "images": len(samples),
        "good": sum(not sample.shapes for sample in samples),
        "objects": sum(len(sample.shapes) for sample in samples),
    }


def _box_sizes(samples: Sequence[Sample]) -> dict[str, dict[str, list[float]]]:
    """The least, median and greatest width and height of each class's upright boxes."""
    sides = defaultdict(list)
    for sample in samples:
        for shape, (left, top, right, bottom) in zip(sample.shapes, sample.edges().tolist(), strict=True):
            sides[shape.label].append((right - left, bottom - top))
    return {
        label: dict(
            zip(("width", "height"), np.percentile(found, [0, 50, 100], axis=0).T.round(1).tolist(), strict=True)
        )
        for label, found in sorted(sides.items())
    }


def _similar_names(samples: Sequence[Sample]) -> Iterator[Problem]:
    """Each is reported at a file that has the rarer spelling."""
    counts = Counter(shape.label for sample in samples for shape in sample.shapes if shape.label)
    files = {shape.label: sample.label_file for sample in reversed(samples) for shape in sample.shapes}
    commoner: dict[str, str] = {}
    for name, count in counts.most_common():
        patterns = _patterns(name)
        if other := next((commoner[pattern] for pattern in patterns if pattern in commoner), None):
            message = (
                f'the classes "{name}" ({count:,}) and "{other}" ({counts[other]:,}) differ only by case or a letter'
            )
            yield Problem(files[name], f"{message}. If they are one class, rename it", "similar-classes")
        commoner |= {pattern: name for pattern in patterns if pattern not in commoner}


def _patterns(name: str) -> list[str]:
    """Two names share a pattern if a letter is changed, added or swapped with the next. Digits tell classes apart."""
    text = fold(name)
    if len(text) < _SHORTEST_COMPARED_NAME:
        return [text]
    changed = [f"{text[:i]}\0{text[i + 1 :]}" for i, char in enumerate(text) if not char.isdigit()]
    added = [f"{text[:i]}\0{text[i:]}" for i in range(len(text) + 1)]
    pairs = {i: text[i : i + 2] for i in range(len(text) - 1)}
    swapped = [f"{text[:i]}\1{''.join(sorted(pair))}{text[i + 2 :]}" for i, pair in pairs.items() if pair.isalpha()]
    return [text, *changed, *added, *swapped]


def _leaks(groups: Sequence[Sequence[Sample]]) -> Iterator[Problem]:
    for group in groups:
        first = min(group, key=lambda sample: (None, *SPLITS).index(sample.split))
        for sample in group:
            if sample.split != first.split:
                message = f"the same picture as {first.image}, in another split, which flatters the scores. Remove one"
                yield Problem(sample.image, message, "duplicate")


def _overhanging(samples: Sequence[Sample]) -> Iterator[Problem]:
    """Shapes partly outside their image. A rotated box around a defect at the border cannot help it."""
    for sample in samples:
        width, height = sample.size
        for shape in () if sample.left_out else sample.shapes:
            left, top, right, bottom = shape.xyxy.tolist()
            overlaps = left < width and top < height and right > 0 and bottom > 0
            if overlaps and shape.kind != "rotated" and max(-left, -top, right - width, bottom - height) > _OVERHANG:
                message = (
                    f"{describe(shape, sample)} crosses the border of the {width}x{height} image, and is cut to fit"
                )
                yield Problem(sample.label_file, message, "out-of-range")


def _too_small(samples: Sequence[Sample], scale: float) -> Iterator[Problem]:
    for sample in samples:
        for shape, (left, top, right, bottom) in zip(sample.shapes, sample.edges().tolist(), strict=True):
            side = min(right - left, bottom - top) * scale
            if round(side, 1) < SMALLEST_DEFECT_PX:
                message = f"{describe(shape, sample)} is {side:.1f} px across at the model's input, and easily missed"
                yield Problem(sample.label_file, message, "too-small")
