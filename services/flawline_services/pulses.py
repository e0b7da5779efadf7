"""Signs of life from each camera and each line's worker, since a process can be up and yet do nothing."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import ClassVar
from weakref import WeakSet

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from flawline_services.index import Index
from flawline_services.index.tables import pulses

EVERY_S = 2.0


@dataclass(frozen=True)
class Beat:
    line: str
    camera: str  # empty for the line's worker
    at_us: int = 0  # like the next, since 1970
    frame_us: int = 0  # when it last had a frame; 0 if never
    fault: str = ""
    product: str = ""  # like the model, what a worker is judging by
    model: str = ""


class Pulse:
    in_this_process: ClassVar[WeakSet["Pulse"]] = WeakSet()

    def __init__(self, index: Index, line: str, camera: str = "") -> None:
        self._index, self._written_us = index, 0
        self.last = Beat(line, camera, time.time_ns() // 1000)
        self.in_this_process.add(self)

    def is_due(self) -> bool:
        return time.time_ns() // 1000 - self._written_us > EVERY_S * 1e6

    def beat(self, had_frames: bool = False, fault: str = "", product: str = "", model: str = "") -> None:
        """Call at every turn of a loop. The index hears of a change at once, and otherwise every two seconds."""
        now, before = time.time_ns() // 1000, self.last
        frame_us = now if had_frames else before.frame_us
        self.last = replace(before, at_us=now, frame_us=frame_us, fault=fault, product=product, model=model)
        if (before.fault, before.model) != (fault, model) or self.is_due():
            row = asdict(self.last)
            upsert = (
                self._index.insert(pulses)
                .values(row)
                .on_conflict_do_update(index_elements=["line", "camera"], set_=row)
            )
            with suppress(DBAPIError), self._index.engine.begin() as connection:  # a camera outlasts the index
                connection.execute(upsert)
            self._written_us = time.time_ns() // 1000


def latest_beats(index: Index) -> list[Beat]:
    with index.engine.connect() as connection:
        return [Beat(*row) for row in connection.execute(select(pulses))]
