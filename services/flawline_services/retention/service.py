"""Sweeps, measures and warns, in small steps that leave the lines most of the time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from flawline_services.alarms import Alarms, standing_alarms
from flawline_services.backends import Backends
from flawline_services.plant import Plant
from flawline_services.retention import usage
from flawline_services.retention.forecasting import forecast
from flawline_services.retention.progress import reached
from flawline_services.retention.sweeping import sweep
from flawline_services.retrying import running_loop
from flawline_services.store import StoreFullError
from flawline_services.store.capped import full_mark

SWEEP_EVERY_S = 600.0
LOOK_EVERY_S = (2.0, 60.0)  # a hundred times as long as the last look took, within these bounds

_SWEEP_WHEN_FULL_S = 30
_SURVEY_EVERY_S = 7 * 86_400
_SURVEY_WHEN_FULL_S = 300  # someone may be making room by hand
_LONGEST_ABSENCE_S = 86_400  # after more, one listing is cheaper than one for each hour
_IDLE_LOOKS = 25
_ADVICE = "Make room, or set fewer days under `retention` in the plant file."


@contextmanager
def running_retention(plant: Plant, backends: Backends) -> Iterator[None]:
    with running_loop("Retention", Keeper(plant, backends).work):
        yield


class Keeper:
    def __init__(self, plant: Plant, backends: Backends) -> None:
        self._plant, self._backends, self._alarms = plant, backends, Alarms(backends)
        self._changed: set[str] = set()  # folders
        self._is_full = False
        self._position = -1  # the index's last, at the last look
        self._looked_at = self._look_at = self._sweep_at = 0.0

    def work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            began = time.monotonic()
            for _ in self.round():
                if stop.wait(time.monotonic() - began):
                    return
                began = time.monotonic()
            stop.wait(LOOK_EVERY_S[0])

    def round(self) -> Iterator[None]:
        """Whatever is due. Yields after each step."""
        now, index = datetime.now(UTC), self._backends.index
        surveyed_s, measured_s = (now.timestamp() - reached(index, job) for job in ("survey", "measuring"))
        if surveyed_s > (_SURVEY_WHEN_FULL_S if self._is_full else _SURVEY_EVERY_S) or measured_s > _LONGEST_ABSENCE_S:
            yield from usage.survey(self._backends, now)
        self._look_if_due()
        if time.monotonic() >= self._sweep_at:
            for keys in sweep(self._plant, self._backends, now, self._idle_belts()):
                self._changed.update(map(usage.folder_of, keys))
                self._look_if_due()
                yield
            is_urgent = any(note.alarm.name == "store-full" for note in standing_alarms(self._backends))
            self._sweep_at = time.monotonic() + (_SWEEP_WHEN_FULL_S if is_urgent else SWEEP_EVERY_S)

    def _idle_belts(self) -> list[str]:
        """A line that keeps up has an empty bus between some of its frames."""

        def is_idle(line: str) -> bool:
            for _ in range(_IDLE_LOOKS):
                if not self._backends.bus.backlog(line):
                    return True
                time.sleep(0.02)
            return False

        belts = [line.name for line in self._plant.lines if line.parts and line.parts.layout]
        return list(filter(is_idle, belts)) if self._plant.retention.ok_days else []

    def _look_if_due(self) -> None:
        began, (least, most) = time.monotonic(), LOOK_EVERY_S
        if began < self._look_at:
            return
        position = self._backends.index.last_position()
        if position == self._position and not (self._changed or self._is_full) and began < self._looked_at + most:
            return
        usage.measure(self._plant, self._backends, datetime.now(UTC), self._changed)
        self._changed.clear()
        self._warn()
        self._position, self._looked_at = position, time.monotonic()
        self._look_at = began + min(max(100 * (self._looked_at - began), least), most)

    def _warn(self) -> None:
        ahead, store = forecast(self._plant, self._backends), self._backends.store
        if capacity := self._plant.retention.capacity_bytes:
            if ahead.used_bytes < capacity:
                store.delete(full_mark(capacity))
            else:
                with suppress(StoreFullError):  # then it stops the lines by itself
                    store.put(full_mark(capacity), b"")
        self._is_full = ahead.room_bytes == 0
        is_soon = ahead.days_left is not None and ahead.days_left < self._plant.retention.warn_days
        is_filling = (is_soon or ahead.is_low) and not self._is_full
        self._alarms.set("store-filling", f"{ahead.summary} {_ADVICE}" if is_filling else "")
        self._alarms.set("store-full", f"{ahead.summary} No part can pass. {_ADVICE}" if self._is_full else "")
