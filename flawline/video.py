"""Pictures from video files and streams, through PyAV."""

import os
from collections.abc import Iterator
from pathlib import Path

from flawline.errors import ImageError
from flawline.images import Pixels, encode_jpeg

SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"})

_QUALITY = 95


def is_video_name(name: str) -> bool:
    return not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES


def encode_frame(pixels: Pixels) -> bytes:
    """A video frame as the file that is both judged and kept."""
    return encode_jpeg(pixels, _QUALITY)


def read_video(source: Path | str, timeout_s: float | None = None) -> Iterator[Pixels | ImageError]:
    """The RGB frames of a file or an RTSP address, with an error in the place of each picture that was lost.

    Ends with an error if the video breaks off. No error quotes the address, which may hold a password.
    """
    import av
    import numpy as np

    is_file = isinstance(source, Path)
    # A playlist that is named like a video must not send FFmpeg to the network.
    options = {"protocol_whitelist": "file"} if is_file else {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    packets = 0
    try:
        with av.open(f"file:{os.fspath(source)}" if is_file else source, options=options, timeout=timeout_s) as video:
            if not video.streams.video:
                yield ImageError("the video has no picture track")
                return
            stream = video.streams.video[0]
            for packet in video.demux(stream):
                packets += packet.size > 0
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    yield ImageError("the video frame is damaged")
                    continue
                for frame in frames:
                    if frame.is_corrupt:
                        yield ImageError("the video frame is damaged")
                    else:
                        yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            # AVI counts the empty slots of a changing frame rate too, so its figure may be twice the true one.
            stated = stream.frames // 2 if video.format.name == "avi" else stream.frames
            if is_file and packets < max(stated, 1):
                yield ImageError(f"the video breaks off after {packets} frames")
    except av.FFmpegError as error:
        yield ImageError(f"the video cannot be read: {error.strerror}")
