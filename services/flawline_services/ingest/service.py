"""The ingest of one camera."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from flawline.errors import FlawlineError
from flawline.v1.frames_pb2 import Frame
from flawline_services.alarms import Alarms
from flawline_services.backends import Backends
from flawline_services.ingest.feed import Feed
from flawline_services.ingest.folder import FolderSource
from flawline_services.ingest.linescan import LineScanSource
from flawline_services.ingest.live import LiveSource, camera_pictures
from flawline_services.ingest.recording import video_parcels
from flawline_services.plant import Camera
from flawline_services.pulses import Pulse
from flawline_services.retrying import keep_trying
from flawline_services.store import StoreFullError


def ingest(feed: Feed, backends: Backends) -> None:
    """Returns when stopped, or when the source is used up."""
    is_live = not isinstance(feed.camera.source, Path)
    pulse = Pulse(backends.index, feed.line.name, feed.camera.name)
    store_full = partial(Alarms(backends).set, "store-full", line=feed.line.name, camera=feed.camera.name)

    def send(frames: list[Frame]) -> None:
        if not is_live:  # a file that was only touched or copied, or a video that was begun before
            known = backends.index.taken([frame.frame_id for frame in frames])
            if stamps := {stamp for frame in frames if frame.frame_id in known for stamp in frame.file_stamps}:
                backends.index.add_stamps(stamps)
            frames = [frame for frame in frames if frame.frame_id not in known]
        if not frames:
            return
        try:
            backends.submit(feed.line.name, frames, only_copy=is_live)
        except StoreFullError as error:  # for a large frame, which the line's worker then never hears of
            store_full(f"{error} No part gets a verdict until it has room.")
            raise
        store_full("")

    def forward() -> None:
        fault = ""
        for parcel in _parcels(feed):
            if parcel:
                keep_trying(f"{feed}: sending", partial(send, parcel), feed.stop)
                fault = parcel[-1].fault if parcel[-1].fault.startswith("camera fault") else ""
            pulse.beat(bool(parcel) and not fault, fault)

    keep_trying(str(feed), forward, feed.stop)


def check_source(line: str, camera: Camera) -> None:
    """A mistyped folder would otherwise be watched for ever, and stay empty."""
    if isinstance(camera.source, Path) and not camera.source.exists():
        raise FlawlineError(f"Camera {camera.name} of {line}: there is no folder or video file {camera.source}.")


def _parcels(feed: Feed) -> Iterator[list[Frame]]:
    source, line_scan = feed.camera.source, feed.camera.line_scan
    if source is None:
        return iter(())
    if not isinstance(source, Path):
        return LiveSource(feed, str(source), partial(camera_pictures, source, feed.camera.timeout_s)).parcels()
    if source.is_file():
        return video_parcels(feed, source)
    return (LineScanSource(feed, source, line_scan) if line_scan else FolderSource(feed, source)).parcels()
