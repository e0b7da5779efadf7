"""Telling by its content which format a file is in."""

from collections.abc import Iterable
from pathlib import Path

from flawline.data.class_lists import ClassLists
from flawline.data.dataset import Problem
from flawline.data.formats import coco, cvat, dota, label_studio, labelme, voc, yolo
from flawline.data.formats.entry import Entry
from flawline.data.parsing import LabelError, load_json, load_lines, load_xml

LABEL_SUFFIXES = (".xml", ".json", ".txt")


def read_document(file: Path, class_lists: ClassLists) -> list[Entry | Problem] | None:
    """None for a file that holds something other than labels."""
    try:
        entries = _entries(file, class_lists)
        return None if entries is None else list(entries)
    except LabelError as error:
        return [Entry("", file, fault=error.problem(file))]


def _entries(file: Path, class_lists: ClassLists) -> Iterable[Entry | Problem] | None:
    match file.suffix.lower():
        case ".xml":
            root = load_xml(file)
            return next((reader.read(root, file) for reader in (voc, cvat) if reader.recognises(root)), None)
        case ".json":
            document, readers = load_json(file), (labelme, coco, label_studio)
            return next((reader.read(document, file) for reader in readers if reader.recognises(document)), None)
    lines = load_lines(file)
    if not lines:
        return [Entry("", file)]  # a good part, in YOLO and DOTA alike
    if dota.recognises(lines):
        return dota.read(lines, file)
    return yolo.read(lines, file, class_lists.for_file(file)) if yolo.recognises(lines) else None
