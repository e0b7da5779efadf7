"""From a folder to a data set: read the labels, pair them with images, and account for whatever is left over."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flawline.data.class_lists import ClassLists, is_class_list
from flawline.data.dataset import SPLITS, Dataset, Problem, Sample, Split
from flawline.data.documents import LABEL_SUFFIXES, read_document
from flawline.data.formats import masks
from flawline.data.formats.entry import Entry
from flawline.data.layout import GOOD_NAMES, fold, named_split, path_parts, scan, split_of, strictest
from flawline.data.matching import ImageIndex
from flawline.data.parsing import stop
from flawline.data.placing import counted_only, place
from flawline.data.split_lists import declared_splits
from flawline.errors import FlawlineError, NoLabelsError

_SAME_BOX = 1.5  # pixels by which two exports of one box may differ


def read_dataset(folder: Path, splits: Collection[Split] | None = None) -> Dataset:
    """Every labelled image under a folder, in whatever format.

    With `splits`, the images and label files of other splits are not opened. Images in no split are always read.
    """
    if not folder.is_dir():
        raise stop(folder, "this is not a folder. Give the folder that holds the images and their labels.")
    try:
        return _Reading(folder, SPLITS if splits is None else splits).dataset()
    except OSError as error:
        raise stop(Path(error.filename or folder), f"it cannot be read: {error.strerror}") from error


class _Reading:
    def __init__(self, folder: Path, splits: Collection[Split]) -> None:
        self.tree = scan(folder)
        self.index = ImageIndex(self.tree)
        self.class_lists = ClassLists(self.tree)
        self.declared = declared_splits(self.tree, self.index)
        self.wanted = {None, *splits}
        self.entries: dict[Path, list[Entry]] = defaultdict(list)  # by image
        self.foreign: dict[Path, Path] = {}  # for an image, a file of its name that holds no labels
        self.formats: Counter[str] = Counter()
        self.samples: list[Sample] = []
        self.problems: list[Problem] = []
        self.passed_over = False  # a file about many images was left unopened

    def dataset(self) -> Dataset:
        for folder, reason in self.tree.closed.items():
            if split_of(folder.relative_to(self.tree.root).parts) in self.wanted:
                self.problems.append(
                    Problem(folder, f"the folder cannot be read: {reason}", "bad-image", left_out=True)
                )
        for file in self.tree.documents:
            if file.suffix.lower() in LABEL_SUFFIXES:
                self.read_file(file)
        if not self.formats:
            self.read_masks()
        for image in self.tree.images:
            if image in self.entries:
                self.settle(image, self.entries.pop(image))
            else:
                self.report_unlabelled(image)
        if not self.samples:
            raise self.nothing_to_read()
        return Dataset(self.format_name(), tuple(self.samples), (*self.problems, *self.warnings()))

    def split(self, image: Path, stated: Split | None = None) -> Split | None:
        """A list or a label file outranks a folder's name, but nothing takes an image out of the test split."""
        claims = [self.declared.get(image), stated, self.tree.split(image)]
        return "test" if "test" in claims else next(filter(None, claims), None)

    def read_file(self, file: Path) -> None:
        split, images = self.tree.split(file), self.index.for_label(file)
        by_itself = not self.index.has_namesake(file)
        if split not in self.wanted or any(self.split(image) not in self.wanted for image in images):
            return
        if by_itself and is_class_list(file):
            return
        if by_itself and named_split(file.stem) not in self.wanted:
            self.passed_over = True
            return
        found = read_document(file, self.class_lists)
        if found is None:
            self.foreign |= dict.fromkeys(images, file)
        for item in found or ():
            if isinstance(item, Problem):
                self.problems.append(item)
            elif item.one_of_many:
                stated = strictest([item.split, split, named_split(file.stem)])
                matches = (self.index.for_path(file, name, stated) for name in item.names)
                self.add(replace(item, split=stated), next(filter(None, matches), []))
            else:
                fitting = images if len(images) == 1 else self.index.for_label(file, *item.names)
                self.add(replace(item, split=split), fitting)

    def read_masks(self) -> None:
        for file in self.tree.images:
            split, images = self.tree.split(file), self.index.for_mask(file)
            if split in self.wanted and images and all(self.split(image) in self.wanted for image in images):
                self.add(replace(masks.read(file, self.class_lists.for_file(file)), split=split), images)
        for image in self.tree.images:
            if fold(image.parent.name) in GOOD_NAMES and image not in self.entries and not self.tree.is_mask(image):
                self.add(Entry("masks", image), [image])

    def add(self, entry: Entry, images: Sequence[Path]) -> None:
        if entry.format:
            self.formats[entry.format] += 1
        if len(images) == 1:
            self.entries[images[0]].append(entry)
        elif entry.split not in self.wanted:
            return
        elif images:
            message = f"the labels fit both {images[0]} and {images[1]}. Rename or remove one of them"
            self.problems.append(Problem(entry.file, message, "ambiguous", left_out=True))
        elif entry.fault:
            self.problems.append(entry.fault)
        elif entry.format:
            stated = path_parts(entry.names[0]) if entry.names else ()
            name = stated[-1] if stated else entry.file.stem
            self.samples.append(counted_only(entry, entry.file.parent / name, entry.split))
            self.problems.append(Problem(entry.file, f"the image {name} is missing", "missing-image", left_out=True))

    def settle(self, image: Path, entries: list[Entry]) -> None:
        """An image may be labelled more than once, in two formats for instance, if the labels agree."""
        split = self.split(image, strictest(entry.split for entry in entries))
        if split not in self.wanted:
            return
        if faults := [entry.fault for entry in entries if entry.fault]:
            self.problems += faults
            return
        (sample, problem), *others = (place(entry, image, split) for entry in entries)
        for entry, (other, _) in zip(entries[1:], others, strict=True):
            if not sample.left_out and not _agree(sample, other):
                message = f"{image.name} has different labels in {entry.file}. Keep one of the two"
                if entry.file.suffix.lower() != sample.label_file.suffix.lower():
                    raise stop(sample.label_file, f"{message} formats, and move the other's files out of the folder.")
                self.problems.append(Problem(sample.label_file, message, "ambiguous", left_out=True))
                return
        if len({entry.split for entry in entries} - {None}) > 1:
            self.problems.append(Problem(image, f"it is labelled in two splits, and counts as {split}", "duplicate"))
        self.samples.append(sample)
        self.problems += filter(None, [problem])

    def report_unlabelled(self, image: Path) -> None:
        split = self.split(image)
        if split not in self.wanted or self.index.for_mask(image) or (self.passed_over and split is None):
            return
        if image in self.foreign:
            message = f"the file is in no known label format, so {image.name} has no labels"
            self.problems.append(Problem(self.foreign[image], message, "bad-label", left_out=True))
        elif self.tree.is_mask(image):
            message = "the picture has no labels and, if it is a mask, its image is missing"
            self.problems.append(Problem(image, message, "unlabelled", left_out=True))
        else:
            message = "the image has no labels. If it shows a good part, save an empty label for it"
            self.problems.append(Problem(image, message, "unlabelled", left_out=True))

    def warnings(self) -> list[Problem]:
        found = []
        if "yolo" in self.formats:
            texts = {s.label_file.parent: s.label_file for s in self.samples if s.label_file.suffix.lower() == ".txt"}
            message = "no data.yaml or classes.txt names the class ids, so the ids serve as names"
            unnamed = (folder for folder, file in texts.items() if not self.class_lists.for_file(file))
            found += [Problem(folder, message, "class-names") for folder in unnamed]
        if any(sample.split == "train" for sample in self.samples):
            message = "the image is in none of train, val and test, so training does not use it"
            found += [Problem(sample.image, message, "no-split") for sample in self.samples if sample.split is None]
        return found

    def format_name(self) -> str:
        kinds = {shape.kind for sample in self.samples for shape in sample.shapes}
        variants = {
            "voc": "rolabelimg" if "rotated" in kinds else "voc",
            "yolo": "yolo-segment" if "polygon" in kinds else "yolo-obb" if "rotated" in kinds else "yolo",
        }
        return "+".join(variants.get(name, name) for name in sorted(self.formats)) or "yolo"

    def nothing_to_read(self) -> FlawlineError:
        root = self.tree.root
        if causes := [problem for problem in self.problems if problem.kind != "unlabelled" or self.formats]:
            return FlawlineError(str(causes[0]) + (f" (and {len(causes) - 1:,} more)" if len(causes) > 1 else ""))
        if self.tree.images and not self.problems and len(self.wanted) <= len(SPLITS):
            return stop(root, f"there are no labelled images in {' or '.join(s for s in SPLITS if s in self.wanted)}.")
        formats = "Pascal VOC, YOLO, COCO, LabelMe, CVAT, Label Studio or DOTA files, or masks"
        found = f"found {len(self.tree.images):,} images and no labels"
        return NoLabelsError(str(stop(root, f"{found}. Give the folder that holds both: {formats}.")))


def _agree(first: Sample, second: Sample) -> bool:
    """Each edge is compared in sorted order, so the order of the shapes does not matter."""
    if Counter(shape.label for shape in first.shapes) != Counter(shape.label for shape in second.shapes):
        return False
    for label in {shape.label for shape in first.shapes}:
        edges = [np.sort(s.edges()[[shape.label == label for shape in s.shapes]], axis=0) for s in (first, second)]
        if np.abs(edges[0] - edges[1]).max() > _SAME_BOX:
            return False
    return True
