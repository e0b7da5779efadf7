"""A chart's containers as local processes on the real servers, each with only its own mounts and address."""

import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
import httpx
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deployment.kubernetes import TRIAL, of_kind, pod_templates, render
from tests.helpers import COMMAND, flawline, wait_for

_OTHER_OWNERS = ("Job", "RayService", "RayCronJob")
_PATHS = r"(?<![\w/])(?=/(etc/flawline|var/lib/flawline|models|cameras|tls|secrets)\b)"

_http = httpx.Client(verify=False, trust_env=False, timeout=60)  # as the kubelet asks


class Pod:
    def __init__(self, template, root, volumes, secret):
        (self.container,), self.root = template["spec"]["containers"], root
        self.address = "127.{}.{}.{}".format(*(random.SystemRandom().randint(1, 254) for _ in range(3)))
        sources = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        for mount in self.container["volumeMounts"]:
            self._mount(root / mount["mountPath"].lstrip("/"), sources[mount["name"]], volumes)
        self.plant_file = root / "etc/flawline/plant.yaml"
        given = {each["name"]: each.get("value", "1") for each in self.container["env"]}  # the other is its CPUs
        self.environment = os.environ | secret | given
        if "FLAWLINE_LOG_FILE" in given:
            self.environment["FLAWLINE_LOG_FILE"] = str(root / "log")

    def local(self, text):
        text = re.sub(_PATHS, str(self.root), text)
        return text.replace("0.0.0.0:", f"{self.address}:").replace("address: auto", "address: local")

    def start(self, stack, *command):
        log = stack.enter_context((self.root / "log").open("a"))
        command = command or [*COMMAND, *map(self.local, self.container["args"])]
        process = subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=log)
        self.process = stack.enter_context(process)
        stack.callback(process.terminate)

    def endpoint(self, name):
        return next(
            f"{self.address}:{each['containerPort']}" for each in self.container["ports"] if each["name"] == name
        )

    def passes(self, name):
        assert self.process.poll() is None, (self.root / "log").read_text()
        probe = self.container[name]
        time.sleep(0.1)
        with suppress(httpx.TransportError, grpc.RpcError):
            if asked := probe.get("httpGet"):
                url = f"{asked.get('scheme', 'HTTP')}://{self.endpoint(asked['port'])}{asked['path']}"
                return _http.get(url).is_success
            with grpc.insecure_channel(f"{self.address}:{probe['grpc']['port']}") as channel:
                answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
                return answer.status == answer.SERVING

    def _mount(self, path, source, volumes):
        path.parent.mkdir(parents=True, exist_ok=True)
        if shared := source.get("persistentVolumeClaim") or source.get("secret"):
            path.symlink_to(volumes[shared.get("claimName") or shared["secretName"]])
            return
        path.mkdir()
        if "configMap" in source:
            for name, text in volumes[source["configMap"]["name"]]["data"].items():
                (path / name).write_text(self.local(text))


def values_for(cluster):
    """The trial's, with two lines, a PLC and the servers of the tests. Returns their passwords too."""
    servers = yaml.safe_load(cluster.partition("ray:")[0])
    secret = {"METRICS_TOKEN": "a-token-of-sixteen"}
    for section, key, name in (("s3", "secret_key", "S3_SECRET_KEY"), ("database", "password", "DATABASE_PASSWORD")):
        secret[name] = Path(servers[section].pop(key).removeprefix("${file:")[:-1]).read_text()
    lines = [
        {"name": "a", "product": "steel", "cameras": [{"name": "top", "source": "/cameras/incoming"}]},
        {"name": "b", "product": "steel", "deadline_ms": 600_000},
    ]
    tls = {"certificate": "/tls/tls.crt", "key": "/tls/tls.key"}
    plant = servers | {
        "products": {"steel": {"retraining": {"schedule": "0 2 * * *"}}},
        "lines": lines,
        "plc": {"lines": ["b"], "opcua": {"listen": "0.0.0.0:4840", "user": "plc", "password": "${PLC}", "tls": tls}},
        **{name: {"require_tokens": True} for name in ("gateway", "console")},  # as they do away from loopback
    }
    inspection = {"replicas": {"max": 2}, "lagPerReplica": 5, "upAfterSeconds": 1}
    return {"plant": plant, "inspection": inspection}, secret | {"PLC": "a password"}


class Release:
    """The pods of a rendered chart. Ray's head and workers are one."""

    def __init__(self, cluster, folder, model_path):
        values, self.secret = values_for(cluster)
        self.objects, self.authority = render(TRIAL, values=values), trustme.CA(key_type=trustme.KeyType.RSA)
        self.volumes = {name: folder / name for name in ("models", "incoming", "flawline-tls")}
        for volume in self.volumes.values():
            volume.mkdir()
        self.volumes |= of_kind(self.objects, "ConfigMap")
        self.hook, self.ray, self.trainer = (self._pod(folder / kind, self.only(kind)) for kind in _OTHER_OWNERS)
        deployments = of_kind(self.objects, "Deployment").items()
        self.pods = {name.removeprefix("flawline-"): self._pod(folder / "pods" / name, of) for name, of in deployments}
        self._report = folder / "serve.json"

        addresses = [pod.address for pod in self.pods.values()]
        certificate = self.authority.issue_cert(*addresses, key_type=trustme.KeyType.RSA)
        certificate.cert_chain_pems[0].write_to_path(self.volumes["flawline-tls"] / "tls.crt")
        certificate.private_key_pem.write_to_path(self.volumes["flawline-tls"] / "tls.key")
        (self.volumes["models"] / "steel.flawline").write_bytes(model_path.read_bytes())

    def only(self, kind):
        (found,) = of_kind(self.objects, kind).values()
        return found

    def start(self, stack):
        config = yaml.safe_load(self.ray.local(self.only("RayService")["spec"]["serveConfigV2"]))
        # No second pod will come, so the detector may have its second replica here.
        config["applications"][0]["deployments"] = [{"name": "detector-steel", "max_replicas_per_node": 2}]
        self.ray.start(stack, sys.executable, Path(__file__).with_name("ray_node.py"), json.dumps(config), self._report)
        for pod in self.pods.values():
            pod.start(stack)
        for pod in self.pods.values():
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                wait_for(partial(pod.passes, probe), 180)
        wait_for(lambda: self.running("lines"), 240)

    def deployments(self):
        assert self.ray.process.poll() is None, (self.ray.root / "log").read_text()
        application = json.loads(self._report.read_text()) if self._report.exists() else {}
        assert application.get("status") != "DEPLOY_FAILED", application
        return application.get("deployments", {})

    def running(self, deployment):
        replicas = self.deployments().get(deployment, {}).get("replicas", [])
        return [replica["pid"] for replica in replicas if replica["state"] == "RUNNING"]

    def execute(self, command, *arguments):
        """Like `kubectl exec` in the upkeep pod."""
        upkeep = self.pods["upkeep"]
        return flawline(*command.split(), upkeep.plant_file, *arguments, env=upkeep.environment).stdout.strip()

    def metric(self, name):
        url = f"http://{self.pods['upkeep'].endpoint('monitoring')}/metrics"
        text = _http.get(url, headers={"Authorization": f"Bearer {self.secret['METRICS_TOKEN']}"}).text
        return sum(map(float, re.findall(rf"^{name}{{.*}} (.*)", text, re.MULTILINE)))

    def _pod(self, root, owner):
        *_, template = pod_templates(owner)
        return Pod(template, root, self.volumes, self.secret)
