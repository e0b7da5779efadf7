"""A video file as a camera. It waits for the line, and drops nothing."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from flawline.belts.layout import Layout
from flawline.belts.picking import Picker
from flawline.errors import ImageError
from flawline.files import printable
from flawline.v1.frames_pb2 import Frame
from flawline.video import encode_frame, read_pictures, read_video
from flawline_services.ingest.feed import Feed

_PARCEL_FRAMES = 8


def video_parcels(feed: Feed, path: Path) -> Iterator[list[Frame]]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    frames = _picked(feed, feed.layout, path, digest) if feed.layout else _all(feed, path, digest)
    while not feed.stop.is_set() and (parcel := list(itertools.islice(frames, _PARCEL_FRAMES))):
        yield parcel


def _all(feed: Feed, path: Path, digest: str) -> Iterator[Frame]:
    for number, picture in enumerate(read_video(path), 1):
        content = {"fault": str(picture)} if isinstance(picture, ImageError) else {"image": encode_frame(picture)}
        frame_id = feed.identity("video", path.name, digest, number)
        yield feed.frame(frame_id, f"{printable(path.name)}#{number}", number, None, **content)


def _picked(feed: Feed, layout: Layout, path: Path, digest: str) -> Iterator[Frame]:
    """After a restart the same frames are picked again, so the line goes on from the first that it has not taken."""
    run, end = feed.identity(path.name, digest)[:12], feed.identity("video", path.name, digest, "end")
    if feed.index.taken([end]):
        return
    pictures = itertools.takewhile(lambda _: not feed.stop.is_set(), read_pictures(path))
    for step, pick in enumerate(Picker(layout).pick(pictures), 1):
        if feed.stop.is_set():  # what follows would end the run, which the next start is to go on with
            return
        frame = feed.belt_frame(run, step, printable(path.name), pick.position, pick.pixels)
        if pick.is_last and step > 1:
            frame.frame_id = end
        yield frame
