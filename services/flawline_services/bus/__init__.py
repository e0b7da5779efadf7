"""Carries frames to each line's worker, and results to whoever waits for them. Delivery is at least once."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Result
from flawline_services.plant import Plant

BATCH_FRAMES = 128
MAX_IMAGE_BYTES = 512 * 1024  # a larger file travels as an object key

Listener = Callable[[Sequence[Result]], None]


class Consumer(Protocol):
    @property
    def assigned(self) -> bool:
        """Whether the line is this consumer's for now. Otherwise it stands by, and polls nothing."""

    def poll(self) -> list[Frame]:
        """The line's next frames, or none after a short wait. A lone frame does not wait for company."""

    def commit(self) -> None:
        """The frames polled so far are recorded. Without this, the line's next consumer gets them again."""


class Bus(Protocol):
    def publish_frames(self, line: str, frames: Sequence[Frame], only_copy: bool) -> None:
        """Waits while the bus is full. Frames that are the `only_copy` outlive a crash once this returns."""

    def consume(self, line: str) -> AbstractContextManager[Consumer]: ...

    def backlog(self, line: str) -> int:
        """How many frames are published and not yet committed."""

    def publish_results(self, results: Sequence[Result]) -> None: ...

    def listen(self, listener: Listener) -> None:
        """Hand every result from now on to `listener`, on some other thread."""

    def close(self) -> None: ...


def open_bus(plant: Plant, spooling: Collection[str] = ()) -> Bus:
    """With Kafka, the live frames of the `spooling` lines wait on disk while it is away."""
    if plant.kafka:
        from flawline_services.bus.kafka import KafkaBus

        bus = KafkaBus(plant.kafka, plant.lines)
        for line in spooling:
            bus.spool(line, plant.data / "spool", plant.line(line).spool_mb * 1e6)
        return bus
    from flawline_services.bus.local import LocalBus

    return LocalBus(plant.data / "spool", [line.name for line in plant.lines])
