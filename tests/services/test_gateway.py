import threading
from itertools import islice

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from flawline.v1 import inspection_pb2 as api
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED
from flawline_services import messages, stages
from flawline_services.running import running_plant
from tests.helpers import judgement, wait_for

Code = grpc.StatusCode


@pytest.fixture
def channel(plant):
    with running_plant(plant, threading.Event()) as running, grpc.insecure_channel(running.gateway) as channel:
        yield channel


@pytest.fixture
def client(channel):
    return InspectionServiceStub(channel)


def inspect(client, key, image, line="a", timeout=60, **fields):
    return client.Inspect(api.InspectRequest(line=line, idempotency_key=key, image=image, **fields), timeout).result


def stream(client, requests):
    return client.InspectStream((api.InspectStreamRequest(request=request) for request in requests), timeout=60)


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details().partition(":")[0]


def test_a_key_is_one_attempt(client, model, good, bad):
    first = inspect(client, "k1", bad, part_id="序列 1")
    assert judgement(messages.to_json(first)) == judgement(model.inspect(bad))
    assert inspect(client, "k1", bad, part_id="序列 1") == first
    assert (first.attempt, inspect(client, "k2", good, part_id="序列 1").attempt) == (1, 2)
    assert refusal(lambda: inspect(client, "k1", good, part_id="序列 1")) == (Code.ALREADY_EXISTS, "idempotency_key")
    assert client.GetResult(api.GetResultRequest(result_id=first.result_id)).result == first


def test_a_stream_answers_in_order_each_with_its_lines_model(client, bad):
    sent = [{"line": "ab"[n % 2], "idempotency_key": str(n), "image": b"junk" if n == 7 else bad} for n in range(150)]
    answers = list(stream(client, sent))
    assert [answer.idempotency_key for answer in answers] == [str(n) for n in range(150)]
    assert answers.pop(7).result.verdict == VERDICT_NOT_INSPECTED
    assert all(answer.result.defects[0].label.isupper() == (answer.result.line == "b") for answer in answers)


def test_requests_that_timed_out_are_recorded_and_wedge_nothing(client, bad, monkeypatch):
    gate, detect = threading.Event(), stages.Detect.__call__
    monkeypatch.setattr(stages.Detect, "__call__", lambda *arguments: gate.wait() and detect(*arguments))
    try:
        for key in "xyz":
            assert refusal(lambda key=key: inspect(client, key, bad, timeout=0.5))[0] == Code.DEADLINE_EXCEEDED
        by_key = api.GetResultRequest(line="a", idempotency_key="z")
        assert refusal(lambda: client.GetResult(by_key)) == (Code.NOT_FOUND, "idempotency_key")
    finally:
        gate.set()
    assert inspect(client, "next", bad).verdict == VERDICT_NG
    assert wait_for(lambda: client.GetResult.future(by_key).code() == Code.OK)


def test_pages_and_a_resumed_watch_give_each_result_once(client, good, bad):
    results = [inspect(client, str(n), bad if n % 2 else good) for n in range(7)]
    paged, token = [], ""
    for _ in range(3):
        page = client.ListResults(api.ListResultsRequest(page_size=3, page_token=token))
        paged, token = [*paged, *page.results], page.next_page_token
    assert (paged, token) == (results, "")

    watch = client.WatchResults(api.WatchResultsRequest(after_position=2, filter={"verdict": VERDICT_NG}), timeout=60)
    assert [response.result for response in islice(watch, 2)] == [results[3], results[5]]
    inspect(client, "passes", good)
    assert inspect(client, "fails", bad) == next(watch).result
    watch.cancel()


def test_bad_requests_name_their_field(client, good):
    calls = [
        (lambda: inspect(client, "k", good, line=""), Code.INVALID_ARGUMENT, "line"),
        (lambda: inspect(client, "k", good, line="c"), Code.NOT_FOUND, "line"),
        (lambda: inspect(client, "", good), Code.INVALID_ARGUMENT, "idempotency_key"),
        (lambda: inspect(client, "k", b""), Code.INVALID_ARGUMENT, "image"),
        (lambda: inspect(client, "k", good, part_id="a\0b"), Code.INVALID_ARGUMENT, "part_id"),
        (lambda: inspect(client, "k", good, camera="side"), Code.NOT_FOUND, "camera"),
        (lambda: list(stream(client, [{"line": "a", "image": good}])), Code.INVALID_ARGUMENT, "idempotency_key"),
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


def test_health_and_reflection(channel):
    name = "flawline.v1.InspectionService"
    for service in ("", name):
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    described = ProtoReflectionDescriptorDatabase(channel)
    assert name in described.get_services()
    assert described.FindFileContainingSymbol(name).name == "flawline/v1/inspection.proto"
