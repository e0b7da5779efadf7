"""A full store stops the verdicts and raises an alarm. Once it has room, every part gets its verdict."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from minio.credentials import StaticProvider
from minio.minioadmin import MinioAdmin

from flawline import FlawlineError
from flawline.v1.results_pb2 import VERDICT_OK
from flawline_services.alarms import standing_alarms
from flawline_services.backends import open_backends
from flawline_services.evidence import read_evidence
from flawline_services.retention import running_retention, service
from flawline_services.stack.programs import SERVERS, conda_programs
from flawline_services.stages import Stages
from flawline_services.store import capped, open_store
from flawline_services.store.folder import RESERVE_BYTES
from flawline_services.worker import running_workers
from tests.helpers import wait_for
from tests.recorded import frame, pictures, plant_with, results_of
from tests.servers import skipping_if_unavailable


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(service, "LOOK_EVERY_S", (0.05, 0.05))
    monkeypatch.setattr(service, "_SURVEY_WHEN_FULL_S", 0)
    monkeypatch.setattr(capped, "_LOOK_EVERY_S", 0)


def alarms(backends):
    return {(note.alarm.name, note.line) for note in standing_alarms(backends)}


def stops_and_recovers(plant, fill, make_room):
    images = pictures([0, 0, 0, 0])
    with (
        open_backends(plant) as backends,
        running_workers(plant, Stages.in_process(plant, backends.store), backends),
        running_retention(plant, backends),
    ):
        backends.submit("a", [frame(images[0])], only_copy=True)
        wait_for(lambda: results_of(backends) and not backends.bus.backlog("a"))
        fill(backends)
        backends.submit("a", [frame(image) for image in images[1:]], only_copy=True)
        wait_for(lambda: ("store-full", "a") in alarms(backends))
        assert len(results_of(backends)) == 1
        make_room(backends)
        wait_for(lambda: len(results_of(backends)) == 4 and "store-full" not in dict(alarms(backends)))
        results = results_of(backends)
        assert [result.verdict for result in results] == [VERDICT_OK] * 4
        assert [read_evidence(result.image, backends.store) for result in results] == images


def test_a_stated_capacity(tmp_path, model):
    def fill(backends):
        hour = f"{datetime.now(UTC):%Y-%m-%d/%H}"
        backends.store.put(f"frames/a/{hour}/most.bin", bytes(96_000_000 - sum(n for _, n in backends.store.walk(""))))
        wait_for(lambda: alarms(backends) == {("store-filling", "")})
        backends.store.put(f"frames/a/{hour}/rest.bin", bytes(50_000_000))
        wait_for(lambda: alarms(backends) == {("store-full", "")})

    plant = plant_with(tmp_path, model.file, extra="retention: {capacity_gb: 0.1}\n")
    stops_and_recovers(plant, fill, lambda _: shutil.rmtree(plant.data / "frames"))


def test_a_full_disk(tmp_path, model):
    (disk := tmp_path / "plant-data").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={RESERVE_BYTES + (64 << 20)}", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")

    def fill(backends):
        (disk / "other").write_bytes(bytes(backends.store.free_bytes()))
        wait_for(lambda: ("store-full", "") in alarms(backends))

    try:
        stops_and_recovers(plant_with(tmp_path, model.file), fill, lambda _: (disk / "other").unlink())
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_buckets_quota(tmp_path, model):
    with skipping_if_unavailable():
        programs = conda_programs("servers", SERVERS)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address, secret = f"127.0.0.1:{spare.getsockname()[1]}", secrets.token_hex()
    s3 = f"s3: {{endpoint: 'http://{address}', bucket: small, access_key: tester, secret_key: '{secret}'}}\n"
    plant, admin = (
        plant_with(tmp_path, model.file, extra=s3),
        MinioAdmin(endpoint=address, credentials=StaticProvider("tester", secret), secure=False),
    )
    settings = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [programs / "minio", "server", "minio", "--quiet", "--certs-dir=certs", f"--address={address}"]

    def is_up():
        with suppress(FlawlineError):
            return open_store(plant)

    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | settings) as minio:
        try:
            wait_for(is_up)
            stops_and_recovers(
                plant, lambda _: admin.bucket_quota_set("small", 1), lambda _: admin.bucket_quota_clear("small")
            )
        finally:
            minio.kill()
