"""The files that give names to class ids: data.yaml, classes.txt and their kin."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from flawline.data.layout import Tree, batch_of, fold
from flawline.data.parsing import LabelError, load_lines, load_yaml, stop
from flawline.data.shapes import class_name

_LIST_NAME = re.compile(r"(_|predefined_)?classes\.txt|(class_names|labels|names)\.txt|.*\.names|.*darknet\.labels")


@dataclass(frozen=True)
class ClassList:
    file: Path
    names: dict[int, str]

    def name(self, class_id: int, label_file: Path, line: int | None = None) -> str:
        """An unknown id stops everything: the list has been rewritten, so the ids it does know may have moved too."""
        if class_id not in self.names:
            known = ", ".join(f"{key} {name}" for key, name in list(self.names.items())[:20]) or "nothing"
            advice = "Restore the list that the labels were made with, or correct the id."
            raise stop(label_file, f"class id {class_id} is not in {self.file}, which lists {known}. {advice}", line)
        return self.names[class_id]


class ClassLists:
    """Each label file takes the list nearest to it, so that batches which number their classes differently agree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._files: dict[Path, list[Path]] = defaultdict(list)
        for file in filter(_may_list_classes, tree.documents):
            self._files[file.parent].append(file)
        self._loaded: dict[Path, ClassList | None] = {}
        self._chosen: dict[Path, ClassList | None] = {}

    def for_file(self, label_file: Path) -> ClassList | None:
        folder = label_file.parent
        if folder not in self._chosen:
            lists = self._above(label_file) or self._beside(label_file) or self._outside()
            for first, second in combinations(lists, 2):
                _refuse_conflict(first, second)
            self._chosen[folder] = max(lists, key=lambda found: len(found.names), default=None)
        return self._chosen[folder]

    def _above(self, label_file: Path) -> list[ClassList]:
        folders = label_file.parents[: len(self._tree.folders(label_file)) + 1]
        return self._load([file for folder in folders for file in self._files.get(folder, ())])

    def _beside(self, label_file: Path) -> list[ClassList]:
        """Lists in a sister folder, such as the one that holds the images."""
        batch, in_test = batch_of(self._tree.folders(label_file)), self._tree.split(label_file) == "test"
        files = [
            file for found in self._files.values() for file in found if in_test or self._tree.split(file) != "test"
        ]
        return self._load([file for file in files if batch_of(self._tree.folders(file)) == batch] or files)

    def _outside(self) -> list[ClassList]:
        """One split of a set, given by itself, has its list in the folder above."""
        above = self._tree.root.absolute().parent
        names = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt")
        return self._load([above / name for name in names if (above / name).is_file()])

    def _load(self, files: list[Path]) -> list[ClassList]:
        for file in files:
            if file not in self._loaded:
                try:
                    self._loaded[file] = _from_yaml(file) if is_yaml(file) else _from_lines(file)
                except LabelError as error:
                    raise stop(file, str(error), error.line) from error
        return [found for file in files if (found := self._loaded[file])]


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def is_class_list(file: Path) -> bool:
    return bool(_LIST_NAME.fullmatch(fold(file.name)))


def _may_list_classes(file: Path) -> bool:
    return is_yaml(file) or is_class_list(file)


def _from_lines(file: Path) -> ClassList:
    return ClassList(file, {index: class_name(line) for index, (_, line) in enumerate(load_lines(file))})


def _from_yaml(file: Path) -> ClassList | None:
    settings = load_yaml(file)
    if not isinstance(settings, dict) or "names" not in settings:
        return None
    if "kpt_shape" in settings:
        raise LabelError("these are keypoint labels; export boxes or polygons instead")
    names: Any = settings["names"]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(re.fullmatch(r"\d{1,9}", str(key)) for key in names):
        raise LabelError('"names" must be a list of class names, or map each id to its name')
    return ClassList(file, {int(key): class_name(name) for key, name in names.items()})


def _refuse_conflict(first: ClassList, second: ClassList) -> None:
    for class_id, name in first.names.items():
        other = second.names.get(class_id, name)
        if other != name:
            advice = "Keep only the list that the labels were made with."
            raise stop(first.file, f'class id {class_id} is "{name}" here and "{other}" in {second.file}. {advice}')
