"""What the chart renders, and what it refuses."""

import re
import runpy
import shlex
import tomllib
from importlib.metadata import version

import pytest
import yaml

from flawline_services.plant import load_plant
from flawline_services.plant.retraining import Retraining
from flawline_services.plant.schema import Line
from tests.deployment.kubernetes import CHART, PLANT, ROOT, TRIAL, of_kind, pod_templates, render


def with_line(**keys):
    return {"plant": {"lines": [{"name": "a", "product": "steel"} | keys]}}


def with_source(source):
    return with_line(cameras=[{"name": "top", "source": source}])


def mounts(template):
    return {mount["mountPath"] for mount in template["spec"]["containers"][0]["volumeMounts"]}


def test_the_schema_and_the_versions_are_current():
    generated = runpy.run_path(str(ROOT / "helm/schema.py"))["values_schema"]()
    assert (CHART / "values.schema.json").read_text() == generated, "run 'make schema'"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
    assert yaml.safe_load((CHART / "values.yaml").read_text())["image"]["rayVersion"] == version("ray")


@pytest.mark.parametrize("example", [TRIAL, PLANT], ids=lambda path: path.name)
def test_an_example_gives_a_plant_file_that_loads(example, tmp_path, monkeypatch):
    text = of_kind(render(example), "ConfigMap")["flawline-plant"]["data"]["plant.yaml"]
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "a secret of some length")
    (tmp_path / "plant.yaml").write_text(text)
    plant = load_plant(tmp_path / "plant.yaml")
    assert plant.gateway.needs_tokens and plant.console.needs_tokens and plant.monitoring.needs_token


@pytest.mark.parametrize(
    ("values", "clue"),
    [
        (with_line(dedline_ms=5), "dedline_ms"),
        (with_line(deadline_ms=-1), "/plant/lines/0/deadline_ms"),
        (with_line(name=7), "/plant/lines/0/name"),
        (with_source("/elsewhere"), "ingest.shares"),
        (with_source(0), "rtsp://"),
        (with_source("rtsp://admin:hunter2@camera/main"), "/plant/lines/0/cameras/0/source"),
        ({"plant": {"s3": {"secret_key": "hunter2"}}}, "/plant/s3/secret_key"),
        ({"plant": {"kafka": None}}, "kafka"),
        ({"plant": {"gateway": {"listen": "127.0.0.1:50051"}}}, "plant.gateway.listen"),
        ({"gateway": {"replica": 3}}, "replica"),
        ({"inspection": {"replicas": {"min": 3}}}, "inspection.replicas.min (3)"),
        ({"ingest": {"lines": {"line-2": {}}}}, '"line-2"'),
    ],
)
def test_a_bad_value_is_refused_by_name(values, clue):
    done = render(TRIAL, values=values, check=False)
    assert done.returncode and clue in done.stderr
    assert "hunter2" not in done.stderr


def test_odd_names_stay_text_and_stay_apart():
    names = ["007", "Öl 1", "öl-1", "--only", "$(HOME) 'a' \"b\": {{c}}", "x" * 99 + "1", "x" * 99 + "2"]
    cameras = [{"name": "top", "source": "rtsp://camera/main"}]
    plant = {
        "products": {name: {"model": "/models/m", "retraining": {"schedule": "0 2 * * *"}} for name in names},
        "lines": [{"name": name, "product": name, "cameras": cameras} for name in names],
    }
    objects = render(TRIAL, values={"plant": plant}, release="r" * 53)

    identities = [(each["kind"], each["metadata"]["name"]) for each in objects]
    assert len(set(identities)) == len(identities)
    for kind, name in identities:
        assert re.fullmatch(r"[a-z][a-z0-9-]*[a-z0-9]", name)
        assert len(name) <= {"RayService": 47, "RayCronJob": 36}.get(kind, 63)
    arguments = [each["spec"]["containers"][0].get("args", [""])[-1] for each in pod_templates(objects)]
    assert {f"--line={name.replace('$', '$$')}" for name in names} <= set(arguments)
    jobs = [job["spec"]["jobTemplate"] for job in of_kind(objects, "RayCronJob").values()]
    assert {shlex.split(job["entrypoint"])[-1] for job in jobs} == set(names)

    # The chart repeats these defaults of the plant file.
    (workers,), defaults = jobs[0]["rayClusterSpec"]["workerGroupSpecs"], Retraining()
    assert (workers["replicas"], int(workers["rayStartParams"]["num-cpus"])) == (2, 1)
    assert (defaults.workers, defaults.cpus_per_worker, Line.model_fields["spool_mb"].default) == (2, 1, 2000)


def test_each_pod_gets_what_it_needs_and_no_more():
    objects = render(PLANT)
    templates = {name: each["spec"]["template"] for name, each in of_kind(objects, "Deployment").items()}
    shared = {"/etc/flawline", "/tmp", "/var/lib/flawline", "/secrets/plant-ca"}
    assert {name.removeprefix("flawline-"): mounts(each) - shared for name, each in templates.items()} == {
        **dict.fromkeys(["gateway", "console", "plc"], frozenset(["/tls"])),
        **dict.fromkeys(["ingest-coil-1", "ingest-coil-2"], frozenset(["/cameras/mill"])),
        **dict.fromkeys(["ingest-boards", "upkeep"], frozenset()),
    }
    assert list(of_kind(objects, "PersistentVolumeClaim")) == ["flawline-ingest-boards"]
    for template in pod_templates(objects):
        (container,) = template["spec"]["containers"]
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert ("/models" in mounts(template)) == (container["name"] == "migrate")
    for product, is_gpu in {"board": True, "steel": False}.items():
        _, worker = pod_templates(of_kind(objects, "RayCronJob")[f"flawline-retrain-{product}"])
        (container,) = worker["spec"]["containers"]
        assert container["image"].endswith("-cuda") == ("nvidia.com/gpu" in container["resources"]["limits"]) == is_gpu


def test_behind_a_proxy_that_ends_tls_the_console_needs_no_certificate():
    values = {"plant": {"console": {"tls": None, "tls_proxies": "10.42.0.0/16"}}}
    template = of_kind(render(TRIAL, values=values), "Deployment")["flawline-console"]["spec"]["template"]
    assert "/tls" not in mounts(template)
    assert template["spec"]["containers"][0]["livenessProbe"]["httpGet"]["scheme"] == "HTTP"


def test_a_change_to_one_line_leaves_the_cameras_of_the_others_running():
    lines = yaml.safe_load(PLANT.read_text())["plant"]["lines"]
    lines[0]["deadline_ms"] = 5000
    before, after = (of_kind(render(PLANT, values=each), "Deployment") for each in ({}, {"plant": {"lines": lines}}))
    assert {name for name in before if before[name] == after[name]} == {
        "flawline-ingest-coil-2",
        "flawline-ingest-boards",
    }
