"""`helm install` and `upgrade` against a real API server, with the operators' CRDs and restricted Pod Security."""

import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import pytest

from tests.deployment.kubernetes import (
    CHART,
    PLANT,
    ROOT,
    TRIAL,
    of_kind,
    pod_templates,
    render,
    run,
    running_api_server,
)

HOOK = "flawline-migrate"
WITHOUT_PROMETHEUS = "--set=prometheus.enabled=false"  # its operator's CRDs are not at hand


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    if "FLAWLINE_CRDS" not in os.environ:
        pytest.skip("FLAWLINE_CRDS does not name a folder with the CRDs of KubeRay and Strimzi")
    home = tmp_path_factory.mktemp("kubernetes")
    with running_api_server(home):
        files = sorted(Path(os.environ["FLAWLINE_CRDS"]).glob("*.yaml.gz"))
        definitions = "\n---\n".join(gzip.decompress(file.read_bytes()).decode() for file in files)
        run("kubectl", "create", "-f", "-", home=home, stdin=definitions)
        run("kubectl", "wait", "--for=condition=established", "--timeout=3m", "crd", "--all", home=home)
        run("kubectl", "apply", "-f", ROOT / "k8s/namespace.yaml", home=home)
        yield home


def get(home, kinds):
    return json.loads(run("kubectl", "get", kinds, "--output=json", home=home).stdout)["items"]


def admit_pods(home, objects, check=True):
    """As their controllers would create them. Only a pod is refused for its security settings."""
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": each["metadata"] | {"name": f"pod-{n}"}, "spec": each["spec"]}
        for n, each in enumerate(pod_templates(objects))
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    return run("kubectl", "create", "--dry-run=server", "-f", "-", home=home, stdin=listed, check=check)


def helm_with_hook(home, *arguments, succeeds=True):
    """Stands in for the Job controller, which tells Helm how the hook has ended."""
    with ThreadPoolExecutor() as pool:
        helm = pool.submit(partial(run, "helm", *arguments, "--timeout=3m", home=home, check=False))
        while not wait([helm], 0.2).done:
            for job in get(home, "jobs"):
                if not job["status"]:
                    now = job["metadata"]["creationTimestamp"]
                    kinds = ["SuccessCriteriaMet", "Complete"] if succeeds else ["FailureTarget", "Failed"]
                    status = {"startTime": now, "conditions": [{"type": kind, "status": "True"} for kind in kinds]}
                    status |= {"completionTime": now, "succeeded": 1} if succeeds else {"failed": 1}
                    patch = ["--subresource=status", "--type=merge", f"--patch={json.dumps({'status': status})}"]
                    run("kubectl", "patch", "job", HOOK, *patch, home=home)
    return helm.result()


def test_a_trial_is_installed_and_upgraded_to_a_plant(home):
    assert not run("kubectl", "apply", "-f", ROOT / "k8s/trial", home=home).stderr
    servers = list(pod_templates(get(home, "statefulsets")))
    for server in servers:
        server["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "from-its-template"}}]
    assert admit_pods(home, servers).stdout.count("created") == 2

    installed = helm_with_hook(home, "install", "flawline", CHART, "--values", TRIAL)
    assert not installed.returncode and "Warning" not in installed.stderr, installed.stderr
    trial = {f"flawline-{name}" for name in ("gateway", "console", "upkeep", "ingest-line-1")}
    assert of_kind(get(home, "deployments"), "Deployment").keys() == trial

    upgrade = ["upgrade", "flawline", CHART, "--values", PLANT, WITHOUT_PROMETHEUS]
    assert helm_with_hook(home, *upgrade, succeeds=False).returncode
    assert of_kind(get(home, "deployments"), "Deployment").keys() == trial

    upgraded = helm_with_hook(home, *upgrade)
    assert not upgraded.returncode and "Warning" not in upgraded.stderr, upgraded.stderr
    stored = get(home, "deployments,rayservices,raycronjobs")
    assert len(stored) == 7 + 1 + 2
    assert admit_pods(home, [stored, of_kind(render(PLANT), "Job")]).stdout.count("created") == 7 + 2 + 4 + 1

    run("helm", "uninstall", "flawline", home=home)
    kept = {each["metadata"]["name"] for each in get(home, "deployments,rayservices,pvc")}
    assert kept == {"models", "incoming", "flawline-ingest-boards"}
    assert len(get(home, "kafkatopics")) == 3


@pytest.mark.parametrize(
    ("template", "right", "wrong", "clue"),
    [
        ("inspection.yaml", "enableInTreeAutoscaling", "enableAutoscaling", "enableAutoscaling"),
        ("topics.yaml", "partitions: 1", "partitions: 0", "partitions"),
        ("topics.yaml", "strimzi.io/v1", "strimzi.io/v1beta2", "no matches for kind"),
        ("_deployment.tpl", "matchLabels:", "matchLabels:\n      other: label", "does not match template"),
    ],
)
def test_a_planted_fault_stops_the_install(home, tmp_path, template, right, wrong, clue):
    file = shutil.copytree(CHART, tmp_path / "chart") / "templates" / template
    file.write_text(file.read_text().replace(right, wrong))
    release = f"r{os.urandom(4).hex()}"
    options = ["--values", TRIAL, "--no-hooks", "--namespace", release, "--create-namespace"]
    done = run("helm", "install", release, tmp_path / "chart", *options, home=home, check=False)
    assert done.returncode and clue in done.stderr, done.stderr


def test_a_planted_privilege_stops_the_pod(home):
    head, _ = pod_templates(of_kind(render(TRIAL), "RayService"))
    head["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in admit_pods(home, head, check=False).stderr
