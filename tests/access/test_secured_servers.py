"""Kafka, MinIO and PostgreSQL behind TLS with a private authority."""

import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from flawline import FlawlineError
from flawline.v1.results_pb2 import VERDICT_NG
from flawline_services.access.certificates import read_certificates, read_identity
from flawline_services.bus.kafka import connect_admin
from flawline_services.evidence import read_evidence
from flawline_services.index import open_index
from flawline_services.plant import load_plant
from flawline_services.plant.servers import KeyPair
from flawline_services.stack import Certificates, Stack
from flawline_services.stack.programs import SERVERS, conda_programs, kafka_jars
from flawline_services.store import open_store
from tests.gateways import Client, serving
from tests.helpers import wait_for
from tests.servers import skipping_if_unavailable


@pytest.fixture(scope="module")
def secured(certificates):
    """The stack, and its lines for a plant file."""
    with skipping_if_unavailable():
        conda_programs("servers", SERVERS)
        kafka_jars()
    with tempfile.TemporaryDirectory(prefix="flawline-stack-") as folder:
        Path(folder).chmod(0o755)  # under root, PostgreSQL runs as another user
        server = read_identity(KeyPair.model_validate({"certificate": "server.pem"}, context={"folder": certificates}))
        stack = Stack(Path(folder), Certificates(certificates / "ca.pem", server))
        try:
            yield stack, stack.up().partition("ray:")[0]
        finally:
            stack.processes.stop({"kafka": signal.SIGKILL})  # which spares seconds
            stack.down()


@pytest.fixture
def changed(secured, write_plant):
    def changed(*edits):
        """The plant, after each second text has replaced the one before it."""
        text = secured[1]
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            text = text.replace(old, new)
        return load_plant(write_plant(text))

    return changed


def test_a_part_is_recorded_through_all_three(changed, certificates, tmp_path, bad):
    (tmp_path / "ca.cer").write_bytes(read_certificates(certificates / "ca.pem")[0].public_bytes(Encoding.DER))
    plant = changed(str(certificates / "ca.pem"), "ca.cer")
    with serving(plant) as gateway, grpc.insecure_channel(gateway.address) as channel:
        result = Client(channel).inspect("k", bad)
        assert (result.verdict, read_evidence(result.image, gateway.backends.store)) == (VERDICT_NG, bad)
        large = [{"line": "b", "idempotency_key": str(n), "image": bytes([n]) * n * 50_000} for n in range(1, 13)]
        for sent, answer in zip(large, Client(channel).stream(large), strict=True):
            assert read_evidence(answer.result.image, gateway.backends.store) == sent["image"]
    showing_its_own = changed("tls: {", f"tls: {{certificate: {certificates}/client.pem, ")
    connect_admin(showing_its_own.kafka).close()
    for mechanism in ("PLAIN", "scram-sha-256"):
        with closing(connect_admin(changed("sasl: {", f"sasl: {{mechanism: {mechanism}, ").kafka)) as admin:
            assert "flawline.verdicts" in admin.list_topics()


def test_each_mistake_is_refused_and_named(secured, changed, certificates):
    tls = f'  tls: {{ca: "{certificates}/ca.pem"}}\n'
    untrusted = ["Give its authority's as kafka.tls.ca", "Give its authority's as s3.tls.ca", "database.tls.ca"]
    plants = [
        (changed("/ca.pem", "/other-ca.pem"), untrusted),
        (changed(tls, "  tls: true\n"), [*untrusted[:2], "cannot be opened"]),
        (changed("127.0.0.1", "localhost"), ["Use a host name that the certificate lists"] * 3),
        (
            changed('"${file:', '"hunter2${file:'),
            ['login of "flawline"', "Signature", "password authentication failed"],
        ),
        (changed(tls, ""), ["Add kafka.tls", untrusted[1], None]),
        (
            changed("tls: {", f"tls: {{certificate: {certificates}/stranger.pem, "),
            ["kafka.tls.certificate", None, None],
        ),
        (changed("  sasl:", "  #"), ["add kafka.sasl", None, None]),
        (changed(tls, "", "https:", "http:", "/postgres\n", "/postgres?sslmode=disable\n"), [None, *["only TLS"] * 2]),
    ]

    def message(way, plant):
        with pytest.raises(FlawlineError) as caught:
            way(plant)
        return str(caught.value)

    ways = [lambda plant: connect_admin(plant.kafka), open_store, open_index]
    with ThreadPoolExecutor(20) as threads:  # Kafka's client takes 5 s to give up
        tried = [
            (expected, threads.submit(message, way, plant))
            for plant, messages in plants
            for way, expected in zip(ways, messages, strict=True)
            if expected
        ]
    secrets = ["hunter2", *(file.read_text() for file in secured[0].folder.glob("*.secret"))]
    for expected, said in tried:
        assert expected in said.result()
        assert not any(secret in said.result() for secret in secrets)


def test_postgresql_is_shown_a_client_certificate(secured, changed, certificates):
    rules = secured[0].folder / "postgres/pg_hba.conf"
    rules.write_text(f"hostssl template1 all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n{rules.read_text()}")
    secured[0].processes.find("postgres").send_signal(signal.SIGHUP)
    strict = ("/postgres\n", "/template1\n")

    def refusal():
        try:
            open_index(changed(*strict)).close()
        except FlawlineError as error:
            return str(error)

    assert "Check database.tls.certificate" in wait_for(refusal)
    with closing(open_index(changed(*strict, "tls: {", f"tls: {{certificate: {certificates}/client.pem, "))) as index:
        assert index.last_position() == 0


def test_a_password_that_breaks_the_address_is_not_shown(write_plant):
    with pytest.raises(FlawlineError, match="should read") as caught:
        open_index(load_plant(write_plant("database: {url: 'postgresql://u:p@hunter2@127.0.0.1/n'}")))
    assert "hunter2" not in str(caught.value)
