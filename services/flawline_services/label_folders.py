"""Between a product's labels in the store and folders of labelled images."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from flawline.data import read_dataset
from flawline.data.conversion import Target, check_destination, write_dataset
from flawline.data.dataset import Dataset, Problem, Sample, Split
from flawline.data.duplicates import file_digest, group_duplicates
from flawline.data.layout import strictest
from flawline.data.selection import MAX_DECODED_PIXELS, require_usable
from flawline.errors import FlawlineError, ImageError
from flawline.files import printable
from flawline.images import decode, encode_png, read_bytes
from flawline.preprocessing import Preprocessing
from flawline.threads import map_ordered
from flawline.training.memory import Memory, label_digest
from flawline_services.labels import Label, Labels, RefusedLabelError, split_by_chance

_RECORDED_TOGETHER = 500


@dataclass
class Imported:
    problems: list[Problem]
    added: list[Label] = field(default_factory=list)
    corrected: int = 0  # of those, images that had other labels
    duplicates: int = 0
    kept_split: int = 0  # images that the folder has in another split than the store


def import_folder(labels: Labels, folder: Path, by: str, live: Memory, bit_depth: int | None = None) -> Imported:
    """Images keep the folder's splits. In an unsplit folder, those that the live model has seen keep that use."""
    dataset = require_usable(read_dataset(folder))
    outcome, earlier = Imported(list(dataset.problems)), defaultdict[str, list[Label]](list)
    for label in labels.history():
        earlier[label.sha256].append(label)

    def draft(sample: Sample) -> Label | Problem | None:
        try:
            image = read_bytes(sample.image)
            sha256 = hashlib.sha256(image).hexdigest()
            if _is_repeat(label_digest(sha256, sample.shapes), earlier.get(sha256, [])):
                return None
            label = labels.draft(image, sample.shapes, by, sample.split)
        except (ImageError, RefusedLabelError) as error:
            return Problem(sample.image, str(error), "bad-image", left_out=True)
        return replace(label, source=printable(sample.image.relative_to(folder).as_posix()), bit_depth=bit_depth)

    samples = _with_splits(dataset.samples, live)
    outcome.duplicates = len(dataset.samples) - len(samples)
    for sample, drafted in zip(samples, map_ordered(draft, samples), strict=True):
        if isinstance(drafted, Label):
            outcome.added.append(drafted)
            outcome.corrected += drafted.sha256 in earlier
            outcome.kept_split += drafted.split != sample.split
        elif drafted:
            outcome.problems.append(drafted)
        else:
            outcome.duplicates += 1
    for start in range(0, len(outcome.added), _RECORDED_TOGETHER):
        labels.record(outcome.added[start : start + _RECORDED_TOGETHER])
    return outcome


def export_folder(labels: Labels, destination: Path, target: Target) -> int:
    """The latest label of each image, as one folder a split. Returns how many there are."""
    if not (current := labels.current()):
        raise FlawlineError("There are no labels to export. `flawline labels import` adds some.")
    with tempfile.TemporaryDirectory(prefix="flawline-labels-") as name:
        check_destination(Path(name), destination)
        samples = fetch(labels, current, Path(name))
        destination.mkdir(parents=True, exist_ok=True)
        write_dataset(Dataset(target, tuple(samples), ()), Path(name), destination, target)
    return len(current)


def fetch(labels: Labels, chosen: Sequence[Label], folder: Path, model: Preprocessing | None = None) -> list[Sample]:
    """Write the images into a folder. For an 8-bit `model`, deeper ones are scaled as its line scales them."""

    def write(label: Label) -> None:
        image = labels.image(label)
        if model and model.bits == 8 and label.bit_depth and (pixels := decode(image)).dtype == np.uint16:
            image = encode_png(model.to_8_bits(pixels.clip(max=2**label.bit_depth - 1), label.bit_depth))
        label.sample(folder).image.write_bytes(image)

    list(map_ordered(write, dict.fromkeys(chosen)))
    return [label.sample(folder) for label in chosen]


def _is_repeat(digest: str, earlier: Sequence[Label]) -> bool:
    """Importing an old folder again must not undo a correction that was made on the line since."""
    if earlier and earlier[-1].source:
        return digest == earlier[-1].digest
    return any(digest == label.digest for label in earlier)


def _with_splits(samples: Sequence[Sample], live: Memory) -> list[Sample]:
    """One sample for each file's content. Copies of a picture, even if saved anew, share the strictest split."""
    pixels = sum(sample.size[0] * sample.size[1] for sample in samples)
    chosen = []
    for copies in group_duplicates(samples, decode=pixels <= MAX_DECODED_PIXELS):
        by_hash = {file_digest(sample.image).hex(): sample for sample in reversed(copies)}
        stated: Split | None = strictest(sample.split for sample in copies) or strictest(map(live.use_of, by_hash))
        split = stated or split_by_chance(min(by_hash))
        chosen += [replace(sample, split="train" if sample.synthetic else split) for sample in by_hash.values()]
    return chosen
