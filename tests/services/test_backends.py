"""One contract for the store, the index, the bus and the commit order, on one PC and on real servers."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from flawline import FlawlineError
from flawline.images import decode, encode_png
from flawline.modelfile import ModelFile
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result
from flawline_services.backends import open_backends
from flawline_services.bus import open_bus
from flawline_services.evidence import read_evidence
from flawline_services.index.queries import Batch
from flawline_services.index.tables import metadata
from flawline_services.registry import Registry
from tests.helpers import judgement, recorded, wait_for, worker_of


@pytest.fixture
def backends(plant):
    with open_backends(plant) as opened:
        yield opened


def frames(*images):
    return [Frame(frame_id=f"id{i}", line="a", part_id=f"p{i}", image=image) for i, image in enumerate(images)]


def test_the_store_writes_once_and_reads_ranges(backends):
    store = backends.store
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda n: store.put("x/y/one", b"%d-value" % n), range(8)))
    assert won.count(True) == 1
    assert store.get("x/y/one") == b"%d-value" % won.index(True)
    assert (store.get("x/y/one", 2, 3), store.get("x/y/one", 2, 0)) == (b"val", b"")
    assert (store.keys("x"), store.keys("z")) == (["x/y/one"], [])
    with pytest.raises(KeyError):
        store.get("x/two")


def test_the_migrations_lead_to_the_tables(backends):
    with backends.index.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_racing_writers_get_one_winner_each_and_positions_without_gaps(backends):
    def record(start):
        new = [Result(result_id=str(n), line="a", part_id=f"p{n % 5}") for n in range(start, start + 10)]
        return backends.index.record("a", Batch(new))

    with ThreadPoolExecutor(4) as pool:
        winners = [result for won in pool.map(record, [0, 5, 0, 10, 5, 10]) for result in won]
    assert sorted(int(result.result_id) for result in winners) == list(range(20))
    assert sorted(result.position for result in winners) == list(range(1, 21))
    assert [result.attempt for result in backends.index.every(ResultFilter(part_id="p3"))] == [1, 2, 3, 4]


def test_filters_combine(backends):
    for n, (line, verdict) in enumerate([("a", VERDICT_OK), ("a", VERDICT_NG), ("b'; --", VERDICT_NG)]):
        result = Result(result_id=str(n), line=line, part_id="p", verdict=verdict, decided_at={"seconds": 100 + n})
        backends.index.record(line, Batch([result]))

    def ids(**wanted):
        return [result.result_id for result in backends.index.every(ResultFilter(**wanted))]

    assert (ids(line="a", verdict=VERDICT_NG), ids(line="b'; --"), ids(part_id="%")) == (["1"], ["2"], [])
    assert ids(since={"seconds": 101}, until={"seconds": 102}) == ["1"]


def test_frames_come_again_until_committed_even_after_a_restart(plant):
    sent = frames(b"1", b"2", b"3")
    with closing(open_bus(plant)) as bus:
        bus.publish_frames("a", sent, only_copy=True)
        with bus.consume("a") as consumer:
            assert wait_for(consumer.poll) == sent
    with closing(open_bus(plant)) as bus:
        assert (bus.backlog("a"), bus.backlog("b")) == (3, 0)
        with bus.consume("a") as consumer:
            assert wait_for(consumer.poll) == sent
            consumer.commit()
    with closing(open_bus(plant)) as bus:
        assert bus.backlog("a") == 0


@pytest.mark.parametrize("step", ["images", "index", "results", "verdicts"])
def test_a_failure_at_any_step_of_the_commit_loses_and_doubles_nothing(plant, backends, model, good, bad, step):
    heard = []
    backends.bus.listen(heard.extend)
    batch = frames(good, bad, b"")
    owner, method, when = {
        "images": (backends.store, "put", lambda key, _: key.startswith("evidence/")),
        "index": (backends.index, "record", lambda *_: True),
        "results": (backends.store, "put", lambda key, _: key.startswith("results/")),
        "verdicts": (backends.bus, "publish_results", lambda _: True),
    }[step]
    working = getattr(owner, method)

    def failing(*arguments):
        if when(*arguments):
            raise ConnectionError
        return working(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(owner, method, failing)
        worker_of(plant, backends).commit(batch)
    successor = worker_of(plant, backends)
    successor.commit(batch[:1])  # a replay need not form the same batches
    successor.commit([*batch, batch[1]])

    results = recorded(plant)
    assert [result["verdict"] for result in results] == ["OK", "NG", "NOT_INSPECTED"]
    in_store = [
        json.loads(row) for key in backends.store.keys("results") for row in backends.store.get(key).splitlines()
    ]
    assert in_store == json.loads(json.dumps(results))
    wait_for(lambda: {result.result_id for result in heard} == {"id0", "id1", "id2"})
    assert [read_evidence(result.image, backends.store) for result in backends.index.at(range(1, 4))] == [
        good,
        bad,
        b"",
    ]


def test_evidence_opens_as_a_zip_with_pictures_of_the_parts_that_are_not_ok(plant, backends, model, good, bad):
    worker_of(plant, backends).commit(frames(good, bad, b"?"))
    (key,) = backends.store.keys("evidence")
    archive = zipfile.ZipFile(io.BytesIO(backends.store.get(key)))
    assert archive.namelist() == ["id0.jpg", "id1.jpg", "id1.annotated.jpg", "id2.bin"]
    assert decode(archive.read("id1.annotated.jpg")).shape == (288, 288, 3)


def test_a_frame_too_large_for_kafka_goes_by_key(plant, backends, model, bad):
    large = encode_png(np.tile(decode(bad), (6, 6)))
    assert len(large) > 1 << 20
    backends.submit("a", frames(large), only_copy=True)
    with backends.bus.consume("a") as consumer:
        (frame,) = wait_for(consumer.poll)
    worker_of(plant, backends).commit([frame])
    assert frame.ByteSize() < 1000
    assert judgement(recorded(plant)[0]) == judgement(model.inspect(large))
    assert read_evidence(backends.index.find(["id0"])[0].image, backends.store) == large


def test_a_model_changes_only_by_promotion(backends, model, model_path, other_model_path):
    registry, other = Registry(backends.store, "Flansch/Ü"), ModelFile.read(other_model_path)
    assert registry.live(model_path).hash == model.hash
    with pytest.raises(FlawlineError, match="flawline models promote"):
        registry.live(other_model_path)
    registry.promote(other, "tester")
    assert registry.live(model_path).hash == registry.live(other_model_path).hash == other.hash
    assert registry.rollback("tester").model == registry.live(model_path).hash == model.hash
    with pytest.raises(FlawlineError, match="no earlier model"):
        registry.rollback("tester")
