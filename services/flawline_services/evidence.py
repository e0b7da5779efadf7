"""The pictures behind results.

A batch's pictures share one uncompressed ZIP archive, since a write costs far more than a small picture does. Each
result points at its bytes in it. A large frame is an object of its own.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

from flawline.drawing import annotate
from flawline.errors import FlawlineError, ImageError
from flawline.images import decode, encode_jpeg, suffix_of
from flawline.preprocessing import Preprocessing
from flawline.threads import map_ordered
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import VERDICT_OK, Evidence, View
from flawline_services import messages
from flawline_services.names import slug
from flawline_services.store import Store


def image_of(frame: Frame, store: Store) -> bytes:
    return store.get(frame.object_key) if frame.object_key else frame.image


def move_to_store(frame: Frame, store: Store) -> None:
    image = frame.image
    key = f"frames/{slug(frame.line)}/{frame.sha256[:2]}/{frame.sha256}{suffix_of(image)}"
    store.put(key, image)
    frame.object_key = key


def read_evidence(evidence: Evidence, store: Store) -> bytes:
    try:
        content = store.get(evidence.key, evidence.offset, evidence.length if evidence.HasField("length") else None)
    except KeyError:
        raise FlawlineError(f"{evidence.key} is missing from the store.") from None
    if hashlib.sha256(content).hexdigest() != evidence.sha256:
        raise FlawlineError(f"{evidence.key} in the store has been changed or damaged.")
    return content


def keep_evidence(frames: Sequence[Frame], views: Iterable[View], preprocessing: Preprocessing, store: Store) -> None:
    """Store the frames that some view shows, and an annotated picture of each view that is not OK.

    The views get to point at them. Those of other frames are left as they are.
    """
    by_id = {frame.frame_id: frame for frame in frames}
    pairs = [(by_id[view.frame_id], view) for view in views if view.frame_id in by_id]
    draw = partial(_draw, preprocessing, store)
    files: dict[str, tuple[bytes, list[Evidence]]] = {}
    for (frame, view), picture in zip(pairs, map_ordered(draw, pairs), strict=True):
        name = slug(frame.frame_id)
        if frame.object_key:
            view.image.key, view.image.sha256 = frame.object_key, frame.sha256
        elif frame.HasField("image"):
            files.setdefault(name + suffix_of(image := frame.image), (image, []))[1].append(view.image)
        if picture:
            place = f"-{view.region.left:.0f}-{view.region.top:.0f}" if view.HasField("region") else ""
            files.setdefault(f"{name}{place}.annotated.jpg", (picture, []))[1].append(view.annotated)
    if not files:
        return

    now, buffer = datetime.now(UTC), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, (content, pointers) in files.items():
            archive.writestr(zipfile.ZipInfo(name, now.timetuple()[:6]), content)
            for evidence in pointers:
                evidence.offset, evidence.length = buffer.tell() - len(content), len(content)
                evidence.sha256 = hashlib.sha256(content).hexdigest()
    pack = buffer.getvalue()
    key = f"evidence/{slug(frames[0].line)}/{now:%Y-%m-%d/%H/%M%S}-{hashlib.sha256(pack).hexdigest()[:16]}.zip"
    store.put(key, pack)
    for _, pointers in files.values():
        for evidence in pointers:
            evidence.key = key


def _draw(preprocessing: Preprocessing, store: Store, pair: tuple[Frame, View]) -> bytes | None:
    frame, view = pair
    if view.verdict == VERDICT_OK:
        return None
    try:
        pixels = preprocessing.to_8_bits(decode(image_of(frame, store)), frame.bit_depth or None)
    except (ImageError, KeyError):
        return None
    return encode_jpeg(annotate(pixels, messages.VERDICTS[view.verdict], messages.defects_of(view)), 85)
