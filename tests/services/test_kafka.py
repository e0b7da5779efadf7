"""What only Kafka needs: sharing lines between workers, catching up after an outage, dead letters and the spool."""

import threading
import time
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaConsumer, KafkaProducer

from flawline.v1.frames_pb2 import Frame
from flawline_services.backends import open_backends
from flawline_services.bus import open_bus
from flawline_services.bus.spool import Spool
from flawline_services.plant import load_plant
from flawline_services.running import running_plant
from tests.helpers import recorded, run_until_idle, wait_for


@pytest.fixture
def path(write_plant, cluster):
    return write_plant(cluster.partition("ray:")[0])


def frames(names, image=b"x", age_s=0.0, line="a"):
    captured_at = {"seconds": int(time.time() - age_s)}
    return [Frame(frame_id=f"{n}", line=line, part_id=f"{n}", image=image, captured_at=captured_at) for n in names]


def with_deadline(path):
    path.write_text(path.read_text().replace("name: a,", "name: a, deadline_ms: 120000,"))
    return load_plant(path)


def test_a_record_that_is_no_frame_goes_to_the_dead_letters_and_blocks_nothing(path, tmp_path, good):
    plant = load_plant(path)
    open_bus(plant).close()  # creates the topics
    junk = [b"\xff not a frame", b"", *(frame.SerializeToString() for frame in frames(["a\0"]) + frames([1], line="b"))]
    with closing(KafkaProducer(bootstrap_servers=plant.kafka.servers)) as producer:
        for value in junk:
            producer.send(f"{plant.kafka.prefix}.frames.a", value).get()
    (tmp_path / "a/x.jpg").write_bytes(good)
    assert [result["verdict"] for result in run_until_idle(plant)] == ["OK"]
    options = {"bootstrap_servers": plant.kafka.servers, "auto_offset_reset": "earliest", "consumer_timeout_ms": 30000}
    with KafkaConsumer(f"{plant.kafka.prefix}.dead-letters", **options) as topic:
        assert [next(topic).value for _ in junk] == junk


def test_a_consumer_gets_its_line_however_seldom_it_is_polled(path):
    with closing(open_bus(load_plant(path))) as bus:
        bus.publish_frames("a", frames([1]), only_copy=True)
        for _ in range(12):
            with bus.consume("a") as consumer:
                assert wait_for(lambda: time.sleep(0.05) or consumer.poll(), 30)


def test_two_workers_share_the_lines_and_one_takes_over(path):
    plant, mine = load_plant(path), {}

    def work(name, line, bus, stop):
        with bus.consume(line) as consumer:
            while not stop.is_set():
                consumer.poll()
                mine[name, line] = consumer.assigned

    def lines_of(name):
        return [line for line in "ab" if mine.get((name, line))]

    with ExitStack() as stack:
        stops = {"first": threading.Event(), "second": threading.Event()}
        for name, stop in stops.items():
            bus = stack.enter_context(closing(open_bus(plant)))
            for line in "ab":
                (thread := threading.Thread(target=work, args=[name, line, bus, stop])).start()
                stack.callback(thread.join)
            stack.callback(stop.set)
        wait_for(lambda: sorted([lines_of("first"), lines_of("second")]) == [["a"], ["b"]])
        stops["first"].set()
        wait_for(lambda: lines_of("second") == ["a", "b"])


def test_a_jump_to_live_frames_outlasts_its_consumer(path):
    with closing(open_bus(with_deadline(path))) as bus:
        bus.publish_frames("a", frames(range(300), age_s=500), only_copy=True)
        with bus.consume("a") as consumer:
            assert [frame.frame_id for frame in wait_for(consumer.poll)] == ["0"]  # from the stale stretch
        bus.publish_frames("a", frames(["live"]), only_copy=True)
        assert bus.backlog("a") == 301
        got = []
        with bus.consume("a") as consumer:
            while len(got) < 301:
                got += wait_for(consumer.poll)
                consumer.commit()
        assert bus.backlog("a") == 0
    assert [frame.frame_id for frame in got if frame.lane == 0] == list(map(str, range(300)))
    assert [frame.frame_id for frame in got[:100] if frame.lane == 300] == ["live"]


def test_after_an_outage_live_parts_come_first_and_other_lines_drain_in_order(path, good, bad):
    plant = with_deadline(path)
    with open_backends(plant) as backends:
        backends.submit("a", frames(range(40), bad, age_s=500) + frames(["live"], good), only_copy=True)
        backends.submit("b", frames(range(100, 140), good, 500, "b") + frames(["last"], good, line="b"), only_copy=True)
    with running_plant(plant, threading.Event(), ["inspection"]) as running:
        running.wait_until_idle()
    live, *stale = recorded(plant, line="a")
    assert (live["part_id"], live["verdict"], len(stale)) == ("live", "OK", 40)
    assert all(result["verdict"] == "NOT_INSPECTED" and result["late"] and result["defects"] for result in stale)
    assert [(r["part_id"], r["verdict"]) for r in recorded(plant, line="b")] == [
        (str(name), "OK") for name in [*range(100, 140), "last"]
    ]


def test_the_spool_keeps_order_and_its_bound_through_a_restart(tmp_path):
    """tests/commands/test_faults.py has it against a broker that is killed."""
    sent = []

    def away(*_):
        raise ConnectionError

    spool = Spool(tmp_path, 50_000, away)
    for number in range(8):
        spool.put(frames([number], bytes(10_000)))
    spool.close()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 50_000

    spool = Spool(tmp_path, 50_000, lambda batch, _: sent.extend(batch))
    spool.put(frames([8]))
    wait_for(lambda: len(sent) == 9 and not list(tmp_path.iterdir()))
    spool.close()
    assert [frame.frame_id for frame in sent] == list(map(str, range(9)))
    assert (
        [bool(frame.image) for frame in sent[:8]] == [not frame.fault for frame in sent[:8]] == [True] * 4 + [False] * 4
    )
