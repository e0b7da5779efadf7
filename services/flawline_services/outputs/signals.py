"""What a PLC is told, whatever the protocol, and which results it may be told of."""

import logging
import re
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Protocol
from urllib.parse import quote

from flawline.v1.results_pb2 import Result
from flawline_services.plant import Line

log = logging.getLogger(__name__)

UINT32 = 1 << 32

_FILE_ENDING = re.compile(r"\.[A-Za-z]\w{1,3}$")


@dataclass(frozen=True)
class Signal:
    """A verdict on its way to the PLC."""

    result: Result
    sequence: int  # 0 if the part id has no number
    count: int
    lapses_at: float  # on the monotonic clock

    @property
    def remaining_s(self) -> float:
        return self.lapses_at - time.monotonic()

    def fields(self) -> dict[str, Any]:
        """From PartId on, the names are those of OPC 40100's results."""
        result = self.result
        return {
            "Sequence": self.sequence,
            "Verdict": result.verdict,
            "ValidMs": max(int(1000 * self.remaining_s), 0),
            "Deadline": result.deadline_at.ToDatetime(UTC),
            "Count": self.count,
            "Reason": result.reason,
            "PartId": result.part_id,
            "ResultId": result.result_id,
            "ProductId": result.product,
            "JobId": result.lot,
            "InternalRecipeId": result.model,
            "CreationTime": result.decided_at.ToDatetime(UTC),
        }


class Output(Protocol):
    """Its methods return at once, since on one PC a line's worker calls them."""

    def send(self, signals: Sequence[Signal]) -> None: ...

    def beat(self, line: str, heartbeat: int | None, ready: bool) -> None:
        """`heartbeat` is None while the line's worker makes no progress."""


class Sieve:
    """Lets each verdict through once, and only before its deadline."""

    def __init__(self, lines: Collection[Line], after: int, pattern: re.Pattern[str] | None = None) -> None:
        """Results up to position `after` were recorded before this began, and may have been sent then."""
        self._deadlines_s = {line.name: (line.deadline_ms or 0) / 1000 for line in lines}
        self._positions = dict.fromkeys(self._deadlines_s, after)
        self._belts = {line.name for line in lines if line.parts and line.parts.find != "id"}  # with no trigger
        self._counts = Counter[str]()
        self._pattern = pattern
        self._unnumbered: set[str] = set()

    def signals(self, results: Sequence[Result]) -> list[Signal]:
        signals = []
        for result in results:
            if result.position <= self._positions.get(result.line, result.position):
                continue
            self._positions[result.line] = result.position
            self._counts[result.line] += 1
            if not result.late and (remaining_s := self._remaining_s(result)) > 0:
                count = self._counts[result.line] % UINT32
                sequence = count if result.line in self._belts else self._sequence(result)
                signals.append(Signal(result, sequence, count, time.monotonic() + remaining_s))
        return signals

    def _remaining_s(self, result: Result) -> float:
        """A camera whose clock is ahead cannot make a verdict last longer than the line's deadline."""
        longest_s, now = self._deadlines_s[result.line], time.time()
        age_s = max(now - result.decided_at.ToNanoseconds() / 1e9, 0)
        return min(result.deadline_at.ToNanoseconds() / 1e9 - now, longest_s - age_s)

    def _sequence(self, result: Result) -> int:
        """It comes with the image. Counting results here would shift every OK by one part after a missed trigger."""
        name = result.part_id.removeprefix(f"{result.camera}/")
        if self._pattern:
            found = self._pattern.findall(name)[:1]
        else:
            found = re.findall("[0-9]+", _FILE_ENDING.sub("", name.rpartition("/")[2]))
        if found and found[-1].isdecimal():
            return int(found[-1]) % UINT32
        if result.line not in self._unnumbered and result.HasField("score"):
            self._unnumbered.add(result.line)
            log.info('Line %s: the part id "%s" has no number, so its Sequence is 0.', result.line, result.part_id)
        return 0


def escaped(line: str) -> str:
    """A line's name as one level of a topic or node id. Different names stay different."""
    return re.sub(r"[%/+#$;]", lambda found: quote(found[0], safe=""), line)
