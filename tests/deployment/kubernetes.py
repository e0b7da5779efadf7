"""Helm, kubectl and a real API server. No kubelet runs, and no operator."""

import json
import os
import secrets
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
import yaml

from flawline_services.stack.programs import conda_programs
from tests.helpers import free_port, wait_for
from tests.servers import skipping_if_unavailable

ROOT = Path(__file__).parents[2]
CHART, TRIAL, PLANT = ROOT / "helm/flawline", ROOT / "k8s/trial-values.yaml", ROOT / "k8s/plant-values.yaml"

_PACKAGES = ("kubernetes-helm=4.2", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")


def program(name):
    with skipping_if_unavailable():
        return conda_programs("kubernetes", _PACKAGES) / name


def run(name, *arguments, home=None, stdin=None, check=True):
    """Never with the kubeconfig of whoever runs the tests."""
    environment = {"HOME": str(home or "/nonexistent"), "KUBECONFIG": str(home / "kubeconfig" if home else os.devnull)}
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


def render(*files, values=None, release="flawline", check=True):
    options = [option for file in (*files, "-") for option in ("--values", file)]
    done = run("helm", "template", release, CHART, *options, stdin=json.dumps(values or {}), check=check)
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each] if check else done


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def pod_templates(value):
    """Wherever they are nested."""
    if isinstance(value, dict) and "containers" in value.get("spec", {}):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from pod_templates(inner)


@contextmanager
def running_api_server(home):
    """For `run` with this `home`."""
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    trustme.CA().private_key_pem.write_to_path(home / "sa.key")
    (home / "tokens.csv").write_text(f'{token},admin,1,"system:masters"\n')
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(home / "certs/apiserver.crt")}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "flawline"}}],
        "current-context": "test",
    }
    (home / "kubeconfig").touch(0o600)
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    commands = {
        "etcd": f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer} "
        f"--initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --data-dir=etcd",
        "kube-apiserver": f"--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --endpoint-reconciler-type=none --cert-dir=certs "
        f"--service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=sa.key "
        "--service-account-signing-key-file=sa.key --token-auth-file=tokens.csv --authorization-mode=RBAC "
        "--disable-admission-plugins=ServiceAccount --service-cluster-ip-range=10.96.0.0/24",
    }
    with ExitStack() as stack:
        for name, options in commands.items():
            log = stack.enter_context((home / f"{name}.log").open("w"))
            process = stack.enter_context(subprocess.Popen([program(name), *options.split()], cwd=home, stderr=log))
            stack.callback(process.kill)

        def is_ready():
            time.sleep(0.3)
            return not run("kubectl", "get", "--raw=/readyz", home=home, check=False).returncode

        wait_for(is_ready, 180)
        yield
