"""A plant's store, index and bus, and the one way in for frames."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from flawline.errors import ImageError
from flawline.images import read_header
from flawline.v1.frames_pb2 import Frame
from flawline_services.bus import MAX_IMAGE_BYTES, Bus, open_bus
from flawline_services.evidence import move_to_store
from flawline_services.index import Index, open_index
from flawline_services.notes import Notes
from flawline_services.plant import Plant
from flawline_services.store import Store, open_store


@dataclass(frozen=True)
class Records:
    """Enough for a command that works beside a running plant, whose bus on one PC it cannot open."""

    store: Store
    index: Index

    @property
    def notes(self) -> Notes:
        return Notes(self.store, self.index)


@dataclass(frozen=True)
class Backends(Records):
    bus: Bus

    def submit(self, line: str, frames: Sequence[Frame], only_copy: bool) -> None:
        for frame in frames:
            if image := frame.image:
                frame.sha256 = frame.sha256 or hashlib.sha256(image).hexdigest()
                with suppress(ImageError):  # the preprocess stage gives the reason
                    header = read_header(image)
                    frame.pixels = header.width * header.height
                if len(image) > MAX_IMAGE_BYTES:
                    move_to_store(frame, self.store)
        self.bus.publish_frames(line, frames, only_copy)


@contextmanager
def open_records(plant: Plant) -> Iterator[Records]:
    with closing(open_index(plant)) as index:
        yield Records(open_store(plant), index)


@contextmanager
def open_backends(plant: Plant, spooling: Collection[str] = ()) -> Iterator[Backends]:
    with closing(open_bus(plant, spooling)) as bus, closing(open_index(plant)) as index:
        yield Backends(open_store(plant), index, bus)
