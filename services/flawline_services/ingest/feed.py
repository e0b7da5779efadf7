"""What every kind of camera has in common."""

import re
import threading
import time
from dataclasses import dataclass
from typing import Any

from flawline.belts.layout import Layout, Position
from flawline.images import Pixels
from flawline.v1.frames_pb2 import Frame
from flawline.video import encode_frame
from flawline_services.belt_messages import pack_position
from flawline_services.index import Index
from flawline_services.names import identity
from flawline_services.plant import Camera, Line

PARCEL_FRAMES = 64
PARCEL_BYTES = 16 << 20

_LONGEST_PART_ID = 256


@dataclass(frozen=True)
class Feed:
    """One camera of one line, for one run of ingest."""

    line: Line
    camera: Camera
    index: Index
    stop: threading.Event
    until_idle: bool

    def __str__(self) -> str:
        return f"Camera {self.camera.name} of {self.line.name}"

    def identity(self, *parts: object) -> str:
        return identity(self.line.name, self.camera.name, *parts)

    def frame(self, frame_id: str, source: str, sequence: int, captured_ns: int | None = None, **fields: Any) -> Frame:
        part_id = f"{self.camera.name}/{source}"
        if len(part_id) > _LONGEST_PART_ID:
            part_id = f"{identity(part_id)}/{source[-200:]}"
        frame = Frame(
            frame_id=frame_id,
            line=self.line.name,
            camera=self.camera.name,
            source=source,
            part_id=part_id,
            sequence=sequence,
            bit_depth=self.camera.bit_depth or 0,
            **fields,
        )
        if self.line.parts and (pattern := self.line.parts.id_pattern):
            _identify(frame, pattern)
        frame.captured_at.FromNanoseconds(time.time_ns() if captured_ns is None else captured_ns)
        return frame

    def belt_frame(self, run: str, step: int, source: str, position: Position, pixels: Pixels | None) -> Frame:
        """`step` counts the frames of the run that are sent."""
        content = {} if pixels is None else {"image": encode_frame(pixels)}
        return self.frame(
            self.identity("belt", run, position.number, position.ends),
            f"{source}#{position.number}",
            position.number,
            position.captured_ns,
            belt=pack_position(position, run, step),
            fault=position.fault,
            **content,
        )

    @property
    def layout(self) -> Layout | None:
        return self.line.parts.layout if self.line.parts else None


def _identify(frame: Frame, pattern: re.Pattern[str]) -> None:
    """A frame with no part id in its name stays a part of its own, which cannot pass."""
    found = pattern.search(frame.source)
    part_id = found[pattern.groupindex.get("part", 1)] if found else ""
    if found and part_id and len(part_id) <= _LONGEST_PART_ID:
        frame.part_id, frame.lot = part_id, found.groupdict().get("lot") or ""
    else:
        frame.fault = frame.fault or f"the file's name has no part id that matches {pattern.pattern}"
