"""Servers that outlive the command that started them, known by the pid files and logs in one folder."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from flawline.errors import FlawlineError

_START_S = 90
_STOP_S = 30


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run(self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None = None) -> None:
        if self._spawn(name, command, environment, user).wait():
            raise self._failure(name)

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None = None) -> None:
        if not self.find(name):
            process = psutil.Process(self._spawn(name, command, environment, user).pid)
            (self._folder / f"{name}.pid").write_text(f"{process.pid} {process.create_time()}")

    def find(self, name: str) -> psutil.Process | None:
        """The start time tells our server from a stranger that has inherited its process id."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, started = (self._folder / f"{name}.pid").read_text().split()
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(started)) < 5 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def wait_for(self, name: str, answers: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_S
        while self.find(name) and time.monotonic() < deadline:
            with suppress(OSError, FlawlineError, psycopg.OperationalError):
                answers()
                return
            time.sleep(0.2)
        raise self._failure(name)

    def stop(self, signals: Mapping[str, int]) -> list[str]:
        """Returns the names of those that were running."""
        running = {name: process for name in signals if (process := self.find(name))}
        for name, process in running.items():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signals[name])
        deadline = time.monotonic() + _STOP_S
        for name, process in running.items():
            while self.find(name):
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.1)
        return list(running)

    def _spawn(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], user: str | None
    ) -> subprocess.Popen[bytes]:
        with (self._folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self._folder,
                env=environment,
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _failure(self, name: str) -> FlawlineError:
        log = self._folder / f"{name}.log"
        last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
        return FlawlineError(f"{name} did not start. The end of {log}:\n{last_lines}")
