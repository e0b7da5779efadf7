"""What the gateway refuses, and what it keeps to itself."""

import logging
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flawline.v1 import inspection_pb2 as api
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, VERDICT_OK
from flawline_services.access import Role
from flawline_services.store.folder import FolderStore
from tests.gateways import Client, Code, detector_held, failure
from tests.helpers import in_background, printed, wait_for


def gets_through(call):
    with suppress(grpc.RpcError):
        return call()


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0)) + chunk(b"IDAT")


def test_too_large_a_message_or_frame_is_refused(start, good, caplog):
    client = Client(start("max_message_mib: 1")[1])
    large = {"line": "a", "idempotency_key": "k", "image": bytes(2 << 20)}
    for call in (lambda: client.Inspect(api.InspectRequest(**large)), lambda: list(client.stream([large]))):
        error = failure(call)
        assert (error.code(), str(1 << 20) in error.details()) == (Code.RESOURCE_EXHAUSTED, True)
    vast = client.inspect("vast", png_header(100_000, 100_000))
    assert (vast.verdict, "536,870,912 pixels" in vast.reason) == (VERDICT_NOT_INSPECTED, True)
    assert client.inspect("k", good).verdict == VERDICT_OK
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_open_calls_are_limited_but_never_health_checks(start, good):
    _, channel = start("max_requests: 2")
    client = Client(channel)
    client.inspect("k", good)
    watches = [client.WatchResults(api.WatchResultsRequest()) for _ in range(2)]
    assert all(map(next, watches))
    error = failure(lambda: client.inspect("k", good))
    assert (error.code(), "2 open calls" in error.details()) == (Code.RESOURCE_EXHAUSTED, True)
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    watches[0].cancel()
    assert wait_for(lambda: gets_through(lambda: client.inspect("k", good)))
    watches[1].cancel()


def test_bytes_in_flight_are_limited(start, monkeypatch):
    gateway, channel = start("max_in_flight_mib: 1")
    client, image = Client(channel), bytes(600_000)
    with ThreadPoolExecutor() as threads, detector_held(monkeypatch):
        first = threads.submit(client.inspect, "first", image)
        wait_for(lambda: gateway.backends.bus.backlog("a"))
        error = failure(lambda: client.inspect("second", image))
        assert (error.code(), "1 MiB in flight" in error.details()) == (Code.RESOURCE_EXHAUSTED, True)
    assert first.result().part_id == "first"
    assert len(list(client.stream({"line": "a", "idempotency_key": key, "image": image} for key in "xyz"))) == 3


def test_a_failing_store_lets_nobody_in_and_shows_clients_nothing(start, good, monkeypatch, caplog):
    gateway, channel = start("require_tokens: true")
    token = gateway.tokens.create("mes", Role.OPERATOR)

    def fail(*_):
        raise OSError("/srv/plant is gone")

    monkeypatch.setattr(FolderStore, "get", fail)
    error = failure(lambda: Client(channel, token).inspect("k", good))
    assert (error.code(), error.details()) == (Code.UNAVAILABLE, "the plant's servers did not answer; try again")
    assert "A request failed: OSError: /srv/plant is gone" in caplog.text
    assert "Traceback" not in caplog.text and token not in caplog.text


def test_a_default_run_listens_on_loopback_only(tmp_path, model_path):
    if {each.laddr.port for each in psutil.net_connections() if each.status == "LISTEN"} & {50051, 8080}:
        pytest.skip("another program has one of the default ports")
    path = tmp_path / "plant.yaml"
    path.write_text(f"products: {{flange: {{model: {model_path}}}}}\nlines: [{{name: a, product: flange}}]\n")
    with in_background("run", path) as process:
        gateway = printed(process, "gateway")
        family = [run := psutil.Process(process.pid), *run.children(recursive=True)]
        sockets = [each for member in family for each in member.net_connections("inet") if not each.raddr]
    assert int(gateway.rpartition(":")[2]) in {each.laddr.port for each in sockets}
    assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
