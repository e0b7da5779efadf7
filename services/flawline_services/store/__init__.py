"""The record of a plant: evidence, results and models, as objects that are written once."""

from collections.abc import Iterator
from typing import Protocol

from flawline_services.plant import Plant
from flawline_services.store.capped import CappedStore
from flawline_services.store.errors import StoreFullError
from flawline_services.store.folder import FolderStore

__all__ = ["Store", "StoreFullError", "open_store"]


class Store(Protocol):
    def put(self, key: str, content: bytes) -> bool:
        """Write a whole object, durably. Returns False, and changes nothing, if the key is taken.

        Raises StoreFullError if there is no room for it.
        """

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        """Raises KeyError if there is no such object."""

    def keys(self, folder: str) -> list[str]:
        """Every key below `folder/`, sorted."""

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """The key and bytes of every object below `folder/`, or with "" in the store, in any order."""

    def delete(self, key: str) -> None:
        """Does nothing if there is no such object."""


def open_store(plant: Plant) -> Store:
    if plant.s3:
        from flawline_services.store.s3 import S3Store

        store: Store = S3Store(plant.s3)
    else:
        store = FolderStore(plant.data)
    return CappedStore(store, capacity) if (capacity := plant.retention.capacity_bytes) else store
