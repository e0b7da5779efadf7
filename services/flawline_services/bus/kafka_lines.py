"""Reading one line's topic: who does, and how a line with a deadline gets back to live frames after an outage."""

import json
import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import CommitFailedError, RebalanceInProgressError
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment

from flawline.v1.frames_pb2 import Frame
from flawline_services.bus import BATCH_FRAMES
from flawline_services.plant import Line

log = logging.getLogger(__name__)

_COMMIT_EVERY_S = 0.25
_WORTH_A_JUMP = 16  # frames
_MAX_STRETCHES = 40  # a broker keeps 4 kB with an offset


@dataclass
class Stretch:
    """Offsets that were jumped over, and have yet to be worked off."""

    start: int
    end: int
    lane: int


@dataclass
class Progress:
    """It is committed along with the offset, so a jump and the note of what it left behind are one step."""

    lane: int = 0
    stale: list[Stretch] = field(default_factory=list)

    @classmethod
    def of(cls, committed: Any) -> Self:
        noted = json.loads(committed.metadata) if committed and committed.metadata else {}
        return cls(noted.get("lane", 0), [Stretch(**stretch) for stretch in noted.get("stale", [])])

    @property
    def left(self) -> int:
        return sum(stretch.end - stretch.start for stretch in self.stale)

    def jump(self, start: int, end: int) -> None:
        if self.stale and (self.stale[-1].end == start or len(self.stale) >= _MAX_STRETCHES):
            self.stale[-1].end = end  # frames in between are known by their ids, and dropped
        else:
            self.stale.append(Stretch(start, end, self.lane))
        self.lane = end


class TakingTurns(RangePartitionAssignor):  # type: ignore[misc]
    """Each line is a group of its own, which every worker joins. The Nth line goes to the Nth worker."""

    def __init__(self, turn: int) -> None:
        self._turn = turn

    def assign(self, cluster: Any, members: Sequence[Any]) -> dict[str, Any]:
        ordered = sorted(members, key=lambda member: member.member_id)  # which starts with the worker's client id
        chosen = ordered[self._turn % len(ordered)]
        whole = [(topic, [0]) for topic in chosen.metadata.topics]
        return {
            member.member_id: ConsumerProtocolAssignment(self.version, whole if member is chosen else [], b"")
            for member in members
        }


class LineConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, line: Line, topic: str, live: Any, beside: Any, read: Callable[[Any], Frame | None]) -> None:
        """`live` is a consumer in the line's group, and `beside` one in no group."""
        self._line, self._live, self._beside, self._read = line, live, beside, read
        self._partition = TopicPartition(topic, 0)
        self._progress: Progress | None = None  # None until it is read again after a rebalance
        self._noted = Progress()  # to be committed
        self._offset, self._beside_at = 0, -1
        self._stale_frames, self._stale_since, self._spare_until_ns = 1, 0.0, 0.0
        self._joining, self.assigned = True, False
        self._unsent: OffsetAndMetadata | None = None
        self._sent_at = 0.0
        live.subscribe([topic], listener=self)
        beside.assign([self._partition])

    def on_partitions_assigned(self, assigned: Collection[object]) -> None:
        self._progress, self._joining, self.assigned = None, False, bool(assigned)

    def on_partitions_revoked(self, revoked: object) -> None:
        self._progress, self._joining, self.assigned = None, True, False

    def poll(self) -> list[Frame]:
        """Stale frames come when no live one waits, and after each live batch that left time to spare."""
        has_time, self._spare_until_ns, self._stale_since = time.time_ns() < self._spare_until_ns, 0, 0.0
        if has_time and self._progress and self._progress.stale:
            return self._poll_stale(self._progress)
        if self._joining:  # kafka-python can forget a join that outlasts one poll, and then reads nothing ever again
            self._live._coordinator.request_rejoin()
        has_other_work = self.assigned and (not self._progress or self._progress.stale)
        records = poll(self._live, 1000 if self._joining else 5 if has_other_work else 100)
        if not self.assigned:
            return []
        if not (progress := self._progress):
            self._take_over()
            return []
        self._noted = progress
        if not records:
            self.send_commit()
            return self._poll_stale(progress) if progress.stale else []
        self._offset = records[-1].offset + 1
        read = {record.offset: frame for record in records if (frame := self._read(record))}
        if self._jump(progress, read) or not read:
            self.commit()
            return []
        frames = list(read.values())
        self._spare_until_ns = frames[0].captured_at.ToNanoseconds() + (self._line.deadline_ms or 0) * 1e6 / 2
        return _in_lane(frames, progress.lane)

    def commit(self) -> None:
        """Small batches share a commit. After a crash their frames come again, and are known by their ids."""
        self._unsent = OffsetAndMetadata(self._offset, json.dumps(asdict(self._noted)))
        if self._noted.stale or time.monotonic() > self._sent_at + _COMMIT_EVERY_S:
            self.send_commit()
        if self._stale_since:  # stale frames may take a fifth of the deadline from the next live one
            share = (time.monotonic() - self._stale_since) * 1000 / (self._line.deadline_ms or float("inf"))
            wanted = self._stale_frames * (2 if share < 0.1 else 0.5 if share > 0.2 else 1)
            self._stale_frames = int(min(max(wanted, 1), BATCH_FRAMES))

    def send_commit(self) -> None:
        unsent, self._unsent = self._unsent, None
        if not unsent:
            return
        try:
            self._live.commit({self._partition: unsent})
        except (CommitFailedError, RebalanceInProgressError):
            self._progress = None  # whoever has the line next starts from the commit before
        self._sent_at = time.monotonic()

    def _take_over(self) -> None:
        self._unsent = None
        committed = self._live.committed(self._partition, metadata=True)
        self._progress, self._offset = Progress.of(committed), committed.offset if committed else 0
        self._live.seek(self._partition, self._offset)

    def _jump(self, progress: Progress, read: dict[int, Frame]) -> bool:
        """To the first frame that is still in time or, if none was polled, to the end of the topic."""
        if not self._line.deadline_ms or not read:
            return False
        oldest_ns = time.time_ns() - self._line.deadline_ms * 1e6
        in_time = (offset for offset, frame in read.items() if frame.captured_at.ToNanoseconds() > oldest_ns)
        start, end = min(read), next(in_time, None)
        if end is None:
            end = self._beside.end_offsets([self._partition])[self._partition]
        if end - start < _WORTH_A_JUMP:
            return False
        log.warning("%s is %d frames behind its deadline. It serves live parts first.", self._line.name, end - start)
        progress.jump(start, end)
        self._offset = end
        self._live.seek(self._partition, end)
        return True

    def _poll_stale(self, progress: Progress) -> list[Frame]:
        stretch = progress.stale[0]
        if self._beside_at != stretch.start:
            self._beside.seek(self._partition, stretch.start)
            self._beside_at = stretch.start
        records = poll(self._beside, 20, self._stale_frames)
        if not records and self._beside.position(self._partition) < stretch.end:
            return []
        stretch.start = self._beside_at = records[-1].offset + 1 if records else self._beside.position(self._partition)
        if stretch.start >= stretch.end:
            del progress.stale[0]
        self._stale_since = time.monotonic()
        frames = [frame for record in records if record.offset < stretch.end and (frame := self._read(record))]
        if not frames:
            self.commit()
        return _in_lane(frames, stretch.lane)


def poll(consumer: Any, timeout_ms: int, most: int | None = None) -> list[Any]:
    return [record for records in consumer.poll(timeout_ms, most).values() for record in records]


def _in_lane(frames: list[Frame], lane: int) -> list[Frame]:
    for frame in frames:
        frame.lane = lane
    return frames
