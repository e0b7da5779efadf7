from datetime import UTC, datetime, timedelta
from itertools import islice

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from flawline.v1 import inspection_pb2 as api
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED
from flawline_services import messages
from tests.gateways import Client, Code, detector_held, refusal, serving
from tests.helpers import judgement, wait_for

one_pc = pytest.mark.parametrize("plant", ["one PC"], indirect=True)


@pytest.fixture
def channel(plant):
    with serving(plant) as gateway, grpc.insecure_channel(gateway.address) as channel:
        yield channel


@pytest.fixture
def client(channel):
    return Client(channel)


def test_a_key_is_one_attempt(client, model, good, bad):
    first = client.inspect("k1", bad, part_id="序列 1")
    assert judgement(messages.to_json(first)) == judgement(model.inspect(bad))
    assert client.inspect("k1", bad, part_id="序列 1") == first
    assert (first.attempt, client.inspect("k2", good, part_id="序列 1").attempt) == (1, 2)
    assert refusal(lambda: client.inspect("k1", good, part_id="序列 1")) == (Code.ALREADY_EXISTS, "idempotency_key")
    assert client.GetResult(api.GetResultRequest(result_id=first.result_id)).result == first


def test_a_stream_answers_in_order_each_with_its_lines_model(client, bad):
    sent = [{"line": "ab"[n % 2], "idempotency_key": str(n), "image": b"junk" if n == 7 else bad} for n in range(150)]
    answers = list(client.stream(sent))
    assert [answer.idempotency_key for answer in answers] == [str(n) for n in range(150)]
    assert answers.pop(7).result.verdict == VERDICT_NOT_INSPECTED
    assert all(answer.result.defects[0].label.isupper() == (answer.result.line == "b") for answer in answers)


def test_requests_that_timed_out_are_recorded_and_wedge_nothing(client, bad, monkeypatch):
    with detector_held(monkeypatch):
        for key in "xyz":
            assert refusal(lambda key=key: client.inspect(key, bad, timeout=0.5))[0] == Code.DEADLINE_EXCEEDED
        by_key = api.GetResultRequest(line="a", idempotency_key="z")
        assert refusal(lambda: client.GetResult(by_key)) == (Code.NOT_FOUND, "idempotency_key")
    assert client.inspect("next", bad).verdict == VERDICT_NG
    assert wait_for(lambda: len(client.ListResults(api.ListResultsRequest()).results) == 4)
    assert client.GetResult(by_key).result.part_id == "z"


def test_pages_and_a_resumed_watch_give_each_result_once(client, good, bad):
    results = [client.inspect(str(n), bad if n % 2 else good) for n in range(7)]
    paged, token = [], ""
    for _ in range(3):
        page = client.ListResults(api.ListResultsRequest(page_size=3, page_token=token))
        paged, token = [*paged, *page.results], page.next_page_token
    assert (paged, token) == (results, "")

    watch = client.WatchResults(api.WatchResultsRequest(after_position=2, filter={"verdict": VERDICT_NG}), timeout=60)
    assert [response.result for response in islice(watch, 2)] == [results[3], results[5]]
    client.inspect("passes", good)
    assert client.inspect("fails", bad) == next(watch).result
    watch.cancel()


@one_pc
def test_a_lot_and_a_capture_time_are_recorded(client, model, good):
    earlier = datetime.now(UTC) - timedelta(minutes=1)
    result = client.inspect("k", good, lot="L 7", captured_at=earlier)
    assert (result.lot, result.captured_at.ToDatetime(UTC)) == ("L 7", earlier)
    ahead = client.inspect("ahead", good, line="b", captured_at=datetime.now(UTC) + timedelta(seconds=0.9))
    assert ahead.captured_at.ToNanoseconds() <= ahead.decided_at.ToNanoseconds()
    for wanted in ({"lot": "L 7"}, {"model": model.file.hash}):
        assert client.ListResults(api.ListResultsRequest(filter=wanted)).results == [result]


@one_pc
def test_bad_requests_name_their_field(client, channel, good):
    raw = channel.unary_unary("/flawline.v1.InspectionService/Inspect")
    local_time = datetime.now(UTC) + timedelta(hours=1)
    calls = [
        (lambda: client.inspect("k", good, line=""), Code.INVALID_ARGUMENT, "line"),
        (lambda: client.inspect("k", good, line="c"), Code.NOT_FOUND, "line"),
        (lambda: client.inspect("", good), Code.INVALID_ARGUMENT, "idempotency_key"),
        (lambda: client.inspect("k", b""), Code.INVALID_ARGUMENT, "image"),
        (lambda: client.inspect("k", good, part_id="a\0b"), Code.INVALID_ARGUMENT, "part_id"),
        (lambda: client.inspect("k", good, camera="side"), Code.NOT_FOUND, "camera"),
        (lambda: list(client.stream([{"line": "a", "image": good}])), Code.INVALID_ARGUMENT, "idempotency_key"),
        (lambda: client.inspect("k", good, lot="x" * 257), Code.INVALID_ARGUMENT, "lot"),
        (lambda: client.inspect("k", good, captured_at=local_time), Code.INVALID_ARGUMENT, "captured_at"),
        (lambda: client.inspect("k", good, captured_at={}), Code.INVALID_ARGUMENT, "captured_at"),
        (lambda: client.inspect("k", good, line="线" * 256), Code.NOT_FOUND, "line"),
        (lambda: raw(b"\xff\xff"), Code.INVALID_ARGUMENT, "request"),
        (lambda: client.ListResults(api.ListResultsRequest(page_size=1001)), Code.INVALID_ARGUMENT, "page_size"),
        (
            lambda: client.ListResults(api.ListResultsRequest(filter={"model": "3"})),
            Code.INVALID_ARGUMENT,
            "filter.model",
        ),
        (lambda: client.ListResults(api.ListResultsRequest(filter={"lot": "\0"})), Code.INVALID_ARGUMENT, "filter.lot"),
        (lambda: client.GetResult(api.GetResultRequest()), Code.INVALID_ARGUMENT, "result_id"),
        (lambda: client.GetResult(api.GetResultRequest(idempotency_key="k")), Code.INVALID_ARGUMENT, "line"),
        (lambda: client.ListResults(api.ListResultsRequest(page_size=-1)), Code.INVALID_ARGUMENT, "page_size"),
        (lambda: client.ListResults(api.ListResultsRequest(page_token="x")), Code.INVALID_ARGUMENT, "page_token"),
        (
            lambda: next(client.WatchResults(api.WatchResultsRequest(after_position=9))),
            Code.OUT_OF_RANGE,
            "after_position",
        ),
    ]
    assert [refusal(call) for call, *_ in calls] == [(code, field) for _, code, field in calls]
    assert not client.ListResults(api.ListResultsRequest()).results


@one_pc
def test_health_and_reflection(channel):
    name = "flawline.v1.InspectionService"
    for service in ("", name):
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    described = ProtoReflectionDescriptorDatabase(channel)
    assert name in described.get_services()
    assert described.FindFileContainingSymbol(name).name == "flawline/v1/inspection.proto"
