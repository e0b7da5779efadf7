"""The products' retraining schedules, while `flawline run` is at work."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from flawline_services.plant import Plant
from flawline_services.retrying import running_loop

log = logging.getLogger(__name__)

_POLL_S = 0.5  # the clock may be set, or the machine may sleep, during a long wait
_STOPPING_S = 20.0
_LOWEST_PRIORITY = 19


@contextmanager
def running_schedule(plant_file: Path, plant: Plant) -> Iterator[None]:
    """One product is retrained at a time. One that falls due meanwhile waits for its turn."""
    with running_loop("The retraining schedule", partial(_follow, plant_file.absolute(), plant)):
        yield


def _follow(plant_file: Path, plant: Plant, stop: threading.Event) -> None:
    due = {name: product.retraining.next_run(_now()) for name, product in plant.products.items()}
    while (coming := [(at, name) for name, at in due.items() if at]) and not stop.wait(_POLL_S):
        at, name = min(coming)
        if at <= _now():
            _retrain(plant_file, name, stop)
            due[name] = plant.products[name].retraining.next_run(_now())


def _retrain(plant_file: Path, product: str, stop: threading.Event) -> None:
    """In a process of its own, which gets only the processor time that inspection leaves."""
    log.info('Retraining "%s", as scheduled.', product)
    with subprocess.Popen(
        [sys.executable, "-m", "flawline_cli", "retrain", "--by", "schedule", "--", str(plant_file), product],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"OMP_WAIT_POLICY": "PASSIVE"},  # or torch's threads spin while one of them waits for a core
        creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
    ) as process:
        if os.name == "posix":  # before it has threads or children, which inherit this
            os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
        relay = threading.Thread(target=_relay, args=[process, product], daemon=True)
        relay.start()
        while process.poll() is None and not stop.wait(_POLL_S):
            pass
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOPPING_S)
        process.kill()
        relay.join(_STOPPING_S)
    if process.returncode and not stop.is_set():
        log.warning('The scheduled retraining of "%s" failed with status %d.', product, process.returncode)


def _relay(process: "subprocess.Popen[str]", product: str) -> None:
    for line in process.stdout or ():
        if line.strip():
            log.info("%s: %s", product, line.rstrip())


def _now() -> datetime:
    return datetime.now(UTC)
