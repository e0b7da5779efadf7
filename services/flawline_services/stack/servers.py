"""Starting and stopping the three servers. Their data, logs and secrets live in one folder."""

import json
import os
import secrets
import shutil
import signal
import socket
import ssl
import urllib.request
from collections.abc import Callable
from pathlib import Path

import psycopg
from filelock import FileLock
from platformdirs import user_data_path

from flawline_services.bus.kafka import connect_admin
from flawline_services.plant.servers import Kafka
from flawline_services.stack.certificates import Certificates
from flawline_services.stack.processes import Processes
from flawline_services.stack.programs import SERVERS, conda_programs, is_root, java_environment, kafka_jars

_PREFERRED_PORTS = {"kafka": 19092, "controller": 19093, "minio": 19000, "postgres": 15432}


def default_folder() -> Path:
    return Path("/var/lib/flawline/stack") if is_root() else user_data_path("flawline") / "stack"


class Stack:
    def __init__(self, folder: Path, certificates: Certificates | None = None) -> None:
        """With `certificates` the servers take only TLS, and Kafka a login. A folder's first start settles it."""
        self.folder, self._certificates = folder.absolute(), certificates
        self.processes = Processes(self.folder)

    def up(self) -> str:
        """Start whatever is not running. Returns the lines to add to a plant file."""
        programs, jars = conda_programs("servers", SERVERS), kafka_jars()
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            ports = json.loads(self._kept("ports.json", _choose_ports))
            try:
                ready = {
                    "kafka": self._kafka(jars, ports["kafka"], ports["controller"]),
                    "minio": self._minio(programs, ports["minio"]),
                    "postgres": self._postgres(programs, ports["postgres"]),
                }
                for name, answers in ready.items():
                    self.processes.wait_for(name, answers)
            except BaseException:
                self.down()
                raise
        tls = login = ""
        if self._certificates:
            tls = f"  tls: {{ca: {json.dumps(str(self._certificates.ca))}}}\n"
            login = f"  sasl: {{username: flawline, password: {self._reference('kafka.secret')}}}\n"
        return (
            f"kafka:\n  servers: 127.0.0.1:{ports['kafka']}\n{tls}{login}"
            f"s3:\n  endpoint: {self._minio_at(ports['minio'])}\n  bucket: flawline\n  access_key: flawline\n"
            f"  secret_key: {self._reference('minio.secret')}\n{tls}"
            f"database:\n  url: postgresql://flawline@127.0.0.1:{ports['postgres']}/postgres\n"
            f"  password: {self._reference('postgres.secret')}\n{tls}"
            "ray:\n  address: local\n"
        )

    def down(self) -> list[str]:
        """Stop the servers and keep their data. Returns the names of those that were running."""
        # On SIGTERM, PostgreSQL would wait for its clients.
        return self.processes.stop({"kafka": signal.SIGTERM, "minio": signal.SIGTERM, "postgres": signal.SIGINT})

    def _kafka(self, jars: Path, port: int, controller: int) -> Callable[[], object]:
        settings: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": "kafka",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        client: dict[str, object] = {"servers": f"127.0.0.1:{port}"}
        formatting = [f"--cluster-id={secrets.token_urlsafe(16)}", "-c", "kafka.properties"]
        if self._certificates:
            password = self._kept("kafka.secret", secrets.token_hex)
            settings |= self._certificates.kafka_settings(self.folder, password)
            formatting += [f"--add-scram=SCRAM-SHA-{bits}=[name=flawline,password={password}]" for bits in (256, 512)]
            client |= {
                "tls": {"ca": str(self._certificates.ca)},
                "sasl": {"username": "flawline", "password": password},
            }
        (self.folder / "kafka.properties").touch(mode=0o600)
        (self.folder / "kafka.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = ["java", "-Xmx512m", "-Djava.net.preferIPv4Stack=true", "-cp", f"{jars}/*"]
        environment = java_environment()
        if not (self.folder / "kafka/meta.properties").exists():
            self.processes.run("kafka", [*java, "kafka.tools.StorageTool", "format", *formatting], environment)
        self.processes.start("kafka", [*java, "kafka.Kafka", "kafka.properties"], environment)
        return lambda: connect_admin(Kafka.model_validate(client, context={"folder": self.folder})).close()

    def _minio(self, programs: Path, port: int) -> Callable[[], object]:
        environment = os.environ | {
            "MINIO_ROOT_USER": "flawline",
            "MINIO_ROOT_PASSWORD": self._kept("minio.secret", secrets.token_hex),
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [str(programs / "minio"), "server", "minio", "--certs-dir=minio-certs", f"--address=127.0.0.1:{port}"]
        if self._certificates:
            self._certificates.copy_to(self.folder / "minio-certs", "public.crt", "private.key")
        self.processes.start("minio", command, environment)
        trust = ssl.create_default_context(cafile=self._certificates.ca if self._certificates else None)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        return lambda: direct.open(f"{self._minio_at(port)}/minio/health/cluster", timeout=5).close()

    def _minio_at(self, port: int) -> str:
        return f"{'https' if self._certificates else 'http'}://127.0.0.1:{port}"

    def _postgres(self, programs: Path, port: int) -> Callable[[], object]:
        password = self._kept("postgres.secret", secrets.token_hex)
        data, user = self.folder / "postgres", "nobody" if is_root() else None
        if not (data / "PG_VERSION").exists():
            data.mkdir(mode=0o700, exist_ok=True)
            if user:
                shutil.chown(data, user)
                shutil.chown(self.folder / "postgres.secret", user)
            options = [
                "--username=flawline",
                "--pwfile=postgres.secret",
                "--auth=scram-sha-256",
                "--no-locale",
                "-E",
                "UTF8",
            ]
            self.processes.run("postgres", [str(programs / "initdb"), *options, str(data)], os.environ, user)
            if self._certificates:
                self._certificates.secure_postgres(data, user)
        command = [str(programs / "postgres"), "-D", str(data), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self.processes.start("postgres", command, os.environ, user)
        address = f"postgresql://flawline@127.0.0.1:{port}/postgres"
        return lambda: psycopg.connect(address, password=password, connect_timeout=5).close()

    def _kept(self, name: str, make: Callable[[], str]) -> str:
        """A value that is made at the first start, and that only this user can read."""
        file = self.folder / name
        if not file.exists():
            file.touch(mode=0o600)
            file.write_text(make())
        return file.read_text()

    def _reference(self, name: str) -> str:
        return json.dumps(f"${{file:{self.folder / name}}}", ensure_ascii=False)


def _choose_ports() -> str:
    sockets = {name: socket.socket() for name in _PREFERRED_PORTS}
    for name, held in sockets.items():
        try:
            held.bind(("127.0.0.1", _PREFERRED_PORTS[name]))
        except OSError:
            held.bind(("127.0.0.1", 0))
    ports = {name: held.getsockname()[1] for name, held in sockets.items()}
    for held in sockets.values():
        held.close()
    return json.dumps(ports)
