"""Signs of life from each camera and each line's worker, since a process can be up and yet do nothing."""

import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import ClassVar
from weakref import WeakSet

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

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
        self._index, self._writer = index, threading.Thread()
        self._written = Beat(line, camera)
        self.last = Beat(line, camera, _now_us())
        self.in_this_process.add(self)

    def is_due(self) -> bool:
        return _now_us() - self._written.at_us > EVERY_S * 1e6

    def beat(self, had_frames: bool = False, fault: str = "", product: str = "", model: str = "") -> None:
        """Call at every turn of a loop. The index hears of a change at once, and otherwise every two seconds."""
        now, written = _now_us(), self._written
        frame_us = now if had_frames else self.last.frame_us
        self.last = replace(self.last, at_us=now, frame_us=frame_us, fault=fault, product=product, model=model)
        if ((written.fault, written.model) != (fault, model) or self.is_due()) and not self._writer.is_alive():
            self._written = self.last
            self._writer = threading.Thread(target=self._write, args=[self.last], daemon=True)  # a camera cannot wait
            self._writer.start()

    def stand_by(self) -> None:
        """Alive, while another worker has the line and speaks for it."""
        self.last = replace(self.last, at_us=_now_us())

    def _write(self, beat: Beat) -> None:
        row = asdict(beat)
        upsert = self._index.insert(pulses).values(row)
        with suppress(SQLAlchemyError), self._index.engine.begin() as connection:
            connection.execute(upsert.on_conflict_do_update(index_elements=["line", "camera"], set_=row))


def latest_beats(index: Index) -> list[Beat]:
    with index.engine.connect() as connection:
        return [Beat(*row) for row in connection.execute(select(pulses))]


def _now_us() -> int:
    return time.time_ns() // 1000
