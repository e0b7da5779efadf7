"""Noticing new and changed image files by polling, which unlike change events also works on network shares."""

import logging
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from flawline.images import is_image_name

log = logging.getLogger(__name__)

Version = tuple[int, int, int]  # a file's size, and its modification and change times in nanoseconds

_SWEEP_SHARE = 0.05  # of the time may go to looking at every file
_CLOCK_TICK_S = 2.5  # some file systems count time in steps of two seconds
_NOT_PICTURES = {"", ".csv", ".db", ".ini", ".json", ".log", ".part", ".tmp", ".txt", ".xml", ".yaml"}


@dataclass
class _Folder:
    modified_ns: int = -1
    modified_seen: float = 0.0
    files: dict[str, Version] = field(default_factory=dict)
    folders: dict[str, "_Folder"] = field(default_factory=dict)


class Listing:
    """Each look lists the folders that have changed. Now and then it sweeps every file, for those written over."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._tree = _Folder()
        self._next_sweep = 0.0
        self._odd_suffixes = set(_NOT_PICTURES)
        self.unreadable: dict[str, str] = {}  # the folders that the last look could not list, and why

    def changes(self, sweep: bool = False) -> dict[str, Version]:
        """The files that are new or changed since the last call, by their paths below the root."""
        began = time.monotonic()
        sweep |= began >= self._next_sweep
        changed: dict[str, Version] = {}
        self.unreadable = {}
        self._visit("", self._tree, sweep, changed, frozenset())
        if sweep:
            self._next_sweep = began + (time.monotonic() - began) / _SWEEP_SHARE
        return changed

    def remember(self, path: str, version: Version | None) -> None:
        """Take note of what the caller saw of a file since. With None, the file is new when it shows up again."""
        *parents, name = path.split("/")
        folder = self._tree
        for parent in parents:
            folder = folder.folders.get(parent) or _Folder()
        if version:
            folder.files[name] = version
        else:
            folder.files.pop(name, None)

    def _visit(
        self, prefix: str, folder: _Folder, sweep: bool, changed: dict[str, Version], above: frozenset[tuple[int, int]]
    ) -> None:
        try:
            status = (self._root / prefix).stat()
            if (inode := (status.st_dev, status.st_ino)) in above and status.st_ino:
                return  # a link back to a folder above
            if status.st_mtime_ns != folder.modified_ns:
                folder.modified_ns, folder.modified_seen = status.st_mtime_ns, time.monotonic()
            if sweep or time.monotonic() - folder.modified_seen < _CLOCK_TICK_S:
                self._list(prefix, folder, sweep, changed)
        except OSError as error:
            if not prefix or not isinstance(error, FileNotFoundError):
                self.unreadable[prefix] = str(error.strerror)
            folder.modified_ns = -1
            return
        for name, child in folder.folders.items():
            self._visit(f"{prefix}{name}/", child, sweep, changed, above | {inode})

    def _list(self, prefix: str, folder: _Folder, sweep: bool, changed: dict[str, Version]) -> None:
        files, folders = {}, {}
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                name = entry.name
                if name in folder.files and not sweep:
                    files[name] = folder.files[name]
                elif name.startswith("."):
                    continue
                elif entry.is_dir():
                    folders[name] = folder.folders.get(name) or _Folder()
                elif not is_image_name(name):
                    self._note_ignored(name)
                elif entry.is_file() and (version := version_of(entry)):
                    files[name] = version
                    if version != folder.files.get(name):
                        changed[prefix + name] = version
        folder.files, folder.folders = files, folders

    def _note_ignored(self, name: str) -> None:
        suffix = name[name.rfind(".") :].lower() if "." in name else ""
        if suffix not in self._odd_suffixes and len(self._odd_suffixes) < 30:
            self._odd_suffixes.add(suffix)
            log.warning("%s: ignoring files like %s, which are not named as images.", self._root, name)


def version_of(file: Path | os.DirEntry[str]) -> Version | None:
    """None if the file is gone."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
