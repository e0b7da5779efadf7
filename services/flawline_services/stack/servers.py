"""Starting and stopping the three servers. Their data, logs and secrets live in one folder."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
from filelock import FileLock
from platformdirs import user_data_path

from flawline.errors import FlawlineError
from flawline_services.bus.kafka import connect_admin
from flawline_services.plant.servers import Kafka
from flawline_services.stack.programs import SERVERS, conda_programs, is_root, java_environment, kafka_jars

_PREFERRED_PORTS = {"kafka": 19092, "controller": 19093, "minio": 19000, "postgres": 15432}
_START_S = 90


def default_folder() -> Path:
    return Path("/var/lib/flawline/stack") if is_root() else user_data_path("flawline") / "stack"


class Stack:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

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
                    self._wait_for(name, answers)
            except BaseException:
                self.down()
                raise
        return (
            f"kafka:\n  servers: 127.0.0.1:{ports['kafka']}\n"
            f"s3:\n  endpoint: http://127.0.0.1:{ports['minio']}\n  bucket: flawline\n  access_key: flawline\n"
            f"  secret_key: {self._reference('minio.secret')}\n"
            f"database:\n  url: postgresql://flawline@127.0.0.1:{ports['postgres']}/postgres\n"
            f"  password: {self._reference('postgres.secret')}\n"
            "ray:\n  address: local\n"
        )

    def down(self) -> list[str]:
        """Stop the servers and keep their data. Returns the names of those that were running."""
        running = {name: process for name in ("kafka", "minio", "postgres") if (process := self._process(name))}
        for name, process in running.items():
            with suppress(psutil.NoSuchProcess):
                # On SIGTERM, PostgreSQL would wait for its clients.
                process.send_signal(signal.SIGINT if name == "postgres" else signal.SIGTERM)
        deadline = time.monotonic() + 30
        for name, process in running.items():
            while self._process(name):
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.1)
        return list(running)

    def _kafka(self, jars: Path, port: int, controller: int) -> Callable[[], object]:
        settings = {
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
        (self.folder / "kafka.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = ["java", "-Xmx512m", "-Djava.net.preferIPv4Stack=true", "-cp", f"{jars}/*"]
        environment = java_environment()
        if not (self.folder / "kafka/meta.properties").exists():
            cluster = f"--cluster-id={secrets.token_urlsafe(16)}"
            self._run(
                "kafka", [*java, "kafka.tools.StorageTool", "format", cluster, "-c", "kafka.properties"], environment
            )
        self._start("kafka", [*java, "kafka.Kafka", "kafka.properties"], environment)
        return lambda: connect_admin(Kafka(servers=[f"127.0.0.1:{port}"])).close()

    def _minio(self, programs: Path, port: int) -> Callable[[], object]:
        environment = os.environ | {
            "MINIO_ROOT_USER": "flawline",
            "MINIO_ROOT_PASSWORD": self._kept("minio.secret", secrets.token_hex),
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [str(programs / "minio"), "server", "minio", "--certs-dir=minio-certs", f"--address=127.0.0.1:{port}"]
        self._start("minio", command, environment)
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return lambda: without_proxy.open(f"http://127.0.0.1:{port}/minio/health/cluster", timeout=5).close()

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
            self._run("postgres", [str(programs / "initdb"), *options, str(data)], os.environ, user)
        command = [str(programs / "postgres"), "-D", str(data), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self._start("postgres", command, os.environ, user)
        address = f"postgresql://flawline@127.0.0.1:{port}/postgres"
        return lambda: psycopg.connect(address, password=password, connect_timeout=5).close()

    def _spawn(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None
    ) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _run(self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None = None) -> None:
        if self._spawn(name, command, environment, user).wait():
            raise self._failure(name)

    def _start(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None = None
    ) -> None:
        if not self._process(name):
            process = psutil.Process(self._spawn(name, command, environment, user).pid)
            (self.folder / f"{name}.pid").write_text(f"{process.pid} {process.create_time()}")

    def _process(self, name: str) -> psutil.Process | None:
        """The start time tells our server from a stranger that has inherited its process id."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, started = (self.folder / f"{name}.pid").read_text().split()
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(started)) < 5 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _wait_for(self, name: str, answers: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_S
        while self._process(name) and time.monotonic() < deadline:
            with suppress(OSError, FlawlineError, psycopg.OperationalError):
                answers()
                return
            time.sleep(0.2)
        raise self._failure(name)

    def _failure(self, name: str) -> FlawlineError:
        log = self.folder / f"{name}.log"
        last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
        return FlawlineError(f"{name} did not start. The end of {log}:\n{last_lines}")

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
