"""Writing a data set in another format, as one folder a split."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from flawline.data.class_lists import is_class_list
from flawline.data.dataset import Dataset, Sample, Split
from flawline.data.formats import coco, dota, voc, yolo
from flawline.data.layout import batch_of, fold
from flawline.data.parsing import stop
from flawline.data.reading import read_dataset
from flawline.data.selection import require_usable, train_val

Target = Literal["voc", "yolo", "coco", "dota"]
Writer = Callable[[Sequence[Sample], Path, Sequence[str]], None]


def convert(source: Path, destination: Path, target: Target, split_seed: int | None = None) -> Dataset:
    """Copies the usable samples into a new or empty folder. With a seed, a set without a val split gets one."""
    check_destination(source, destination)
    dataset = require_usable(read_dataset(source))
    if split_seed is not None:
        train, val = train_val(dataset, split_seed)
        moves: dict[Sample, Split] = {**dict.fromkeys(train, "train"), **dict.fromkeys(val, "val")}
        dataset = replace(dataset, samples=tuple(replace(s, split=moves.get(s, s.split)) for s in dataset.samples))

    destination.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=destination) as staging:  # a failure leaves no half of a set behind
        write_dataset(dataset, source, Path(staging), target)
        for item in list(Path(staging).iterdir()):
            item.rename(destination / item.name)
    return dataset


def check_destination(source: Path, destination: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise stop(destination, "this exists and is not an empty folder. Choose a new one.")
    if destination.resolve().is_relative_to(source.resolve()):
        raise stop(destination, f"this is inside {source}, which would then hold every image twice. Choose another.")


def write_dataset(dataset: Dataset, source: Path, root: Path, target: Target) -> None:
    by_split = defaultdict(list)
    for sample in dataset.samples:
        by_split[sample.split].append(sample)
    outlines = any(shape.kind not in ("box", "mask") for sample in dataset.samples for shape in sample.shapes)
    writers: dict[Target, tuple[str, Writer]] = {
        "voc": (voc.IMAGE_FOLDER, voc.write),
        "yolo": (yolo.IMAGE_FOLDER, partial(yolo.write, outlines=outlines)),
        "coco": (coco.IMAGE_FOLDER, coco.write),
        "dota": (dota.IMAGE_FOLDER, dota.write),
    }
    (image_folder, write), classes = writers[target], dataset.classes
    for split, samples in by_split.items():
        folder = root / (split or "")
        (folder / image_folder).mkdir(parents=True, exist_ok=True)
        copies = []
        for sample, name in zip(samples, _distinct_names(samples, source), strict=True):
            copies.append(replace(sample, image=shutil.copyfile(sample.image, folder / image_folder / name)))
        write(copies, folder, classes)
    if target == "yolo":
        yolo.write_settings(root, list(by_split), classes)


def _distinct_names(samples: Sequence[Sample], source: Path) -> list[str]:
    """Images keep their names. Those that would share a label file gain their folder's name, or else a number."""
    uses, taken, names = Counter(fold(sample.image.stem) for sample in samples), Counter[str](), []
    for sample in samples:
        image = sample.image
        prefix = batch_of(image.relative_to(source).parts[:-1]) if uses[fold(image.stem)] > 1 else ()
        stem = wanted = _portable("_".join([*prefix, image.stem]))
        while taken[fold(stem)] or is_class_list(Path(f"{stem}.txt")):
            taken[fold(wanted)] += 1
            stem = f"{wanted}_{taken[fold(wanted)]}"
        taken[fold(stem)] += 1
        names.append(stem + image.suffix)
    return names


def _portable(stem: str) -> str:
    """Without what XML, JSON or Windows cannot hold in a file's name."""
    return re.sub(r'[\x00-\x1f\ud800-\udfff\ufffe\uffff\\:*?"<>|]|^\s', "_", stem)
