"""What the names of files and folders say about a data set. Nothing here opens a file."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flawline.data.dataset import SPLITS, Split
from flawline.images import is_image_name

GOOD_NAMES = frozenset({"good", "ok"})

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Words that say what kind of file a folder holds, and not which parts are in it.
_ROLE = re.compile(
    r"(jpeg|png)?(image|img)s?|pics|pictures|photos|label(s|txt|me)?|ann(o|os|s|otations?)?|(ro)?xmls?|jsons?|txts?"
    r"|masks?|ground|truth|groundtruth|gt|segmentationclass|imagesets|main|instances|coco|yolo|voc"
)
_BESIDE_SPLIT = re.compile(rf"{_ROLE.pattern}|data|dataset|set|split|autosplit|list|obj|dev")
_SPLIT_NAME = re.compile(rf"({'|'.join(_SPLIT_WORDS)})({_BESIDE_SPLIT.pattern})?")
_MASK_FOLDER = re.compile(r"masks?|ground ?truth|gt|segmentation(class|object)|labels?|annotations?")
_MASK_ENDING = re.compile(r"[._ -](mask|gt|label)$", re.IGNORECASE)
_DOCUMENT_SUFFIXES = (".xml", ".json", ".txt", ".names", ".labels", ".yaml", ".yml")


@dataclass(frozen=True)
class Tree:
    root: Path
    images: tuple[Path, ...]
    documents: tuple[Path, ...]  # every file that may hold labels, class names or a list of images
    closed: dict[Path, str]  # the folders that cannot be listed, with the reason

    def folders(self, file: Path) -> tuple[str, ...]:
        """The names of the folders between the root and a file."""
        return file.parts[len(self.root.parts) : -1]

    def split(self, file: Path) -> Split | None:
        return split_of(self.folders(file))

    def in_mask_folder(self, image: Path) -> bool:
        return _holds_masks(self.folders(image))

    def is_mask(self, image: Path) -> bool:
        return self.in_mask_folder(image) or masked_stem(image) != image.stem


def scan(root: Path) -> Tree:
    images, documents = [], []
    closed: dict[Path, str] = {}
    for file in _files(root, closed):
        if is_image_name(file.name):
            images.append(file)
        elif file.name.lower().endswith(_DOCUMENT_SUFFIXES):
            documents.append(file)
    return Tree(root, tuple(images), tuple(documents), closed)


def fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def path_parts(stated: str) -> tuple[str, ...]:
    """The names in a path that was written on any system."""
    return tuple(part for part in re.split(r"[\\/]", stated.strip()) if part not in ("", ".", ".."))


def image_stem(name: str) -> str:
    """Only an image's suffix is removed, since lists often give names without one."""
    return name[: name.rfind(".")] if is_image_name(name) else name


def masked_stem(mask: Path) -> str:
    return _MASK_ENDING.sub("", mask.stem)


def named_split(name: str) -> Split | None:
    """`valid`, `train2017` and `instances_test` name a split. `pressure_test` does not."""
    words = [word for word in _words(name) if not word.isdigit() and not _BESIDE_SPLIT.fullmatch(word)]
    found = _SPLIT_NAME.fullmatch(words[0]) if len(words) == 1 else None
    return _SPLIT_WORDS[found[1]] if found else None


def strictest(splits: Iterable[Split | None]) -> Split | None:
    """What is held out anywhere stays held out."""
    return max(filter(None, splits), key=SPLITS.index, default=None)


@lru_cache(maxsize=4096)
def split_of(folders: tuple[str, ...]) -> Split | None:
    return strictest(map(named_split, folders))


@lru_cache(maxsize=4096)
def batch_of(folders: tuple[str, ...]) -> tuple[str, ...]:
    """What folders of images and of their labels share: `images/train/lot 7` and `lot_7/xml` are both `lot 7`."""
    names = (" ".join(w for w in _words(name) if not _ROLE.fullmatch(w)) for name in folders if not named_split(name))
    return tuple(filter(None, names))


@lru_cache(maxsize=4096)
def _holds_masks(folders: tuple[str, ...]) -> bool:
    """The innermost folder with a role decides, so that `labels/images` holds images."""
    for name in reversed(folders):
        role = " ".join(word for word in _words(name) if _ROLE.fullmatch(word))
        if role:
            return bool(_MASK_FOLDER.fullmatch(role))
    return False


def _words(name: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", fold(name))


def _files(root: Path, closed: dict[Path, str]) -> Iterator[Path]:
    """In order of name. Links are followed, unless they lead back to a folder above."""
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        real = folder.resolve()
        if any(visited.is_relative_to(real) for visited in above):
            continue
        try:
            with os.scandir(folder) as listing:
                items = [item for item in listing if not item.name.startswith((".", "__MACOSX"))]
        except OSError as error:
            closed[folder] = str(error.strerror)
            continue
        items.sort(key=lambda item: item.name)
        yield from (folder / item.name for item in items if item.is_file())
        pending += [(folder / item.name, (*above, real)) for item in reversed(items) if item.is_dir()]
