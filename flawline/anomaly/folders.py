"""A plain folder of good parts, which is all that there is on the first day."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from flawline.data import read_dataset
from flawline.data.dataset import Dataset, Split
from flawline.data.formats.entry import Entry
from flawline.data.layout import fold, scan
from flawline.data.placing import place
from flawline.data.selection import log_problems, require_usable
from flawline.errors import NoLabelsError

log = logging.getLogger(__name__)

_NOT_GOOD = re.compile(
    r"(?<![a-z])(bad|ng|nok|(?<!no[ _-])defect(?![ _-]?free)\w*|reject\w*|fail\w*|anomal\w*|scrap)(?![a-z])"
)
_LABEL_FOLDERS = ("labels", "Annotations", "annotations", "masks")


def read_parts(folder: Path, splits: Collection[Split] | None = ("train", "val"), labelled: bool = False) -> Dataset:
    """The usable images of a labelled set. Unless it must be `labelled`, a set with no labels at all is good parts."""
    try:
        dataset = read_dataset(folder, splits)
    except NoLabelsError as error:
        if labelled:
            raise
        dataset = _as_good(folder, splits, error)
    dataset = require_usable(dataset)
    log_problems(dataset.problems)
    return dataset


def _as_good(folder: Path, splits: Collection[Split] | None, error: NoLabelsError) -> Dataset:
    """Unless there is a sign that they are not: a model would learn their defects as normal."""
    tree = scan(folder)
    images = [image for image in tree.images if splits is None or tree.split(image) in (None, *splits)]
    above = folder.resolve().parents[:2]
    in_a_set = any(fold(name) in ("images", "jpegimages") for name in folder.resolve().parts[-2:])
    if not images or (in_a_set and any((parent / name).is_dir() for parent in above for name in _LABEL_FOLDERS)):
        raise error
    for name in {name for image in images for name in tree.folders(image)}:
        if _NOT_GOOD.search(fold(name)):
            raise NoLabelsError(f'{error} Or give a folder of good parts only, without "{name}".')
    log.warning("Nothing in %s is labelled, so all %d images are taken to show good parts.", folder, len(images))
    placed = [place(Entry("", image), image, tree.split(image)) for image in images]
    return Dataset("none", tuple(sample for sample, _ in placed), tuple(problem for _, problem in placed if problem))
