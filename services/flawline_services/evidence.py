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
from itertools import chain

from flawline.belts.parts import moved_defect
from flawline.drawing import annotate
from flawline.errors import FlawlineError, ImageError
from flawline.images import Pixels, decode, encode_jpeg, suffix_of
from flawline.preprocessing import Preprocessing
from flawline.threads import map_ordered
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import VERDICT_OK, Evidence, View
from flawline_services import messages
from flawline_services.expired import read_kept
from flawline_services.names import slug
from flawline_services.store import Store


def image_of(frame: Frame, store: Store) -> bytes:
    return store.get(frame.object_key) if frame.object_key else frame.image


def move_to_store(frame: Frame, store: Store) -> None:
    image = frame.image
    key = f"frames/{slug(frame.line)}/{datetime.now(UTC):%Y-%m-%d/%H}/{frame.sha256}{suffix_of(image)}"
    store.put(key, image)
    frame.object_key = key


def read_evidence(evidence: Evidence, store: Store) -> bytes:
    try:
        content = store.get(evidence.key, evidence.offset, evidence.length if evidence.HasField("length") else None)
    except KeyError:
        content = read_kept(evidence, store)
    if hashlib.sha256(content).hexdigest() != evidence.sha256:
        raise FlawlineError(f"{evidence.key} in the store has been changed or damaged.")
    return content


def keep_evidence(frames: Sequence[Frame], views: Iterable[View], preprocessing: Preprocessing, store: Store) -> None:
    """Store the frames that some view shows, and an annotated picture of each view that is not OK.

    The views get to point at them. Those of other frames are left as they are.
    """
    by_id = {frame.frame_id: frame for frame in frames}
    shown: dict[str, list[View]] = {}  # by frame, which on a belt shows several parts
    for view in views:
        if view.frame_id in by_id:
            shown.setdefault(view.frame_id, []).append(view)
    groups = [(by_id[frame_id], group) for frame_id, group in shown.items()]
    pairs = [(frame, view) for frame, group in groups for view in group]
    marked = {frame.frame_id: (frame, group) for frame, group in groups if any(map(_needs_picture, group))}
    drawn = dict(zip(marked, map_ordered(partial(_draw, preprocessing, store), marked.values()), strict=True))
    pictures = chain.from_iterable(drawn.get(frame.frame_id, [None] * len(group)) for frame, group in groups)
    files: dict[str, tuple[bytes, list[Evidence]]] = {}
    for (frame, view), picture in zip(pairs, pictures, strict=True):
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
    moment = now.timetuple()[:6]
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, (content, pointers) in files.items():
            archive.writestr(zipfile.ZipInfo(name, moment), content)
            for evidence in pointers:
                evidence.offset, evidence.length = buffer.tell() - len(content), len(content)
                evidence.sha256 = hashlib.sha256(content).hexdigest()
    pack = buffer.getvalue()
    key = f"evidence/{slug(frames[0].line)}/{now:%Y-%m-%d/%H/%M%S}-{hashlib.sha256(pack).hexdigest()[:16]}.zip"
    store.put(key, pack)
    for _, pointers in files.values():
        for evidence in pointers:
            evidence.key = key


def _needs_picture(view: View) -> bool:
    return view.verdict != VERDICT_OK


def _draw(preprocessing: Preprocessing, store: Store, group: tuple[Frame, list[View]]) -> list[bytes | None]:
    frame, views = group
    try:
        pixels = preprocessing.to_8_bits(decode(image_of(frame, store)), frame.bit_depth or None)
    except (ImageError, KeyError):
        return [None] * len(views)
    return [_annotated(pixels, view) if _needs_picture(view) else None for view in views]


def _annotated(pixels: Pixels, view: View) -> bytes:
    """Of a belt, only the part and what lies close around it."""
    defects = messages.defects_of(view)
    if view.HasField("region"):
        region = view.region
        margin = max((region.right - region.left + region.bottom - region.top) / 16, 32)
        left, top = max(round(region.left - margin), 0), max(round(region.top - margin), 0)
        pixels = pixels[top : round(region.bottom + margin), left : round(region.right + margin)]
        defects = [moved_defect(defect, -left, -top) for defect in defects]
    return encode_jpeg(annotate(pixels, messages.VERDICTS[view.verdict], defects), 85, coarse_colour=True)
