"""The bus on Kafka.

Each line has a topic of one partition, so that its frames stay in order however the plant file's lines are edited.
"""

import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError, TopicAlreadyExistsError

from flawline.errors import FlawlineError
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Result
from flawline_services.bus import BATCH_FRAMES, Listener
from flawline_services.bus.kafka_access import client_options, not_connected
from flawline_services.bus.kafka_lines import LineConsumer, Progress, TakingTurns, poll
from flawline_services.bus.spool import Spool
from flawline_services.names import slug
from flawline_services.plant import Line
from flawline_services.plant.servers import Kafka
from flawline_services.retrying import keep_trying

log = logging.getLogger(__name__)

_MAX_RECORD_BYTES = 900_000  # a broker takes 1 MB by default
_EAGER = {"reconnect_backoff_max_ms": 1000}  # or a broker that is back goes unnoticed for up to 30 s


def connect_admin(settings: Kafka) -> Any:
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it logs each retry; we report what comes of them
    try:
        return KafkaAdminClient(**client_options(settings), **_EAGER, bootstrap_timeout_ms=5000)
    except KafkaError as error:
        raise not_connected(settings, error) from None


class KafkaBus:
    def __init__(self, settings: Kafka, lines: Sequence[Line]) -> None:
        self._settings, self._lines = settings, {line.name: line for line in lines}
        self._topics = {name: f"{settings.prefix}.frames.{slug(name)}" for name in self._lines}  # also the groups
        self._verdicts, self._dead_letters = f"{settings.prefix}.verdicts", f"{settings.prefix}.dead-letters"
        self._options = client_options(settings) | _EAGER | {"client_id": f"flawline-{uuid.uuid4().hex}"}
        self._admin = connect_admin(settings)
        # A frame must outlast any outage of the workers; by default a topic forgets after a week.
        month = {"retention.ms": str(30 * 86_400_000)}
        self._create(dict.fromkeys([*self._topics.values(), self._dead_letters], month) | {self._verdicts: {}})
        self._producer = KafkaProducer(**self._options, batch_size=512 * 1024, linger_ms=0, max_block_ms=2000)
        self._ends = KafkaConsumer(**self._options)
        self._asking = threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []
        self._spools: dict[str, Spool] = {}

    def __str__(self) -> str:
        return f"Kafka at {', '.join(self._settings.servers)}, verdicts on {self._verdicts}"

    def spool(self, line: str, folder: Path, max_bytes: float) -> None:
        self._spools[line] = Spool(folder / slug(line), max_bytes, partial(self._send_frames, line))

    def publish_frames(self, line: str, frames: Sequence[Frame], only_copy: bool) -> None:
        if only_copy and line in self._spools:
            self._spools[line].put(frames)
        else:
            self._send_frames(line, frames)

    @contextmanager
    def consume(self, line: str) -> Iterator[LineConsumer]:
        topic = self._topics[line]
        options = self._options | {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        options |= {"max_poll_records": BATCH_FRAMES, "max_partition_fetch_bytes": 8 << 20}
        with ExitStack() as cleanup:
            beside = cleanup.enter_context(KafkaConsumer(**options))
            live = KafkaConsumer(
                **options,
                group_id=topic,
                partition_assignment_strategy=[TakingTurns([*self._lines].index(line))],
                session_timeout_ms=6000,
                heartbeat_interval_ms=1000,
                max_poll_interval_ms=1_800_000,  # a poll may bring many 16K frames
            )
            cleanup.callback(live.close, autocommit=False, timeout_ms=5000)
            consumer = LineConsumer(self._lines[line], topic, live, beside, partial(self._read_frame, line))
            yield consumer
            consumer.send_commit()

    def backlog(self, line: str) -> int:
        topic, spooled = self._topics[line], len(self._spools.get(line, ()))
        partition = TopicPartition(topic, 0)
        with self._asking:
            committed = self._admin.list_group_offsets({topic: [partition]})[topic].get(partition)
            first = max(self._ends.beginning_offsets([partition])[partition], committed.offset if committed else 0)
            return int(self._ends.end_offsets([partition])[partition] - first) + Progress.of(committed).left + spooled

    def publish_results(self, results: Sequence[Result]) -> None:
        self._send(self._verdicts, [(result.line, _within_limit(result)) for result in results])

    def listen(self, listener: Listener) -> None:
        consumer = KafkaConsumer(**self._options, enable_auto_commit=False)
        partitions = [TopicPartition(self._verdicts, n) for n in consumer.partitions_for_topic(self._verdicts)]
        consumer.assign(partitions)
        for partition, end in consumer.end_offsets(partitions).items():
            consumer.seek(partition, end)

        def relay() -> None:
            while not self._closed.is_set():
                if records := poll(consumer, 200):
                    listener(list(_read_results(records)))

        def run() -> None:
            with consumer:
                keep_trying("Reading verdicts", relay, self._closed)

        self._threads.append(threading.Thread(target=run, name="flawline-verdicts", daemon=True))
        self._threads[-1].start()

    def close(self) -> None:
        self._closed.set()
        for spool in self._spools.values():
            spool.close()
        for thread in self._threads:
            thread.join(5)
        self._producer.close(timeout=5)
        self._ends.close()
        self._admin.close()

    def _create(self, configs: dict[str, dict[str, str]]) -> None:
        copies = self._settings.replication_factor or -1  # the broker's default
        sure = {"min.insync.replicas": "2"} if copies >= 3 else {}
        for topic in configs.keys() - set(self._admin.list_topics()):
            try:
                wanted = {topic: {"num_partitions": 1, "replication_factor": copies, "configs": configs[topic] | sure}}
                self._admin.create_topics(wanted, wait_for_metadata=True)
            except TopicAlreadyExistsError:
                continue  # another service was quicker
            except KafkaError as error:
                raise FlawlineError(f"Kafka refuses to create the topic {topic}: {type(error).__name__}.") from None

    def _send_frames(self, line: str, frames: Sequence[Frame], timeout_s: float | None = None) -> None:
        self._send(self._topics[line], [(frame.frame_id, frame.SerializeToString()) for frame in frames], timeout_s)

    def _send(self, topic: str, records: Sequence[tuple[str, bytes]], timeout_s: float | None = None) -> None:
        for sent in [self._producer.send(topic, value, key=key.encode()) for key, value in records]:
            sent.get(timeout_s)  # a refused record is otherwise lost without a word

    def _read_frame(self, line: str, record: Any) -> Frame | None:
        """Anything else goes to the dead letters, so that it neither blocks the line nor vanishes."""
        with suppress(DecodeError, ValueError):
            frame = Frame.FromString(record.value or b"")
            if frame.line == line and _can_be_recorded(frame):
                return frame
        place = f"{record.topic}@{record.offset}"
        log.warning("%s is not a frame of this line, and goes to %s.", place, self._dead_letters)
        self._send(self._dead_letters, [(place, (record.value or b"")[:_MAX_RECORD_BYTES])])
        return None


def _can_be_recorded(frame: Frame) -> bool:
    frame.captured_at.ToJsonString()  # raises ValueError outside the years 1 to 9999
    names = frame.frame_id, frame.part_id, frame.camera, frame.lot, *frame.file_stamps
    fits_the_index = all(len(name) <= 512 and "\0" not in name for name in names)
    is_ours = not frame.object_key or (frame.object_key.startswith("frames/") and ".." not in frame.object_key)
    return bool(frame.frame_id and frame.part_id) and fits_the_index and is_ours


def _read_results(records: Sequence[Any]) -> Iterator[Result]:
    for record in records:
        with suppress(DecodeError):  # the topic is open to other programs
            yield Result.FromString(record.value or b"")


def _within_limit(result: Result) -> bytes:
    """A frame with many thousands of defects would block its line. The index and the store keep them all."""
    if result.ByteSize() > _MAX_RECORD_BYTES:
        result = Result.FromString(result.SerializeToString())
        while result.ByteSize() > _MAX_RECORD_BYTES:
            for defects in (result.defects, *(view.defects for view in result.views)):
                del defects[len(defects) // 2 :]
    return result.SerializeToString()
