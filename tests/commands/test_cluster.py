"""The whole way on Kafka, Ray Serve, MinIO and PostgreSQL, with each service in a process of its own."""

import os
import shutil
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import grpc
import psutil
import pytest
from kafka import KafkaConsumer

import flawline as library
from flawline.v1 import inspection_pb2 as api
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline.v1.results_pb2 import Result
from flawline_services import messages
from flawline_services.evidence import read_evidence
from flawline_services.plant import load_plant
from flawline_services.store import open_store
from tests.helpers import flawline, in_background, json_lines, judgement, printed


@pytest.fixture
def products(parts, model_path, other_model_path, tmp_path):
    """By line, a model and its test images: the public steel and circuit board sets where they can be had."""
    if "FLAWLINE_DATA" not in os.environ:
        return {"a": (model_path, parts / "test"), "b": (other_model_path, parts / "val")}
    sets = {"a": Path(os.environ["FLAWLINE_DATA"], "neu-det"), "b": Path(os.environ["FLAWLINE_DATA"], "deeppcb")}
    for line, folder in sets.items():
        library.train(folder, steps=100).save(tmp_path / f"{line}.flawline")
    return {line: (tmp_path / f"{line}.flawline", folder / "test") for line, folder in sets.items()}


def listening_addresses(pids):
    parents = [psutil.Process(pid) for pid in pids]
    family = {process.pid for parent in parents for process in [parent, *parent.children(recursive=True)]}
    return {each.laddr.ip for each in psutil.net_connections() if each.pid in family and each.status == "LISTEN"}


def test_two_lines_give_one_result_for_each_image_as_inspect_does(
    stack, cluster, write_plant, products, model_path, other_model_path, tmp_path, bad
):
    path = write_plant(cluster)
    text = path.read_text().replace(str(model_path), str(products["a"][0]))
    path.write_text(text.replace(str(other_model_path), str(products["b"][0])))
    plant, expected = load_plant(path), {}
    for line, (model, images) in products.items():
        for image in images.glob("*.jpg"):
            shutil.copy(image, tmp_path / line)
        for name, content in {"empty.jpg": b"", "half.jpg": bad[:4000], "text.jpg": b"hello"}.items():
            (tmp_path / line / name).write_bytes(content)
        for result in json_lines(flawline("inspect", model, ".", "--json", status=1, cwd=tmp_path / line)):
            expected[line, result["source"]] = judgement(result)

    with ExitStack() as running:
        inspection = running.enter_context(in_background("run", path, "--only", "inspection"))
        gateway = running.enter_context(in_background("run", path, "--only", "gateway"))
        client = InspectionServiceStub(running.enter_context(grpc.insecure_channel(printed(gateway, "gateway"))))
        printed(inspection, "bus")
        watch = client.WatchResults(api.WatchResultsRequest(), timeout=200)
        flawline("run", path, "--only", "ingest", "--until-idle", status=1)
        flawline("run", path, "--only", "ingest", "--until-idle")
        results = [response.result for response in islice(watch, len(expected))]
        direct = client.Inspect(api.InspectRequest(line="b", idempotency_key="k", image=bad), timeout=60).result
        assert next(watch).result == direct  # so nothing was recorded twice before it
        servers = [int(file.read_text().split()[0]) for file in stack[0].folder.glob("*.pid")]
        assert listening_addresses([inspection.pid, gateway.pid, *servers]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        ray_processes = psutil.Process(inspection.pid).children(recursive=True)
        assert sum("ServeReplica" in " ".join(process.cmdline()) for process in ray_processes) == 5
    assert inspection.returncode == gateway.returncode == 0

    assert {(result.line, result.source): judgement(messages.to_json(result)) for result in results} == expected
    assert sum(result["verdict"] == "NOT_INSPECTED" for result in expected.values()) == 6
    store = open_store(plant)
    for result in results:
        assert read_evidence(result.image, store) == (tmp_path / result.line / result.source).read_bytes()
        assert result.HasField("annotated") == (messages.VERDICTS[result.verdict] in ("NG", "REVIEW"))
    assert not plant.data.exists()
    options = {"bootstrap_servers": plant.kafka.servers, "auto_offset_reset": "earliest", "consumer_timeout_ms": 3000}
    with KafkaConsumer(f"{plant.kafka.prefix}.verdicts", **options) as topic:
        published = {Result.FromString(record.value).result_id for record in topic}
    assert published == {result.result_id for result in [*results, direct]}
