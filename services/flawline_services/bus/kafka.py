"""The bus on Kafka.

Each line has a topic of one partition, so that its frames stay in order however the plant file's lines are edited.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from google.protobuf.message import DecodeError
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError, TopicAlreadyExistsError

from flawline.errors import FlawlineError
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Result
from flawline_services.bus import BATCH_FRAMES, Listener
from flawline_services.names import identity, slug
from flawline_services.plant.servers import Kafka
from flawline_services.retrying import keep_trying

_MAX_RESULT_BYTES = 900_000  # a broker takes 1 MB by default


def connect_admin(settings: Kafka) -> Any:
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it logs each retry; we report what comes of them
    try:
        return KafkaAdminClient(bootstrap_servers=settings.servers, bootstrap_timeout_ms=5000)
    except KafkaError:
        raise FlawlineError(f"No Kafka broker answers at {', '.join(settings.servers)}. Check kafka.servers.") from None


class KafkaBus:
    def __init__(self, settings: Kafka, lines: Sequence[str]) -> None:
        self._servers = settings.servers
        self._topics = {line: f"{settings.prefix}.frames.{slug(line)}" for line in lines}  # also the groups' names
        self._verdicts = f"{settings.prefix}.verdicts"
        self._admin = connect_admin(settings)
        # A frame must outlast any outage of the workers; by default a topic forgets after a week.
        self._create({topic: {"retention.ms": str(30 * 86_400_000)} for topic in self._topics.values()})
        self._create({self._verdicts: {}})
        self._producer = KafkaProducer(bootstrap_servers=self._servers, batch_size=512 * 1024, linger_ms=1)
        self._ends = KafkaConsumer(bootstrap_servers=self._servers)
        self._asking = threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def __str__(self) -> str:
        return f"Kafka at {', '.join(self._servers)}, verdicts on {self._verdicts}"

    def publish_frames(self, line: str, frames: Sequence[Frame], only_copy: bool) -> None:
        self._send(self._topics[line], [(frame.frame_id, frame.SerializeToString()) for frame in frames])

    @contextmanager
    def consume(self, line: str) -> Iterator["_LineConsumer"]:
        consumer = KafkaConsumer(
            self._topics[line],
            bootstrap_servers=self._servers,
            group_id=self._topics[line],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            max_poll_records=BATCH_FRAMES,
            max_partition_fetch_bytes=8 << 20,
            session_timeout_ms=10_000,
            max_poll_interval_ms=1_800_000,  # a poll may bring many 16K frames
        )
        try:
            yield _LineConsumer(consumer, line)
        finally:
            consumer.close(autocommit=False, timeout_ms=5000)

    def backlog(self, line: str) -> int:
        topic = self._topics[line]
        partition = TopicPartition(topic, 0)
        with self._asking:
            committed = self._admin.list_group_offsets({topic: [partition]})[topic].get(partition)
            first = max(self._ends.beginning_offsets([partition])[partition], committed.offset if committed else 0)
            return int(self._ends.end_offsets([partition])[partition] - first)

    def publish_results(self, results: Sequence[Result]) -> None:
        self._send(self._verdicts, [(result.line, _within_limit(result)) for result in results])

    def listen(self, listener: Listener) -> None:
        consumer = KafkaConsumer(bootstrap_servers=self._servers, enable_auto_commit=False)
        partitions = [TopicPartition(self._verdicts, n) for n in consumer.partitions_for_topic(self._verdicts)]
        consumer.assign(partitions)
        for partition, end in consumer.end_offsets(partitions).items():
            consumer.seek(partition, end)

        def relay() -> None:
            while not self._closed.is_set():
                if records := _poll(consumer):
                    listener([Result.FromString(record.value) for record in records])

        def run() -> None:
            with consumer:
                keep_trying("Reading verdicts", relay, self._closed)

        self._threads.append(threading.Thread(target=run, name="flawline-verdicts", daemon=True))
        self._threads[-1].start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(5)
        self._producer.close(timeout=5)
        self._ends.close()
        self._admin.close()

    def _create(self, configs: dict[str, dict[str, str]]) -> None:
        for topic in configs.keys() - set(self._admin.list_topics()):
            try:
                wanted = {topic: {"num_partitions": 1, "configs": configs[topic]}}
                self._admin.create_topics(wanted, wait_for_metadata=True)
            except TopicAlreadyExistsError:
                continue  # another service was quicker
            except KafkaError as error:
                raise FlawlineError(f"Kafka refuses to create the topic {topic}: {type(error).__name__}.") from None

    def _send(self, topic: str, records: Sequence[tuple[str, bytes]]) -> None:
        for sent in [self._producer.send(topic, value, key=key.encode()) for key, value in records]:
            sent.get()  # a refused record is otherwise lost without a word


class _LineConsumer:
    def __init__(self, consumer: Any, line: str) -> None:
        self._consumer, self._line = consumer, line

    def poll(self) -> list[Frame]:
        return [self._frame(record) for record in _poll(self._consumer)]

    def commit(self) -> None:
        self._consumer.commit()

    def _frame(self, record: Any) -> Frame:
        """Anything else on the topic is recorded too, so that it neither blocks the line nor vanishes."""
        try:
            frame = Frame.FromString(record.value or b"")
            if frame.frame_id and frame.part_id and frame.line == self._line:
                return frame
        except DecodeError:
            pass
        place = f"{record.topic}@{record.offset}"
        frame = Frame(frame_id=identity(place, record.timestamp), line=self._line, source=place, part_id=place)
        frame.image, frame.fault = record.value or b"", "the record on the frames topic is not a frame of this line"
        frame.captured_at.FromMilliseconds(record.timestamp)
        return frame


def _poll(consumer: Any) -> list[Any]:
    return [record for records in consumer.poll(timeout_ms=200).values() for record in records]


def _within_limit(result: Result) -> bytes:
    """A frame with many thousands of defects would block its line. The index and the store keep them all."""
    if result.ByteSize() > _MAX_RESULT_BYTES:
        result = Result.FromString(result.SerializeToString())
        while result.ByteSize() > _MAX_RESULT_BYTES:
            for defects in (result.defects, *(view.defects for view in result.views)):
                del defects[len(defects) // 2 :]
    return result.SerializeToString()
