"""Kills and pauses every part of a plant in turn, under load, and then accounts for each part.

python -m benchmarks.faults MODEL [--one-pc] [--parts N] [--faults N] [--seed N]

MODEL is one of drawn flanges, such as `flawline demo` makes.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
from kafka import KafkaProducer
from minio import MinioAdmin
from minio.credentials import StaticProvider

from benchmarks.rig import LINES, Rig, family, kill
from flawline_services.stack import Stack

SERVICES = ("ingest", "gateway")
DEPLOYMENTS = ("lines", "preprocess", "detector", "tracker")
SERVERS = ("kafka", "minio", "postgres")
ON_SERVERS = [
    *map(" ".join, itertools.product(("kill", "pause"), (*SERVICES, *DEPLOYMENTS, "ray-head", *SERVERS))),
    *("rebalance", "junk", "fill"),
]


class Saboteur:
    """Each fault returns once its cause is gone, which is when the time to recover starts."""

    def __init__(self, rig: Rig, stack: Stack | None, seed: int, outage_s: tuple[float, float]) -> None:
        self._rig, self._stack, self._rng, self._outage_s = rig, stack, random.Random(seed), outage_s

    def strike(self, fault: str) -> float:
        time.sleep(self._rng.uniform(0, 1))
        verb, *target = fault.split()
        self._back_at = None
        getattr(self, verb)(*target)
        back_at = self._back_at or time.monotonic()
        self._rig.wait_for_new_parts()
        return time.monotonic() - back_at

    def kill(self, target: str) -> None:
        """A Serve deployment is started again by Serve, and the rest by us, as a kubelet would."""
        rig = self._rig
        kill(family(rig.processes["inspection"]) if target == "ray-head" else self._find(target))
        if target in DEPLOYMENTS:
            return
        self._wait()
        self._back_at = time.monotonic()
        if target in SERVERS:
            self._stack.up()
        elif target == "plant":
            rig.start("plant")
        else:
            service = "inspection" if target == "ray-head" else target
            rig.start(service, service)

    def pause(self, target: str) -> None:
        paused = self._find(target)
        for signal in (psutil.Process.suspend, psutil.Process.resume):
            for process in paused:
                with suppress(psutil.NoSuchProcess):
                    signal(process)
            if signal is psutil.Process.suspend:
                self._wait()

    def rebalance(self) -> None:
        """A second worker takes half of the lines, and dies with parts open."""
        self._rig.start("second", "inspection", plant="without-ray.yaml")
        log = self._rig.folder / "second.log"
        while "bus:" not in log.read_text():
            self._rig.wait_for_new_parts()
        self._wait()
        self._rig.wait_for_new_parts()
        kill([self._rig.processes.pop("second")])
        log.unlink()

    def junk(self) -> None:
        kafka = self._rig.plant.kafka
        with closing(KafkaProducer(bootstrap_servers=kafka.servers)) as producer:
            for topic in ("verdicts", *(f"frames.{line}" for line in LINES)):
                producer.send(f"{kafka.prefix}.{topic}", b"\xff" + self._rng.randbytes(200)).get()

    def fill(self) -> None:
        s3 = self._rig.plant.s3
        keys = StaticProvider(s3.access_key, s3.secret_key.get_secret_value())
        admin = MinioAdmin(endpoint=s3.endpoint.removeprefix("http://"), credentials=keys, secure=False)
        admin.bucket_quota_set(s3.bucket, 1)
        self._wait()
        admin.bucket_quota_clear(s3.bucket)

    def _wait(self) -> None:
        time.sleep(self._rng.uniform(*self._outage_s))

    def _find(self, target: str) -> list[psutil.Process]:
        if target in SERVERS:
            return family(psutil.Process(int((self._stack.folder / f"{target}.pid").read_text().split()[0])))
        if target in self._rig.processes:
            return [self._rig.processes[target]]
        found = []
        for process in family(self._rig.processes["inspection"]):
            with suppress(psutil.NoSuchProcess):
                title = " ".join(process.cmdline())
                is_replica = "ServeReplica" in title and f":{target}" in title
                if process.name() in ("gcs_server", "raylet") if target == "ray-head" else is_replica:
                    found.append(process)
        assert found, f"no process is {target}"
        return found


@contextmanager
def running_rig(model: Path, on_servers: bool) -> Iterator[tuple[Rig, Stack | None]]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flawline-rig-")))
        folder.chmod(0o755)  # under root, PostgreSQL runs as another user
        stack = Stack(folder / "stack") if on_servers else None
        if stack:
            cleanup.callback(stack.down)
        rig = cleanup.enter_context(closing(Rig(folder / "plant", model, stack.up() if stack else "")))
        rig.start_plant()
        yield rig, stack


def run(
    model: Path, faults: Iterable[str], parts: int, rate: float, seed: int, outage_s: tuple[float, float]
) -> tuple[dict[str, int], dict[str, list[float]]]:
    """Gives the audit and, for each kind of fault, the seconds that each recovery took."""
    faults, recoveries = list(faults), defaultdict(list)
    with running_rig(model, on_servers="kill plant" not in faults) as (rig, stack):
        rig.send(len(LINES))
        rig.wait_for_new_parts()
        rig.finish()
        rig.send(rate)
        saboteur = Saboteur(rig, stack, seed, outage_s)
        for fault in faults:
            recoveries[fault].append(saboteur.strike(fault))
            print(f"{fault}: {recoveries[fault][-1]:.1f} s, at part {len(LINES) * rig.sent:,}", file=sys.stderr)
        while len(LINES) * rig.sent < parts:
            time.sleep(0.5)
        rig.finish()
        return rig.audit(), recoveries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--one-pc", action="store_true", help="kill `flawline run` at random moments instead")
    parser.add_argument("--parts", type=int, default=100_000, help="at least")
    parser.add_argument("--faults", type=int, default=35)
    parser.add_argument("--rate", type=float, default=120, help="parts a second, over all lines")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    kinds = ["kill plant"] if given.one_pc else random.Random(given.seed).sample(ON_SERVERS, len(ON_SERVERS))
    faults = itertools.islice(itertools.cycle(kinds), given.faults)
    audit, recoveries = run(
        given.model, faults, given.parts, given.rate, given.seed, (0, 1) if given.one_pc else (3, 9)
    )
    print("| Fault | Times | Median s | Longest s |\n|---|---|---|---|")
    for fault, seconds in sorted(recoveries.items()):
        print(f"| {fault} | {len(seconds)} | {statistics.median(seconds):.1f} | {max(seconds):.1f} |")
    print(", ".join(f"{name}: {count:,}" for name, count in audit.items()))
    sys.exit(any(count for name, count in audit.items() if name not in ("parts", "late")))


if __name__ == "__main__":
    main()
