"""What retention leaves in the store in the place of an object that it deletes.

Each picture in it that is still needed becomes an object of its own, and a receipt lists the offsets of those.
"""

from contextlib import suppress

from flawline.errors import FlawlineError
from flawline.v1.results_pb2 import Evidence
from flawline_services.store import Store

KEPT, RECEIPTS = "kept", "expired"


class ExpiredError(FlawlineError):
    """The picture is gone on purpose."""


def kept_key(key: str, offset: int) -> str:
    return f"{KEPT}/{key}/{offset}"


def receipt_key(key: str) -> str:
    return f"{RECEIPTS}/{key}"


def read_kept(evidence: Evidence, store: Store) -> bytes:
    """For a picture whose object is gone. Raises ExpiredError if retention took it, and FlawlineError if it is lost."""
    kept = kept_key(evidence.key, evidence.offset)
    with suppress(KeyError):
        return store.get(kept)
    with suppress(KeyError):
        if str(evidence.offset).encode() in store.get(receipt_key(evidence.key)).split():
            store.get(receipt_key(kept))  # it outlived its archive, so only a receipt of its own will do
        raise ExpiredError("The picture has expired: the plant file's retention has deleted it. The result stays.")
    raise FlawlineError(f"{evidence.key} is missing from the store, and retention did not delete it.")
