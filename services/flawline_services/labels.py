"""What people say is in a product's images. Labels are only ever added, and keep their own copy of the image."""

import hashlib
import json
import math
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flawline.data.dataset import SPLITS, SYNTHETIC_PREFIX, Dataset, Sample, Shape, Size, Split
from flawline.data.parsing import LabelError
from flawline.data.selection import usable
from flawline.data.shapes import outline
from flawline.errors import FlawlineError, ImageError
from flawline.images import decode, encode_png, suffix_of
from flawline.threads import map_ordered
from flawline.training.memory import label_digest
from flawline.v1.notes_pb2 import Labelled, Note
from flawline.v1.results_pb2 import Result, View
from flawline_services.backends import Records
from flawline_services.evidence import read_evidence
from flawline_services.names import identity, slug
from flawline_services.store import Store

MAX_SHAPES = 10_000  # in one image
MAX_POINTS = 1_000_000  # of all its shapes together
HELD_OUT = 0.15  # the share of the test split, and again of val


class RefusedLabelError(FlawlineError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The label is refused: {cause}.")


@dataclass(frozen=True, eq=False)
class Label:
    """One without shapes says that the image was checked and is good."""

    sha256: str  # of the image, as hexadecimal digits
    suffix: str
    size: Size
    shapes: tuple[Shape, ...]
    split: Split
    by: str
    at: str
    part_id: str = ""
    lot: str = ""
    result_id: str = ""
    frame_id: str = ""  # of the result's view
    camera: str = ""
    bit_depth: int | None = None
    source: str = ""  # the file that it was imported from

    @cached_property
    def digest(self) -> str:
        return label_digest(self.sha256, self.shapes)

    @property
    def classes(self) -> set[str]:
        return {shape.label for shape in self.shapes}

    def sample(self, folder: Path = Path()) -> Sample:
        """As it is once its image is in the folder."""
        name = f"{SYNTHETIC_PREFIX if SYNTHETIC_PREFIX in self.source else ''}{self.sha256[:24]}{self.suffix}"
        return Sample(folder / name, self.size, self.shapes, folder / name, self.split)

    def to_json(self) -> dict[str, Any]:
        shapes = [{"label": each.label, "kind": each.kind, "points": each.points.tolist()} for each in self.shapes]
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"shapes": shapes}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        shapes = tuple(outline(**shape) for shape in fields["shapes"])
        return replace(cls(**fields), shapes=shapes, size=tuple(fields["size"]))


class Labels:
    def __init__(self, store: Store, product: str) -> None:
        self._store, self._folder = store, f"labels/{slug(product)}"

    def add(
        self,
        image: bytes,
        shapes: Sequence[Shape],
        by: str,
        part_id: str = "",
        lot: str = "",
        result_id: str = "",
        split: Split | None = None,
        camera: str = "",
        bit_depth: int | None = None,
    ) -> Label:
        """It supersedes the image's earlier labels. `split` counts only if neither image nor part has one yet."""
        draft = self.draft(image, shapes, by, split, part_id, lot)
        label = replace(draft, result_id=result_id, camera=camera, bit_depth=bit_depth or None)
        self.record([label])
        return label

    def draft(
        self,
        image: bytes,
        shapes: Sequence[Shape],
        by: str,
        split: Split | None = None,
        part_id: str = "",
        lot: str = "",
    ) -> Label:
        """Check a label, keep its image and settle its split. It counts once it is recorded."""
        if split and split not in SPLITS:
            raise FlawlineError(f'The split is "{split}"; expected train, val or test.')
        try:
            height, width = decode(image, colour=False).shape[:2]
        except ImageError as error:
            raise ImageError(f"The image cannot be labelled: {error}.") from None
        checked, sha256 = _checked(shapes, (width, height)), hashlib.sha256(image).hexdigest()
        split = self._settle_split(sha256, f"part {part_id}" if part_id else f"lot {lot}" if lot else "", split)
        at = datetime.now(UTC).isoformat(timespec="microseconds")
        label = Label(sha256, suffix_of(image), (width, height), checked, split, by, at, part_id, lot)
        self._store.put(self._image_key(label), image)
        return label

    def record(self, labels: Sequence[Label]) -> None:
        """Labels of one result, or of none."""
        if labels:
            name = f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex}.jsonl"
            self._store.put(f"{self._records(labels[0].result_id)}/{name}", _lines(each.to_json() for each in labels))

    def history(self, result_id: str = "") -> list[Label]:
        """Of all images or of one result's views: oldest first, with those that are superseded."""
        files = map_ordered(self._store.get, self._store.keys(self._records(result_id)))
        labels = (Label.from_json(json.loads(line)) for file in files for line in file.splitlines())
        return sorted(labels, key=lambda label: label.at)

    def current(self) -> list[Label]:
        """The latest of each image."""
        return list({label.sha256: label for label in self.history()}.values())

    def image(self, label: Label) -> bytes:
        key = self._image_key(label)
        try:
            content = self._store.get(key)
        except KeyError:
            raise FlawlineError(f"{key} is missing from the store. Restore it, or label the image again.") from None
        if hashlib.sha256(content).hexdigest() != label.sha256:
            raise FlawlineError(f"{key} in the store has been changed or damaged. Restore it.")
        return content

    def freeze(self, labels: Iterable[Label]) -> str:
        """Store the manifest of a data set. Returns its version, which is the manifest's hash."""
        entries = sorted((label.sha256, label.digest, label.split) for label in labels)
        manifest = _lines({"image": image, "label": label, "split": split} for image, label, split in entries)
        version = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        self._store.put(self._manifest_key(version), manifest)
        return version

    def digests_in(self, version: str) -> set[str]:
        """Raises KeyError if the version was not frozen here, like that of a model from `flawline train`."""
        return {json.loads(line)["label"] for line in self._store.get(self._manifest_key(version)).splitlines()}

    def _settle_split(self, sha256: str, group: str, stated: Split | None) -> Split:
        """The first writer decides for good, for an image and for its part or lot."""
        split = self._split_of(sha256) or stated or split_by_chance(group or sha256)
        for name in [identity(group), sha256] if group else [sha256]:
            if not self._store.put(f"{self._folder}/splits/{name}", split.encode()):
                split = self._split_of(name) or split
        return split

    def _split_of(self, name: str) -> Split | None:
        try:
            stored = self._store.get(f"{self._folder}/splits/{name}").decode()
        except KeyError:
            return None
        return next(split for split in SPLITS if split == stored)

    def _records(self, result_id: str) -> str:
        return f"{self._folder}/records" + (f"/{slug(result_id)}" if result_id else "")

    def _image_key(self, label: Label) -> str:
        return f"{self._folder}/images/{label.sha256[:2]}/{label.sha256}{label.suffix}"

    def _manifest_key(self, version: str) -> str:
        return f"{self._folder}/versions/{version.removeprefix('sha256:')}.jsonl"


def label_part(backends: Records, result: Result, view: View, shapes: Sequence[Shape], by: str) -> Label:
    """Label one view of a recorded part. The shapes are in pixels of the frame."""
    if not view.image.key:
        raise FlawlineError("No picture was kept of this view, so there is nothing to label.")
    image = read_evidence(view.image, backends.store)
    if view.HasField("region"):
        image, shapes = _cut_out(image, shapes, view)
    labels = Labels(backends.store, result.product)
    draft = labels.draft(image, shapes, by, part_id=result.part_id, lot=result.lot)
    label = replace(
        draft, result_id=result.result_id, frame_id=view.frame_id, camera=view.camera, bit_depth=view.bit_depth or None
    )
    labels.record([label])
    labelled = Labelled(sha256=label.sha256)
    backends.notes.add(
        Note(by=by, line=result.line, product=result.product, result_id=result.result_id, labelled=labelled)
    )
    return label


def labelled_shapes(backends: Records, result: Result, view: View) -> list[Shape] | None:
    """What `label_part` was last given for the view, or None if it has no label."""
    given = Labels(backends.store, result.product).history(result.result_id)
    label = next((label for label in reversed(given) if label.frame_id == view.frame_id), None)
    return [replace(shape, points=shape.points + _origin(view)) for shape in label.shapes] if label else None


def split_by_chance(name: str) -> Split:
    chance = int(identity("split", name)[:8], 16) / 16**8
    return "test" if chance < HELD_OUT else "val" if chance < 2 * HELD_OUT else "train"


def _origin(view: View) -> tuple[int, int]:
    return max(math.floor(view.region.left), 0), max(math.floor(view.region.top), 0)


def _cut_out(frame: bytes, shapes: Sequence[Shape], view: View) -> tuple[bytes, list[Shape]]:
    """A frame of a belt shows other parts too, whose defects would be learnt as good."""
    left, top = _origin(view)
    part = decode(frame)[top : max(math.ceil(view.region.bottom), 0), left : max(math.ceil(view.region.right), 0)]
    if not part.size:
        raise FlawlineError("The part lies outside this view's frame, so there is nothing to label.")
    return encode_png(part), [replace(shape, points=shape.points - (left, top)) for shape in shapes]


def _checked(shapes: Sequence[Shape], size: Size) -> tuple[Shape, ...]:
    if len(shapes) > MAX_SHAPES or sum(len(shape.points) for shape in shapes) > MAX_POINTS:
        raise RefusedLabelError(f"an image may have at most {MAX_SHAPES:,} shapes and {MAX_POINTS:,} points")
    try:
        named = tuple(outline(shape.label, shape.kind, shape.points) for shape in shapes)
    except LabelError as error:
        raise RefusedLabelError(str(error)) from None
    for points in (shape.points for shape in named):
        if points.ndim != 2 or points.shape[1] != 2 or not len(points) or not (abs(points) < 1e9).all():
            raise RefusedLabelError("a shape's points are not pairs of pixel coordinates")
    kept = usable(Dataset("", (Sample(Path("the labelled picture"), size, named, Path()),), ()))
    for problem in kept.problems:
        raise RefusedLabelError(problem.message)
    return kept.samples[0].shapes


def _lines(objects: Iterable[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(each)}\n" for each in objects).encode()
