"""TLS on the gateway, and the addresses that it may listen on."""

import shutil
import socket

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flawline import FlawlineError
from flawline.v1.lines_pb2 import ListLinesRequest
from flawline_services.access import Role, Tokens
from flawline_services.plant import load_plant
from flawline_services.probing import probe
from flawline_services.store import open_store
from tests.gateways import Client, Code, failure


def lines_over_tls(address, ca, own=None, token=None):
    """On a connection of its own."""
    own = own and own.read_bytes()
    credentials = grpc.ssl_channel_credentials(ca.read_bytes(), own, own)
    with grpc.secure_channel(address, credentials, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        return len(Client(channel, token).ListLines(ListLinesRequest()).lines)


def test_tls_takes_up_a_renewed_certificate(start, certificates, tmp_path, caplog):
    served, ca = shutil.copy(certificates / "server.pem", tmp_path), certificates / "ca.pem"
    gateway, plain = start("tls: {certificate: server.pem}, require_tokens: true")
    token = gateway.tokens.create("mes", Role.VIEWER)
    assert lines_over_tls(gateway.address, ca, token=token) == 2
    assert failure(lambda: lines_over_tls(gateway.address, ca)).code() == Code.UNAUTHENTICATED
    assert failure(lambda: Client(plain, token).ListLines(ListLinesRequest())).code() == Code.UNAVAILABLE

    (tmp_path / "server.pem").write_text("half written")
    assert lines_over_tls(gateway.address, ca, token=token) == 2
    assert "keeps its earlier certificate" in caplog.text
    (successor := trustme.CA()).cert_pem.write_to_path(tmp_path / "new-ca.pem")
    successor.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(served)
    assert lines_over_tls(gateway.address, tmp_path / "new-ca.pem", token=token) == 2


def test_mutual_tls_leaves_probes_a_way_in(start, certificates):
    with socket.create_server(("127.0.0.1", 0)) as free:
        probes = f"127.0.0.1:{free.getsockname()[1]}"
    ca, stranger = certificates / "ca.pem", certificates / "stranger.pem"
    gateway, _ = start(f"tls: {{certificate: {certificates}/server.pem, client_ca: {ca}}}, health_listen: '{probes}'")
    assert lines_over_tls(gateway.address, ca, certificates / "client.pem") == 2
    for own in (None, stranger):
        assert failure(lambda own=own: lines_over_tls(gateway.address, ca, own)).code() == Code.UNAVAILABLE
    with grpc.insecure_channel(probes) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        assert failure(lambda: Client(channel).ListLines(ListLinesRequest())).code() == Code.UNIMPLEMENTED


def test_behind_a_proxy_tokens_are_needed_and_nobody_goes_round_it(start):
    gateway, channel = start("tls_proxies: [10.42.0.0/16, 'fd00::7']")
    assert failure(lambda: Client(channel).ListLines(ListLinesRequest())).code() == Code.UNAUTHENTICATED
    assert Client(channel, gateway.tokens.create("mes", Role.VIEWER)).ListLines(ListLinesRequest()).lines
    peers = ["10.42.3.4", "::ffff:10.42.3.4", "fd00::7", "10.43.0.1", "fd00::8", ""]
    assert list(map(gateway.plant.gateway.admits, peers)) == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("console: {listen: '[::]:8080'}", "console.listen: without TLS it listens on loopback only"),
        ("console: {listen: 'localhost.example:80'}", "loopback only"),
        ("console: {listen: 0.0.0.0:80, tls_proxies: 0.0.0.0/0}", "not every address"),
        ("console: {tls: {key: a.pem}}", 'the key "certificate" is missing'),
        ("kafka: {servers: 'k:1', sasl: {mechanism: plain, username: u, password: hunter2}}", "so it needs tls"),
        ("kafka: {servers: 'k:1', tls: {cafile: ca.pem}}", "kafka.tls.cafile: unknown key"),
        ("s3: {endpoint: 'http://s', access_key: a, secret_key: hunter2, tls: {ca: ca.pem}}", "https://"),
        ("database: {url: 'postgresql://u:hunter2@d/n?sslmode=require', tls: True}", "take sslmode out"),
        ("database: {url: 'postgresql://u:[hunter2]@d/n'}", "expected an address"),
    ],
)
def test_settings_that_would_leak_are_refused(write_plant, section, message):
    with pytest.raises(FlawlineError, match=message) as caught:
        load_plant(write_plant(section))
    assert "hunter2" not in str(caught.value)


def test_check_tries_certificates_and_tokens(write_plant, certificates):
    def finding(listen, files):
        plant = load_plant(write_plant(f"console: {{listen: '{listen}', tls: {{{files}}}}}"))
        return plant, next(each for each in probe(plant) if each.subject == "console")

    own = f"certificate: {certificates}/server.pem"
    plant, without_tokens = finding("0.0.0.0:443", own)
    assert not without_tokens.ok and "flawline tokens create" in without_tokens.detail
    Tokens(open_store(plant)).create("it", Role.VIEWER)
    assert "certificate for 127.0.0.1, valid until" in finding("0.0.0.0:443", own)[1].detail
    assert "not among the names" in finding("localhost:443", own)[1].detail
    mismatched = finding("0.0.0.0:443", f"{own}, key: {certificates}/client.pem")[1]
    assert not mismatched.ok and "belongs to no certificate" in mismatched.detail
