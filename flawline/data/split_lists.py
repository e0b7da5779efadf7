"""Splits that a file declares: VOC's ImageSets/Main, Darknet's train.txt and the entries of data.yaml."""

import os
from collections.abc import Iterator
from pathlib import Path

from flawline.data.class_lists import is_yaml
from flawline.data.dataset import SPLITS, Split
from flawline.data.layout import Tree, fold, named_split, path_parts, strictest
from flawline.data.matching import ImageIndex
from flawline.data.parsing import LabelError, load_lines, load_yaml, stop

_DEEPEST_PATH = 32
_OTHER_VOC_TASKS = ("segmentation", "layout", "action")


def declared_splits(tree: Tree, index: ImageIndex) -> dict[Path, Split | None]:
    """The split of each image that a list mentions."""
    documents = [file for file in tree.documents if tree.split(file) != "test"]
    sources = {file: named_split(file.stem) for file in documents if _is_image_list(file, index)}
    for file in filter(is_yaml, documents):
        sources |= _yaml_sources(file)

    declared: dict[Path, Split | None] = {}
    for source, split in sources.items():
        for image in _images(source, tree, index):
            declared[image] = strictest([declared.get(image), split])
    return declared


def _is_image_list(file: Path, index: ImageIndex) -> bool:
    if file.suffix.lower() != ".txt" or fold(file.parent.name) in _OTHER_VOC_TASKS:
        return False
    return named_split(file.stem) is not None and not index.has_namesake(file)


def _images(source: Path, tree: Tree, index: ImageIndex) -> Iterator[Path]:
    if source.is_dir():
        yield from (image for image in tree.images if image.parts[: len(source.parts)] == source.parts)
        return
    try:
        lines = load_lines(source)
    except LabelError as error:  # going on would turn held-out images into training images
        raise stop(source, str(error), error.line) from error
    for _, line in lines:
        yield from index.for_path(source, line)


def _yaml_sources(file: Path) -> dict[Path, Split | None]:
    """The folders and lists that a data.yaml names."""
    try:
        settings = load_yaml(file)
    except LabelError:
        return {}  # it may be about something else. If labels need its class names, that stops the reading.
    if not isinstance(settings, dict):
        return {}
    stated = {named_split(str(key)): value for key, value in settings.items()}
    sources: dict[Path, Split | None] = {}
    for split in SPLITS:
        paths = stated.get(split)
        for path in paths if isinstance(paths, list) else [paths]:
            if isinstance(path, str) and (source := _locate(path, settings.get("path"), file.parent)):
                sources.setdefault(source, split)  # people without a val split repeat the train folder
    return sources if len(set(sources.values())) > 1 else {}


def _locate(stated: str, base: object, folder: Path) -> Path | None:
    """The longest tail of a path that exists here. Its start is usually that of another machine."""
    parts = (*path_parts(base if isinstance(base, str) else ""), *path_parts(stated))[-_DEEPEST_PATH:]
    if not path_parts(stated):
        return None
    tails = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    return next(filter(os.path.exists, tails), None)  # Path.exists raises on a closed folder or an overlong name
