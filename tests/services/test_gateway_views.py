"""Parts with several views, deadlines and belts, over gRPC."""

from datetime import UTC, datetime, timedelta

import grpc
import pytest

from flawline.v1 import inspection_pb2 as api
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_OK
from flawline_services.gateway import inspection, running_gateway
from flawline_services.plant import load_plant
from tests.gateways import Client, Code, detector_held, refusal, serving
from tests.helpers import wait_for

REUSED = (Code.ALREADY_EXISTS, "idempotency_key")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, model_path):
    path = tmp_path_factory.mktemp("views") / "plant.yaml"
    cameras = "cameras: [{name: top}, {name: side}]"
    path.write_text(
        f"products: {{flange: {{model: {model_path}}}}}\ngateway: {{listen: 127.0.0.1:0}}\nlines:\n"
        f"  - {{name: a, product: flange, {cameras}, parts: {{find: id, wait_s: 600}}}}\n"
        f"  - {{name: hasty, product: flange, {cameras}, parts: {{find: id, wait_s: 0.1}}}}\n"
        "  - {name: timed, product: flange, deadline_ms: 60000}\n"
        "  - name: belt\n    product: flange\n    cameras: [{name: top, source: 'rtsp://127.0.0.1:1/unread'}]\n"
        "    parts: {find: background, count_line: [[9, 0], [9, 99]]}\n"
    )
    with serving(load_plant(path)) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def client(gateway):
    with grpc.insecure_channel(gateway.address) as channel:
        yield Client(channel)


def view(part, camera, image, line="a", **fields):
    key = f"{part}-{camera}"
    return api.InspectRequest(line=line, idempotency_key=key, part_id=part, camera=camera, image=image, **fields)


def test_views_sent_one_after_another_give_one_result(client, good, bad):
    assert not client.Inspect(view("p1", "top", bad, no_wait=True)).HasField("result")
    result = client.Inspect(view("p1", "side", good)).result
    assert (result.verdict, [each.camera for each in result.views]) == (VERDICT_NG, ["top", "side"])
    assert client.Inspect(view("p1", "top", bad, no_wait=True)).result == result
    assert client.GetResult(api.GetResultRequest(line="a", idempotency_key="p1-side")).result == result
    assert refusal(lambda: client.Inspect(view("p1", "side", bad))) == REUSED


def test_a_stream_does_not_stall_on_views_that_lie_far_apart(client, good, monkeypatch):
    monkeypatch.setattr(inspection, "STREAM_WINDOW", 4)
    parts = [f"far{n}" for n in range(10)]
    sent = [view(part, "top", good) for part in parts] + [view(part, "side", good) for part in parts[::-1]]
    answers = [(answer.result.part_id, answer.result.verdict) for answer in client.stream(sent)]
    assert answers == [(request.part_id, VERDICT_OK) for request in sent]


def test_a_key_keeps_its_image_while_the_part_is_open(gateway, client, good, bad, monkeypatch):
    with detector_held(monkeypatch):
        client.Inspect(view("open", "top", good, no_wait=True))
        assert refusal(lambda: client.Inspect(view("open", "top", bad))) == REUSED
    wait_for(lambda: "open" in gateway.backends.index.checkpoint("a").state.open_parts)
    other_camera = view("open", "side", good)
    other_camera.idempotency_key = "open-top"
    with running_gateway(gateway.plant, gateway.backends) as replica, grpc.insecure_channel(replica) as channel:
        for request in (view("open", "top", bad), other_camera):
            assert refusal(lambda request=request: Client(channel).Inspect(request)) == REUSED
        assert not Client(channel).Inspect(view("open", "top", good, no_wait=True)).HasField("result")
    assert client.Inspect(view("open", "side", good)).result.verdict == VERDICT_OK


def test_a_late_view_gets_the_result_that_stands(client, good, bad):
    result = client.Inspect(view("late", "top", good, "hasty")).result
    assert (result.verdict, result.reason) == (VERDICT_NOT_INSPECTED, "no view from side")
    for _ in range(2):
        assert client.Inspect(view("late", "side", good, "hasty")).result == result
    assert refusal(lambda: client.Inspect(view("late", "side", bad, "hasty"))) == REUSED


def test_a_view_names_its_part_and_camera(client, good):
    assert refusal(lambda: client.inspect("k", good, part_id="p")) == (Code.INVALID_ARGUMENT, "camera")
    assert refusal(lambda: client.inspect("k", good, camera="top")) == (Code.INVALID_ARGUMENT, "part_id")


def test_a_belt_takes_no_requests(client, good):
    assert refusal(lambda: client.inspect("k", good, "belt")) == (Code.FAILED_PRECONDITION, "line")


def test_the_deadline_counts_from_the_capture(client, good):
    assert client.inspect("fresh", good, "timed").verdict == VERDICT_OK
    stale = client.inspect("stale", good, "timed", captured_at=datetime.now(UTC) - timedelta(seconds=61))
    assert (stale.verdict, stale.late) == (VERDICT_NOT_INSPECTED, True)
