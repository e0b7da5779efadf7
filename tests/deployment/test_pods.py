"""Frames through the rendered containers, on Kafka, Ray Serve, MinIO and PostgreSQL."""

import json
import os
import shlex
import signal
import ssl
from contextlib import ExitStack, closing
from types import SimpleNamespace

import grpc
import httpx
import pytest

from flawline.modelfile import ModelFile
from flawline.v1.inspection_pb2 import InspectRequest
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_services.bus.kafka import connect_admin
from flawline_services.plant import load_plant
from flawline_services.serve.scaling import follow_lag
from flawline_services.store import open_store
from tests.deployment.kubernetes import of_kind
from tests.deployment.pods import Release
from tests.helpers import flawline, recorded, wait_for


def test_frames_pass_through_the_rendered_pods(cluster, tmp_path, model_path, other_model_path, good, bad, monkeypatch):
    release = Release(cluster, tmp_path, model_path)
    hook, trainer, authority = release.hook, release.trainer, release.authority.cert_pem.bytes()
    for name, value in release.secret.items():
        monkeypatch.setenv(name, value)
    plant = load_plant(hook.plant_file)

    flawline(*map(hook.local, hook.container["args"]), env=hook.environment)
    with closing(connect_admin(plant.kafka)) as admin:
        created = {topic for topic in admin.list_topics() if topic.startswith(f"{plant.kafka.prefix}.")}
    assert created == {topic["spec"]["topicName"] for topic in of_kind(release.objects, "KafkaTopic").values()}
    _, *entrypoint = shlex.split(trainer.local(release.only("RayCronJob")["spec"]["jobTemplate"]["entrypoint"]))
    flawline(*entrypoint, env=trainer.environment)  # which finds no labels, and so has nothing to do
    bearer = ("authorization", f"Bearer {release.execute('tokens create', 'mes', '--role', 'operator')}")

    with ExitStack() as stack:
        release.start(stack)

        # While the tracker stands still, the lag asks for a second replica of each stage.
        (tracker,) = release.running("tracker")
        os.kill(tracker, signal.SIGSTOP)
        try:
            for number in range(8):
                (release.volumes["incoming"] / f"{number}.jpg").write_bytes(bad if number % 2 else good)
            wait_for(lambda: {each["target_num_replicas"] for each in release.deployments().values()} == {2})
        finally:
            os.kill(tracker, signal.SIGCONT)
        wait_for(lambda: len(release.running("detector-steel")) == 2, 180)
        assert len(release.running("lines")) == 1  # the second waits for a pod

        address, trusting = release.pods["gateway"].endpoint("gateway"), grpc.ssl_channel_credentials(authority)
        client = InspectionServiceStub(stack.enter_context(grpc.secure_channel(address, trusting)))

        def inspect(part_id, *metadata):
            request = InspectRequest(line="b", idempotency_key=part_id, part_id=part_id, image=bad)
            return client.Inspect(request, metadata=metadata, timeout=60).result

        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            inspect("stranger")

        # With the promoted model gone from the store, a detector that had not loaded it would fail its batch.
        promoted, store = ModelFile.read(other_model_path).hash, open_store(plant)
        release.execute("models promote", "steel", other_model_path)
        wait_for(lambda: release.metric("flawline_model_version") == 2 + 2)
        inspect("SN-0", bearer)
        store.delete(f"models/steel/{promoted.removeprefix('sha256:')}.flawline")
        assert {inspect(f"SN-{number}", bearer).model for number in range(1, 12)} == {promoted}

        page = f"https://{release.pods['console'].endpoint('console')}/"
        with httpx.Client(verify=ssl.create_default_context(cadata=authority.decode()), trust_env=False) as browser:
            assert browser.get(page, timeout=60).status_code == 401
            assert browser.get(page, headers=[bearer], timeout=60).status_code == 200
        wait_for(lambda: release.metric("flawline_parts_total") == 8 + 12)

    assert {pod.process.returncode for pod in release.pods.values()} == {0}
    verdicts = {result["part_id"]: result["verdict"] for result in recorded(plant)}
    from_files = {f"top/{number}.jpg": "NG" if number % 2 else "OK" for number in range(8)}
    assert verdicts == from_files | {f"SN-{number}": "NG" for number in range(12)}
    log = (release.ray.root / "log").read_text()
    assert "missing from the store" not in log
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert {entry["part_id"]: entry["verdict"] for entry in entries if "part_id" in entry} == verdicts


class Deployment(str):
    name = property(str)


@pytest.mark.parametrize(("demand", "wanted"), [(6.2, 7), (3.5, 4), (0, 3), (None, None)])
def test_replicas_follow_the_lag_up_at_once_and_down_one_by_one(demand, wanted):
    reports = {} if demand is None else {"tracker": {"a replica": demand}}
    state = SimpleNamespace(aggregated_metrics=reports, target_num_replicas=4)
    decisions, _ = follow_lag({Deployment("lines"): state, Deployment("tracker"): state})
    assert decisions.get("tracker") == wanted
