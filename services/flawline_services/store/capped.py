"""A store with a stated capacity. One process measures it, and leaves a mark that stops all others."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flawline_services.store.errors import StoreFullError
from flawline_services.store.folder import PICTURES

if TYPE_CHECKING:
    from flawline_services.store import Store

_LOOK_EVERY_S = 1.0


def full_mark(capacity_bytes: int) -> str:
    """It names the capacity, so that stating a larger one takes effect at once."""
    return f"full/{capacity_bytes}"


class CappedStore:
    """When full it refuses new pictures, and takes the rest: results, notes, models, and what retention keeps."""

    def __init__(self, store: "Store", capacity_bytes: int) -> None:
        self._store, self._capacity = store, capacity_bytes
        self._had_room_at = -_LOOK_EVERY_S

    def __str__(self) -> str:
        return str(self._store)

    def put(self, key: str, content: bytes) -> bool:
        if key.startswith(PICTURES) and self._is_full():
            raise StoreFullError(f"{self} (retention.capacity_gb: {self._capacity / 1e9:g})")
        return self._store.put(key, content)

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        return self._store.get(key, offset, length)

    def keys(self, folder: str) -> list[str]:
        return self._store.keys(folder)

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        return self._store.walk(folder)

    def delete(self, key: str) -> None:
        self._store.delete(key)

    def _is_full(self) -> bool:
        if time.monotonic() - self._had_room_at < _LOOK_EVERY_S:
            return False
        try:
            self._store.get(full_mark(self._capacity))
        except KeyError:
            self._had_room_at = time.monotonic()
            return False
        return True
