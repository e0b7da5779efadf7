"""Which images and labels a model has learnt from, so that none is taken for new or for a test of it."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flawline.data.dataset import Sample, Shape, Split
from flawline.data.duplicates import file_digest
from flawline.modelfile import Card

Labelled = tuple[str, Sequence[Shape]]  # an image's SHA-256 as hexadecimal digits, and what is in it

_BYTES = 6  # of each hash
_SETS = ("train", "val", "labels")


@dataclass(frozen=True)
class Memory:
    """Travels in the model file, as `card.metrics["memory"]`."""

    train: frozenset[bytes] = frozenset()  # images, also those of the models that it was retrained from
    val: frozenset[bytes] = frozenset()
    labels: frozenset[bytes] = frozenset()
    whole: bool = True  # False if the model, or one that it was retrained from, kept no such record

    @classmethod
    def of(cls, training: Iterable[Sample], held_out: Iterable[Sample]) -> Self:
        sides = ([(file_digest(each.image).hex(), each.shapes) for each in side] for side in (training, held_out))
        return cls().after(*sides)

    @classmethod
    def from_card(cls, card: Card) -> Self:
        if not (stored := card.metrics.get("memory")):
            return cls(whole=False)
        train, val, labels = (_unpack(stored[name]) for name in _SETS)
        return cls(train, val, labels, stored["whole"])

    def to_json(self) -> dict[str, object]:
        packed = {name: base64.b64encode(b"".join(sorted(getattr(self, name)))).decode() for name in _SETS}
        return {**packed, "whole": self.whole}

    def after(self, training: Sequence[Labelled], held_out: Sequence[Labelled]) -> Self:
        return type(self)(
            self.train.union(_short(image) for image, _ in training),
            self.val.union(_short(image) for image, _ in held_out),
            frozenset(_short(label_digest(*labelled)) for labelled in [*training, *held_out]),
            self.whole,
        )

    def use_of(self, image: str) -> Split | None:
        return "train" if _short(image) in self.train else "val" if _short(image) in self.val else None

    def knows(self, digest: str) -> bool:
        return _short(digest) in self.labels


def label_digest(image: str, shapes: Sequence[Shape]) -> str:
    """Of an image and what is said to be in it, in any order and to a tenth of a pixel."""
    drawn = sorted((shape.label, sorted(np.rint(shape.points * 10).astype(int).tolist())) for shape in shapes)
    return hashlib.sha256(json.dumps([image, drawn]).encode()).hexdigest()


def _short(digest: str) -> bytes:
    return bytes.fromhex(digest)[:_BYTES]


def _unpack(text: str) -> frozenset[bytes]:
    joined = base64.b64decode(text)
    return frozenset(joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES))
