"""Finding the image that a label is about.

Paths inside label files go stale as soon as a set is copied, so they are only hints, and are never followed out of the
set. An image is looked up by name: first in the label's own batch (see `batch_of`), and then further away.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from flawline.data.dataset import Split
from flawline.data.layout import Tree, batch_of, fold, image_stem, masked_stem, path_parts, split_of

MAX_NAMESAKES = 256  # beyond this many images of one name, only those in the label's own batch are considered

Folders = tuple[str, ...]


class ImageIndex:
    """Each search returns the images that fit best: none, one, or several that cannot be told apart."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_batch: dict[tuple[Folders, str], list[Path]] = defaultdict(list)
        for image in tree.images:
            self._by_stem[fold(image.stem)].append(image)
            self._by_batch[self._key(image)].append(image)
        folders = {tree.folders(image) for image in tree.images if not tree.in_mask_folder(image)}
        self._batches = {batch_of(names) for names in folders}
        self._splits = {split_of(names) for names in folders}
        self._label_splits: dict[tuple[Folders, str], list[Split | None]] = defaultdict(list)
        for document in tree.documents:
            self._label_splits[self._key(document)].append(tree.split(document))

    def has_namesake(self, document: Path) -> bool:
        """Tells the labels of `test.jpg` from a file about the test split."""
        return fold(image_stem(document.stem)) in self._by_stem

    def for_label(self, label_file: Path, stated: str = "") -> list[Path]:
        """For a file about one image. Its own name counts for more than the one it states, which renaming outdates."""
        folders, split = self._tree.folders(label_file), self._tree.split(label_file)
        named = path_parts(stated)
        found = [
            image
            for image in self._candidates(folders, label_file.stem, split)
            if self._key(image)[0] == batch_of(folders) or not self._has_own_label(image)
            if split in (None, self._tree.split(image)) or not self._has_own_label(image)
        ]
        if not found and named:
            found = [image for image in self._candidates(folders, named[-1], split) if not self._has_own_label(image)]
        return self._closest(found, folders, named or (label_file.stem,))

    def for_mask(self, mask: Path) -> list[Path]:
        """Nothing for a picture that is not named or filed as a mask."""
        if not self._tree.is_mask(mask):
            return []
        folders, stem = self._tree.folders(mask), masked_stem(mask)
        found = [image for image in self._candidates(folders, stem, split_of(folders)) if not self._tree.is_mask(image)]
        return self._closest(found, folders, (stem,))

    def for_path(self, document: Path, stated: str, split: Split | None = None) -> list[Path]:
        """For a path in a file about many images."""
        named = path_parts(stated)
        if not named:
            return []
        folders = self._tree.folders(document)
        found = self._candidates((*folders, *named[:-1]), named[-1], split_of(named[:-1]) or split)
        return self._closest(found, folders, named)

    def _candidates(self, folders: Folders, name: str, split: Split | None) -> list[Path]:
        tree, batch, stem = self._tree, batch_of(folders), fold(image_stem(name))

        def fits(image: Path) -> bool:
            elsewhere = split is not None and split in self._splits and tree.split(image) not in (split, None)
            return not elsewhere and (tree.folders(image) == folders or not tree.in_mask_folder(image))

        if near := list(filter(fits, self._by_batch.get((batch, stem), ()))):
            return near
        namesakes = self._by_stem.get(stem, [])
        if len(namesakes) > MAX_NAMESAKES:
            return []
        inside = batch if batch in self._batches else ()  # an image lost from one lot is not sought in another
        return [image for image in namesakes if fits(image) and self._key(image)[0][: len(inside)] == inside]

    def _closest(self, images: list[Path], folders: Folders, named: Folders) -> list[Path]:
        if len(images) < 2:
            return images

        def closeness(image: Path) -> tuple[int, ...]:
            own = self._tree.folders(image)
            return (
                own == (*folders, *named[:-1]),
                self._tree.split(image) == split_of(folders) is not None,
                _shared(own[::-1], named[-2::-1]),
                _shared(own, folders),
                _shared(own[::-1], folders[::-1]),
                fold(image.name) == fold(named[-1]),
                image.stem == image_stem(named[-1]),
                self._tree.split(image) is not None,
            )

        scores = [closeness(image) for image in images]
        best = max(scores)
        return [image for image, score in zip(images, scores, strict=True) if score == best]

    def _has_own_label(self, image: Path) -> bool:
        return self._tree.split(image) in self._label_splits.get(self._key(image), ())

    def _key(self, file: Path) -> tuple[Folders, str]:
        return batch_of(self._tree.folders(file)), fold(file.stem)


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """How many leading names two paths have in common."""
    return len(list(takewhile(lambda pair: fold(pair[0]) == fold(pair[1]), zip(first, second, strict=False))))
