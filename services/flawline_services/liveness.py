"""How long each camera and worker has been silent, by this process's clock, since theirs may differ from it."""

import time
from dataclasses import dataclass

from flawline_services.index import Index
from flawline_services.pulses import Beat, latest_beats


@dataclass(frozen=True)
class Sign:
    silent_s: float
    heard: bool  # False until it has beaten while being watched: the last beat may be from an earlier run
    fault: str


class Liveness:
    def __init__(self, index: Index) -> None:
        self._index, self._began = index, time.monotonic()
        self._beats = self._read()
        self._heard_at: dict[tuple[str, str], float] = {}

    def look(self) -> None:
        beats, now = self._read(), time.monotonic()
        self._heard_at |= {key: now for key, beat in beats.items() if beat != self._beats.get(key)}
        self._beats = beats

    def of(self, line: str, camera: str = "") -> Sign:
        """Without a camera, of the line's worker."""
        key = line, camera
        heard = key in self._heard_at
        silent_s = time.monotonic() - self._heard_at.get(key, self._began)
        return Sign(silent_s, heard, self._beats[key].fault if heard else "")

    def _read(self) -> dict[tuple[str, str], Beat]:
        return {(beat.line, beat.camera): beat for beat in latest_beats(self._index)}
