"""A plant of four lines under load, whose processes can be killed, and an audit of what it has recorded.

| Line     | Its numbered parts come as                                                |
|----------|---------------------------------------------------------------------------|
| files    | files in a folder                                                         |
| pairs    | files in two folders, joined by id; the second comes a second later       |
| requests | gRPC requests, repeated until they are answered                           |
| timed    | live frames with a deadline, through the spool (on one PC, gRPC requests) |
"""

import hashlib
import itertools
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from contextlib import closing, suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
from sqlalchemy.exc import SQLAlchemyError

import flawline
from flawline.drawn_parts import draw_part
from flawline.images import encode_jpeg
from flawline.threads import map_ordered
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import InspectRequest, ResultFilter
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_services.backends import open_records
from flawline_services.bus import open_bus
from flawline_services.evidence import read_evidence
from flawline_services.messages import VERDICTS
from flawline_services.plant import load_plant

LINES = ("files", "pairs", "requests", "timed")
DEADLINE_MS = 2000

_TICK_S = 0.1
_FILES_A_FOLDER = 200
_REQUESTS_IN_FLIGHT = 256
_PLANT = """\
products: {{flange: {{model: '{model}'}}}}
gateway: {{listen: 127.0.0.1:{port}}}
lines:
  - {{name: files, product: flange, cameras: [{{name: top, source: files-top}}]}}
  - name: pairs
    product: flange
    parts: {{id_pattern: '(\\d+)[.]jpg', wait_s: 300}}
    cameras: [{{name: top, source: pairs-top}}, {{name: side, source: pairs-side}}]
  - {{name: requests, product: flange}}
  - {{name: timed, product: flange, deadline_ms: {deadline}}}
"""


class Rig:
    def __init__(self, folder: Path, model: Path, servers: str = "") -> None:
        """`servers` is what `flawline stack up` prints. Without it, the plant runs on one PC."""
        self.folder = folder
        for camera in ("files-top", "pairs-top", "pairs-side"):
            (folder / camera).mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            text = _PLANT.format(model=model.absolute(), port=free.getsockname()[1], deadline=DEADLINE_MS)
        (folder / "plant.yaml").write_text(text + servers)
        (folder / "without-ray.yaml").write_text(text + servers.partition("ray:")[0])
        self.plant = load_plant(folder / "plant.yaml")
        rng = np.random.default_rng(0)
        self._images = [encode_jpeg(draw_part(rng, int(number % 10 == 0))[0], 80) for number in range(50)]
        self._verdicts = [result.verdict for result in flawline.load(model).inspect_many(self._images)]
        self.processes: dict[str, psutil.Popen] = {}
        self.sent = 0  # on each line
        self._stop, self._senders = threading.Event(), list[threading.Thread]()

    def start(self, name: str, *only: str, plant: str = "plant.yaml") -> None:
        options = [word for service in only for word in ("--only", service)]
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [sys.executable, "-m", "flawline_cli", "run", self.folder / plant, *options]
            self.processes[name] = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)

    def start_plant(self) -> None:
        for service in ("inspection", "ingest", "gateway", "upkeep") if self.plant.kafka else ():
            self.start(service, service)
        if not self.plant.kafka:
            self.start("plant")

    def send(self, parts_a_second: float) -> None:
        """Until `finish`."""
        first = self.sent
        self._stop.clear()

        def count() -> None:
            began = time.monotonic()
            while not self._stop.wait(_TICK_S):
                self.sent = first + int((time.monotonic() - began) * parts_a_second / len(LINES))

        self._clock = threading.Thread(target=count, daemon=True)
        self._clock.start()
        jobs = [(self._write, "files-top"), (self._write, "pairs-top"), (self._write, "pairs-side", 1.0)]
        jobs += [(self._request, "requests"), (self._publish if self.plant.kafka else self._request, "timed")]
        self._senders = [threading.Thread(target=job, args=[first, *rest], daemon=True) for job, *rest in jobs]
        for sender in self._senders:
            sender.start()

    def wait_for_new_parts(self, seconds: float = 300) -> float:
        """Until each line has recorded a part that is sent from now on, and `timed` one in time. Gives the seconds."""
        began, wanted, waiting = time.monotonic(), self.sent, set(LINES)
        while waiting:
            self._check(began + seconds, f"nothing new from {', '.join(sorted(waiting))}")
            with suppress(SQLAlchemyError, flawline.FlawlineError), open_records(self.plant) as records:
                while waiting and time.monotonic() < began + seconds and not self._ended():
                    for line in list(waiting):
                        latest = records.index.latest(ResultFilter(line=line), 20)
                        if any(_number(result.part_id) >= wanted and not result.late for result in latest):
                            waiting.remove(line)
                    time.sleep(0.2 if waiting else 0)
            time.sleep(0.2 if waiting else 0)
        return time.monotonic() - began

    def finish(self, seconds: float = 300) -> None:
        """Stop sending, and wait until as many parts are recorded as were sent."""
        self._stop.set()
        deadline = time.monotonic() + seconds
        with open_records(self.plant) as records:
            while (
                any(sender.is_alive() for sender in self._senders)
                or records.index.last_position() < len(LINES) * self.sent
            ):
                if time.monotonic() > deadline:
                    return  # the audit says what is missing
                self._check(deadline + 1, "")
                time.sleep(0.2)

    def audit(self) -> dict[str, int]:
        """All but `parts` and `late` should be zero."""
        counts, recorded, indexed = Counter[str](), Counter[tuple[str, int]](), set()
        with open_records(self.plant) as records:

            def faults(result):
                number, verdict = _number(result.part_id), VERDICTS[result.verdict]
                image, expected = self._image(number), self._verdicts[number % len(self._images)]
                whole = len(result.views) == (2 if result.line == "pairs" else 1)
                inspected = whole and not result.late and all(view.HasField("score") for view in result.views)
                readable = False
                with suppress(flawline.FlawlineError):
                    readable = all(read_evidence(view.image, records.store) == image for view in result.views)
                return result, {
                    "late": result.late,
                    "OK without inspection": verdict == "OK" and not inspected,
                    "wrong verdict": verdict != ("NOT_INSPECTED" if result.late else expected),
                    "evidence unreadable": not readable,
                }

            for result, found in map_ordered(faults, records.index.every(ResultFilter())):
                counts.update({name: int(is_so) for name, is_so in found.items()})
                recorded[result.line, _number(result.part_id)] += 1
                indexed.add((result.position, result.result_id, VERDICTS[result.verdict]))
            batches = map_ordered(records.store.get, records.store.keys("results"))
            rows = (json.loads(row) for batch in batches for row in batch.splitlines())
            stored = Counter((row["position"], row["result_id"], row["verdict"]) for row in rows)
        return {
            "parts": len(LINES) * self.sent,
            "lost": sum(part not in recorded for part in itertools.product(LINES, range(self.sent))),
            "two verdicts": sum(count > 1 for count in recorded.values()),
            "store differs from index": len(indexed ^ set(stored)) + stored.total() - len(stored),
            **counts,
        }

    def forget_files(self, before: int) -> None:
        """As a camera's own housekeeping does."""
        for folder in self.folder.glob("*-*/[0-9]*"):
            if (int(folder.name) + 1) * _FILES_A_FOLDER < before:
                shutil.rmtree(folder)

    def close(self) -> None:
        self._stop.set()
        kill([member for process in self.processes.values() for member in family(process)])

    def _ended(self) -> list[str]:
        return [name for name, process in self.processes.items() if process.poll() is not None]

    def _check(self, deadline: float, complaint: str) -> None:
        if (ended := self._ended()) or time.monotonic() > deadline:
            logs = "".join(f"\n{log.name}: {log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))
            raise RuntimeError((f"{ended[0]} has ended" if ended else complaint) + logs)

    def _image(self, number: int) -> bytes:
        return self._images[number % len(self._images)]

    def _numbers(self, first: int, delay_s: float = 0.0):
        """At every tick, the range of those that have become due."""
        seen = deque([first] * round(delay_s / _TICK_S))
        while self._clock.is_alive():
            time.sleep(_TICK_S)
            seen.append(self.sent)
            yield range(first, first := seen.popleft())
        yield range(first, self.sent)

    def _write(self, first: int, camera: str, delay_s: float = 0.0) -> None:
        for number in itertools.chain.from_iterable(self._numbers(first, delay_s)):
            file = self.folder / camera / str(number // _FILES_A_FOLDER) / f"{number}.jpg"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(self._image(number))

    def _request(self, first: int, line: str) -> None:
        soon = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 500)]
        with grpc.insecure_channel(self.plant.gateway.listen, soon) as channel:
            inspect, waiting, calls = InspectionServiceStub(channel).Inspect, deque[int](), {}
            ticks = self._numbers(first)
            while (due := next(ticks, None)) is not None or waiting or calls:
                waiting.extend(due or ())
                time.sleep(_TICK_S if due is None else 0)
                for number in [number for number, call in calls.items() if call.done()]:
                    if calls.pop(number).code() != grpc.StatusCode.OK:
                        waiting.appendleft(number)
                while waiting and len(calls) < _REQUESTS_IN_FLIGHT:
                    number = waiting.popleft()
                    request = InspectRequest(line=line, idempotency_key=str(number), image=self._image(number))
                    calls[number] = inspect.future(request, timeout=30, wait_for_ready=True)

    def _publish(self, first: int, line: str) -> None:
        with closing(open_bus(self.plant, spooling=[line])) as bus:
            for numbers in filter(None, self._numbers(first)):
                frames = [Frame(frame_id=f"live-{n}", line=line, part_id=str(n), image=self._image(n)) for n in numbers]
                for frame in frames:
                    frame.sha256 = hashlib.sha256(frame.image).hexdigest()
                    frame.captured_at.GetCurrentTime()
                bus.publish_frames(line, frames, only_copy=True)
            while any((self.plant.data / "spool").rglob("*.frames")):
                time.sleep(_TICK_S)


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=3)


def _number(part_id: str) -> int:
    return int(Path(part_id).stem)
