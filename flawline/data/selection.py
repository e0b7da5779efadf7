"""Which samples training uses."""

import hashlib
import random
from collections.abc import Iterable

from flawline.data.dataset import Dataset, Sample


def usable(dataset: Dataset) -> Dataset:
    return dataset


def train_val(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample]]:
    train = [sample for sample in dataset.samples if sample.split in ("train", None)]
    val = [sample for sample in dataset.samples if sample.split == "val"]
    if val:
        return train, val
    random.Random(seed).shuffle(train)
    return train[len(train) // 5 :], train[: len(train) // 5]


def fingerprint(samples: Iterable[Sample]) -> str:
    digests = sorted(hashlib.sha256(sample.image.read_bytes()).digest() for sample in samples)
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()
