"""Real servers for the tests, and plants that use them or not."""

import os
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from flawline import FlawlineError
from flawline_services.plant import load_plant
from flawline_services.stack import Stack
from flawline_services.stack.programs import SERVERS, conda_programs, kafka_jars


@contextmanager
def skipping_if_unavailable():
    try:
        yield
    except FlawlineError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def stack():
    with skipping_if_unavailable():
        conda_programs("servers", SERVERS)
        kafka_jars()
    servers = Stack(Path(os.environ["FLAWLINE_TEST_STACK"]))
    return servers, servers.up()


@pytest.fixture
def cluster(stack):
    """What `flawline stack up` prints, with topics, a bucket and a database that no other test uses."""
    servers, settings = stack
    name = f"t{uuid.uuid4().hex[:12]}"
    url = next(line.split()[1] for line in settings.splitlines() if "url:" in line)
    with psycopg.connect(url, password=(servers.folder / "postgres.secret").read_text(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return (
        settings.replace("kafka:\n", f"kafka:\n  prefix: {name}\n")
        .replace("bucket: flawline", f"bucket: {name}")
        .replace(url, url.removesuffix("postgres") + name)
    )


@pytest.fixture
def write_plant(tmp_path, model_path, other_model_path):
    """Writes a plant file with the lines `a` and `b`, each with its own product and folder."""

    def write(extra="", camera="source: ./a"):
        for name in "ab":
            (tmp_path / name).mkdir(exist_ok=True)
        path = tmp_path / "plant.yaml"
        path.write_text(
            f"products:\n  flange: {{model: {model_path}}}\n  capitals: {{model: {other_model_path}}}\n"
            "gateway: {listen: 127.0.0.1:0}\n"
            "lines:\n"
            f"  - {{name: a, product: flange, cameras: [{{name: top, timeout_s: 1, {camera}}}]}}\n"
            "  - {name: b, product: capitals, cameras: [{name: top, timeout_s: 1, source: ./b}]}\n" + extra
        )
        return path

    return write


@pytest.fixture(params=["one PC", "servers"])
def plant(request, write_plant):
    """The contract tests run over both. The stages stay in this process; test_cluster.py has them on Ray."""
    extra = request.getfixturevalue("cluster").partition("ray:")[0] if request.param == "servers" else ""
    return load_plant(write_plant(extra))
