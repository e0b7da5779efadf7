"""How each line is doing now. It is worked out once a second at most, however many screens show it."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, replace

from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_REVIEW, Result
from flawline_services.alarms import standing_alarms
from flawline_services.backends import Backends
from flawline_services.console.pictures import Pictures
from flawline_services.index import counting, searching
from flawline_services.index.deriving import MINUTE_US
from flawline_services.index.selection import Selection
from flawline_services.plant import Camera, Line, Plant
from flawline_services.plant.shifts import Shift
from flawline_services.pulses import Beat, latest_beats

SHOWN = 6  # parts that are not OK

_NOT_OK = VERDICT_NG, VERDICT_REVIEW, VERDICT_NOT_INSPECTED
_FRESH_FOR_S = 1.0
_RECENT = 100  # parts that latency and rate are taken from
_SILENT_US = 20_000_000
_RATE_OVER_US = 5 * MINUTE_US


@dataclass(frozen=True)
class State:
    word: str
    detail: str = ""
    is_well: bool = True


@dataclass(frozen=True)
class LineNow:
    name: str
    product: str
    model: str
    state: State
    cameras: dict[str, State]
    verdicts: Counter[int]  # in this shift
    recent: list[Result]  # newest first
    not_ok: list[Result]
    pictured: list[Result]  # the latest part and then `not_ok`, or earlier ones where frames are slow to decode
    per_minute: float

    def latency_us(self, share: float) -> int:
        """From capture to verdict, of this share of the recent parts."""
        taken = sorted(each.decided_at.ToMicroseconds() - each.captured_at.ToMicroseconds() for each in self.recent)
        return taken[int(share * len(taken))]


@dataclass(frozen=True)
class Now:
    at_us: int
    position: int
    shift: Shift
    lines: dict[str, LineNow]
    alarms: list[Note]


class Board:
    def __init__(self, plant: Plant, backends: Backends, pictures: Pictures) -> None:
        self._plant, self._backends, self._index, self._pictures = plant, backends, backends.index, pictures
        self._looking, self._looked_at = threading.Lock(), 0.0
        self._last: Now | None = None

    def now(self) -> Now:
        with self._looking:
            if not self._last or time.monotonic() - self._looked_at > _FRESH_FOR_S:
                at_us, position = time.time_ns() // 1000, self._index.last_position()
                now = Now(at_us, position, self._plant.shifts.at(at_us), {}, standing_alarms(self._backends))
                beats = {(beat.line, beat.camera): beat for beat in latest_beats(self._index)}
                now.lines.update({line.name: self._look_at(line, beats, now) for line in self._plant.lines})
                self._last, self._looked_at = now, time.monotonic()
            return self._last

    def _look_at(self, line: Line, beats: dict[tuple[str, str], Beat], now: Now) -> LineNow:
        own, worker = Selection(line=line.name), beats.get((line.name, ""))
        before = self._last.lines[line.name] if self._last else None
        recent, not_ok = self._news(own, now)
        if before:
            recent, not_ok = (recent + before.recent)[:_RECENT], (not_ok + before.not_ok)[:SHOWN]
        lags = before and before.pictured and not self._pictures.is_rested()
        this_shift = replace(own, windows=[(now.shift.since_us, now.shift.until_us)])
        return LineNow(
            line.name,
            (worker and worker.product) or line.product,
            worker.model if worker else "",
            _state(worker, now.at_us, "Running"),
            {each.name: _camera_state(each, beats.get((line.name, each.name)), now.at_us) for each in line.cameras},
            counting.count_by_window(self._index, this_shift)[0],
            recent,
            not_ok,
            before.pictured if before and lags else recent[:1] + not_ok,
            self._rate(own, recent, now.at_us),
        )

    def _news(self, own: Selection, now: Now) -> tuple[list[Result], list[Result]]:
        """The latest parts since the last look, and the latest of them that did not pass."""
        after = self._last.position if self._last else 0
        recent = searching.newest(self._index, own, _RECENT, now.position + 1, after)
        not_ok = [result for result in recent if result.verdict in _NOT_OK]
        for verdict in _NOT_OK if len(recent) == _RECENT and len(not_ok) < SHOWN else ():
            not_ok += searching.newest(self._index, replace(own, verdict=verdict), SHOWN, recent[-1].position, after)
            not_ok.sort(key=lambda result: -result.position)
            after = not_ok[SHOWN - 1].position if len(not_ok) >= SHOWN else after
        return recent, not_ok[:SHOWN]

    def _rate(self, own: Selection, recent: list[Result], now_us: int) -> float:
        ages = [age for each in recent if (age := now_us - each.decided_at.ToMicroseconds()) < _RATE_OVER_US]
        if len(ages) < _RECENT or ages[-1] > MINUTE_US / 2:
            return len(ages[1:]) * MINUTE_US / max([*ages, MINUTE_US / 12])
        since_us = (now_us // MINUTE_US - 1) * MINUTE_US  # so fast a line comes in batches, and needs a longer look
        minutes = replace(own, windows=[(since_us, since_us + 2 * MINUTE_US)])
        first = searching.oldest(self._index, minutes) or recent[-1]
        elapsed_us = max(now_us - first.decided_at.ToMicroseconds(), MINUTE_US / 12)
        return counting.count_parts(self._index, minutes) * MINUTE_US / elapsed_us


def _camera_state(camera: Camera, beat: Beat | None, now_us: int) -> State:
    return State("Over gRPC") if camera.source is None else _state(beat, now_us, "Live")


def _state(beat: Beat | None, now_us: int, busy: str) -> State:
    if not beat or now_us - beat.at_us > _SILENT_US:
        return State("Stopped", is_well=False)
    if beat.fault:
        return State("Fault", beat.fault, is_well=False)
    return State(busy if now_us - beat.frame_us < _SILENT_US else "Idle")
