"""The record of a plant: evidence, results and models, as objects that are written once."""

from typing import Protocol

from flawline_services.plant import Plant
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

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of every object below `folder/`."""

    def delete(self, key: str) -> None:
        """Does nothing if there is no such object."""


def open_store(plant: Plant) -> Store:
    if not plant.s3:
        return FolderStore(plant.data)
    from flawline_services.store.s3 import S3Store

    return S3Store(plant.s3)
