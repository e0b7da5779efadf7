"""The store on one PC."""

import errno
import shutil
from pathlib import Path

from flawline.files import write_new
from flawline_services.store.errors import StoreFullError

RESERVE_BYTES = 64 << 20  # pictures leave this much of the disk to the index, results and alarms


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def put(self, key: str, content: bytes) -> bool:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            if key.startswith(("evidence/", "frames/")) and self.free_bytes() < len(content):
                raise StoreFullError(self)
            return write_new(self._root / key, content)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFullError(self) from None
            raise

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._root).free - RESERVE_BYTES

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        try:
            with (self._root / key).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FileNotFoundError:
            raise KeyError(key) from None

    def keys(self, folder: str) -> list[str]:
        files = (path for path in (self._root / folder).rglob("[!.]*") if path.is_file())
        return sorted(path.relative_to(self._root).as_posix() for path in files)

    def sizes(self, folder: str) -> dict[str, int]:
        return {key: (self._root / key).stat().st_size for key in self.keys(folder)}

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
