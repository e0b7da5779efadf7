"""Pictures from video files and streams, through PyAV."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np

from flawline.errors import ImageError
from flawline.images import Pixels, encode_jpeg

if TYPE_CHECKING:
    import av
    from av.video.reformatter import VideoReformatter

SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"})

_QUALITY = 95
_PLANAR = frozenset({"gray", "nv12", "yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p"})

_this_thread = threading.local()


class Picture:
    """A frame that is converted only as far as someone looks at it."""

    def __init__(self, frame: "av.VideoFrame | Pixels", is_smeared: bool = False) -> None:
        """An array is RGB or grey. A smeared frame was predicted from a damaged one, and may hide a defect."""
        self._frame, self.is_smeared = frame, is_smeared
        self._turns = 0 if isinstance(frame, np.ndarray) else round(frame.rotation / 90) % 4
        height, width = frame.shape[:2] if isinstance(frame, np.ndarray) else (frame.height, frame.width)
        self.size = (height, width) if self._turns % 2 else (width, height)

    @cached_property
    def pixels(self) -> Pixels:
        if isinstance(self._frame, np.ndarray):
            return self._frame
        return np.rot90(_converter().reformat(self._frame, format="rgb24", threads=1).to_ndarray(), self._turns)

    def thumbnail(self, size: tuple[int, int]) -> Pixels:
        """In RGB."""
        small = _shrunk(self.pixels, size)
        return small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2RGB)

    def grey(self, size: tuple[int, int]) -> Pixels:
        """A thumbnail, straight from the decoder's brightness plane where there is one."""
        if isinstance(self._frame, np.ndarray) or self._frame.format.name not in _PLANAR:
            return cv2.cvtColor(self.thumbnail(size), cv2.COLOR_RGB2GRAY)
        plane = self._frame.planes[0]
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        return np.ascontiguousarray(np.rot90(_shrunk(rows, size[::-1] if self._turns % 2 else size), self._turns))


def _converter() -> "VideoReformatter":
    """One for each thread. Setting one up takes longer than converting a frame."""
    from av.video.reformatter import VideoReformatter

    converter: VideoReformatter = vars(_this_thread).setdefault("converter", VideoReformatter())
    return converter


def _shrunk(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """By halves, which is many times faster than in one step. Skipping pixels would make a woven belt shimmer."""
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return cv2.resize(cv2.blur(pixels, (2, 2)) if pixels.shape[1] > 1.3 * size[0] else pixels, size)


def is_video_name(name: str) -> bool:
    return not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES


def encode_frame(pixels: Pixels) -> bytes:
    """A video frame as the file that is both judged and kept."""
    return encode_jpeg(pixels, _QUALITY)


def read_video(source: Path | str, timeout_s: float | None = None) -> Iterator[Pixels | ImageError]:
    """As `read_pictures`, in RGB."""
    for picture in read_pictures(source, timeout_s):
        yield picture if isinstance(picture, ImageError) else picture.pixels


def read_pictures(source: Path | str, timeout_s: float | None = None) -> Iterator[Picture | ImageError]:
    """The frames of a file or an RTSP address, with an error in the place of each picture that was lost.

    Ends with an error if the video breaks off. No error quotes the address, which may hold a password.
    """
    import av

    is_file = isinstance(source, Path)
    # A playlist that is named like a video must not send FFmpeg to the network.
    options = {"protocol_whitelist": "file"} if is_file else {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    packets, is_smeared = 0, False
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
                    is_smeared = True
                    yield ImageError("the video frame is damaged")
                    continue
                for frame in frames:
                    is_smeared = frame.is_corrupt or (is_smeared and not frame.key_frame)
                    yield ImageError("the video frame is damaged") if frame.is_corrupt else Picture(frame, is_smeared)
            # AVI counts the empty slots of a changing frame rate too, so its figure may be twice the true one.
            stated = stream.frames // 2 if video.format.name == "avi" else stream.frames
            if is_file and packets < max(stated, 1):
                yield ImageError(f"the video breaks off after {packets} frames")
    except av.FFmpegError as error:
        yield ImageError(f"the video cannot be read: {error.strerror}")


def frame_rate(path: Path) -> Fraction:
    """Of a video file that `read_pictures` could open."""
    import av

    with av.open(f"file:{os.fspath(path)}", options={"protocol_whitelist": "file"}) as video:
        return (video.streams.video[0].guessed_rate or Fraction(25)).limit_denominator(1001)


@contextmanager
def writing_video(path: Path, rate: Fraction | int) -> Iterator[Callable[[Pixels], None]]:
    """Gives a function that adds an RGB or grey frame to an H.264 file, which every browser and player opens."""
    import av

    with av.open(f"file:{os.fspath(path)}", "w", format="mp4", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("libx264", rate=rate, options={"crf": "20", "preset": "veryfast"})

        def write(pixels: Pixels) -> None:
            if pixels.shape[0] % 2 or pixels.shape[1] % 2:
                pixels = cv2.copyMakeBorder(
                    pixels, 0, pixels.shape[0] % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE
                )
            if not stream.codec_context.is_open:
                stream.height, stream.width = pixels.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")))

        yield write
        video.mux(stream.encode())
