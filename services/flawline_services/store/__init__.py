"""The record of a plant: evidence, results and models, as objects that are written once."""

from typing import Protocol

from flawline_services.plant import Plant
from flawline_services.store.folder import FolderStore


class Store(Protocol):
    def put(self, key: str, content: bytes) -> bool:
        """Write a whole object, durably. Returns False, and changes nothing, if the key is taken."""

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        """Raises KeyError if there is no such object."""

    def keys(self, folder: str) -> list[str]:
        """Every key below `folder/`, sorted."""


def open_store(plant: Plant) -> Store:
    if not plant.s3:
        return FolderStore(plant.data)
    from flawline_services.store.s3 import S3Store

    return S3Store(plant.s3)
