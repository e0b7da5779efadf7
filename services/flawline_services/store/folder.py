"""The store on one PC."""

from pathlib import Path

from flawline.files import write_new


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def put(self, key: str, content: bytes) -> bool:
        return write_new(self._root / key, content)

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
