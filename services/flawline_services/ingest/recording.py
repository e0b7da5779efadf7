"""A video file as a camera. It waits for the line, and drops nothing."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from flawline.errors import ImageError
from flawline.files import printable
from flawline.v1.frames_pb2 import Frame
from flawline.video import encode_frame, read_video
from flawline_services.ingest.feed import Feed

_PARCEL_FRAMES = 8


def video_parcels(feed: Feed, path: Path) -> Iterator[list[Frame]]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    parcel = []
    for number, picture in enumerate(read_video(path), 1):
        if feed.stop.is_set():
            return
        content = {"fault": str(picture)} if isinstance(picture, ImageError) else {"image": encode_frame(picture)}
        frame_id = feed.identity("video", path.name, digest, number)
        parcel.append(feed.frame(frame_id, f"{printable(path.name)}#{number}", number, None, **content))
        if len(parcel) == _PARCEL_FRAMES:
            yield parcel
            parcel = []
    yield parcel
