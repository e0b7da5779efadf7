"""The store on one PC."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flawline.files import write_new
from flawline_services.store.errors import StoreFullError

PICTURES = ("evidence/", "frames/")  # how the keys of new pictures start
RESERVE_BYTES = 64 << 20  # pictures leave this much of the disk to the index, results and alarms


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def put(self, key: str, content: bytes) -> bool:
        try:
            if key.startswith(PICTURES) and self.free_bytes() < len(content):
                raise StoreFullError(self)
            return write_new(self._root / key, content)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFullError(self) from None
            raise

    def free_bytes(self) -> int:
        self._root.mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(self._root).free - RESERVE_BYTES

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        try:
            with (self._root / key).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FileNotFoundError:
            raise KeyError(key) from None

    def keys(self, folder: str) -> list[str]:
        return sorted(key for key, _ in self.walk(folder))

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._root / folder) as found:
            for entry in found:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if entry.name == "lost+found":  # on a disk of its own; only root may read it
                    continue
                if entry.is_dir():
                    yield from self.walk(key)
                elif not entry.name.startswith("."):
                    with suppress(FileNotFoundError):  # deleted meanwhile
                        yield key, entry.stat().st_size

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
        if key.startswith("kept/"):  # which has a folder for each archive
            with suppress(OSError):
                (self._root / key).parent.rmdir()
