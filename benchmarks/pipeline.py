"""What the platform adds to a model: rates, processor time, memory and latency of a running plant.

python -m benchmarks.pipeline MODEL IMAGES [ROW...] [--count N] [--rounds N]

| Row           | Measures                                                                        |
|---------------|---------------------------------------------------------------------------------|
| folder        | `flawline run` on one PC beside `inspect_many`, with one line and with four      |
| kafka         | a backlog on Kafka, recorded through Ray Serve, beside the stock composition     |
| grpc          | requests to one PC, at half of what it can take                                  |
| grpc-servers  | the same through Kafka, Ray Serve, MinIO and PostgreSQL                          |
"""

import argparse
import asyncio
import itertools
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import grpc
import numpy as np
import psutil

import flawline
from benchmarks.faults import SERVERS
from benchmarks.figures import show
from benchmarks.rig import family, kill
from flawline.images import find_images
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import InspectRequest
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_services.backends import open_backends, open_records
from flawline_services.plant import load_plant
from flawline_services.stack import Stack

_CLIENTS = 32  # requests in flight while the capacity is measured
_STOCK_SHARE = 4  # the stock composition gets this many times fewer frames


class Bench:
    def __init__(self, arguments, cleanup):
        self.model, self.count, self.rounds = arguments.model.absolute(), arguments.count, range(arguments.rounds)
        self.files, self.cleanup = list(find_images(arguments.images)), cleanup
        self.images = [file.read_bytes() for file in self.files]
        self.scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flawline-pipeline-")))
        self.scratch.chmod(0o755)  # under root, PostgreSQL runs as another user

    @cached_property
    def alone(self):
        """The rates of `inspect_many`, and its CPU milliseconds a frame."""
        model, rates, costs = flawline.load(self.model), [], []
        for _ in self.rounds:
            began, spent = time.perf_counter(), time.process_time()
            results = model.inspect_many(itertools.islice(itertools.cycle(self.files), self.count))
            rejected = sum(result.verdict != "OK" for result in results)
            rates.append(self.count / (time.perf_counter() - began))
            costs.append(1000 * (time.process_time() - spent) / self.count)
        show(f"inspect_many, {rejected / self.count:.0%} not OK", rates, "frames/s")
        show("  processor time", costs, "ms a frame", digits=2)
        return rates, costs

    @cached_property
    def servers(self):
        self.stack = Stack(self.scratch / "stack")
        self.cleanup.callback(self.stack.down)
        return self.stack.up()

    def plant(self, lines, servers=""):
        with socket.create_server(("127.0.0.1", 0)) as free:
            text = f"gateway: {{listen: 127.0.0.1:{free.getsockname()[1]}}}\ndata: data-{uuid.uuid4().hex}\n"
        file = self.scratch / "plant.yaml"
        file.write_text(f"{text}products: {{p: {{model: '{self.model}'}}}}\nlines: [{', '.join(lines)}]\n{servers}")
        return file

    def folder(self):
        against, folders = self.alone[0], [self.scratch / "incoming" / name for name in "abcd"]
        for number, file in zip(range(self.count), itertools.cycle(self.files)):
            folders[number % 4].mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folders[number % 4] / f"{number}{file.suffix}")
        for sources in ([folders[0].parent], folders):
            lines = [f"{{name: {one.name}, product: p, cameras: [{{name: top, source: '{one}'}}]}}" for one in sources]
            rates, peaks = [], []
            for _ in self.rounds:
                with running(file := self.plant(lines)) as process, open_records(load_plant(file)) as r:
                    rates.append(watch(r.index.last_position, self.count, [process])[0])
                    peaks.append(peak_mb(process))
                shutil.rmtree(load_plant(file).data)
            show(f"flawline run, {len(sources)} line(s)", rates, "frames/s", against)
            show("  peak memory", peaks, "MB")

    def kafka(self):
        from benchmarks.stock import RESULTS, recorded_by_stock

        model_ms, file = statistics.median(self.alone[1]), self.plant(["{name: a, product: p}"], self.servers)
        servers = [psutil.Process(int((self.stack.folder / f"{name}.pid").read_text().split()[0])) for name in SERVERS]
        with open_backends(plant := load_plant(file)) as backends:

            def drain(process, recorded, count, line="a"):
                """The first round warms everything up. The consumer is held while its backlog is written."""
                backends.submit(line, self.frames(line, 1), only_copy=False)
                wait_for(recorded, process)
                for _ in range(1 + len(self.rounds)):
                    wait_for(lambda: not backends.bus.backlog(line), process)
                    before = recorded()
                    with held(process):
                        for start in range(0, count, 500):
                            backends.submit(line, self.frames(line, min(500, count - start)), only_copy=False)
                    yield watch(lambda before=before: recorded() - before, count, [process, *servers])

            RESULTS.create(backends.index.engine)
            with running(file, module="benchmarks.stock") as process:
                _, *stock = drain(process, lambda: recorded_by_stock(backends.index), self.count // _STOCK_SHARE)
            with running(file, "--only", "inspection", "--only", "upkeep") as process:
                _, *ours = drain(process, backends.index.last_position, self.count)
        for name, rounds in (("Stock composition", stock), (f"Flawline on {plant.ray.address} Ray", ours)):
            show(name, [rate for rate, _ in rounds], "frames/s", [rate for rate, _ in stock])
            show("  processor time beyond the model's", [cost - model_ms for _, cost in rounds], "ms a frame", digits=2)

    def frames(self, line, count):
        frames = []
        for image in itertools.islice(itertools.cycle(self.images), count):
            frames.append(Frame(frame_id=(name := uuid.uuid4().hex), line=line, part_id=name, image=image))
            frames[-1].captured_at.GetCurrentTime()
        return frames

    def grpc(self, servers=""):
        with running(file := self.plant(["{name: a, product: p}"], servers)):
            asyncio.run(self.requests(load_plant(file).gateway.listen, "on servers" if servers else "on one PC"))

    def grpc_servers(self):
        self.grpc(self.servers)

    async def requests(self, address, where):
        async with grpc.aio.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 500)]) as channel:
            inspect, images = InspectionServiceStub(channel).Inspect, itertools.cycle(self.images)

            async def ask(due):
                """Counts from when the request was due, so that a stalled client hides nothing."""
                request = InspectRequest(line="a", idempotency_key=uuid.uuid4().hex, image=next(images))
                await inspect(request, timeout=120, wait_for_ready=True)
                return 1000 * (time.perf_counter() - due)

            async def in_turn(seconds):
                until, taken = time.perf_counter() + seconds, []
                while time.perf_counter() < until:
                    taken.append(await ask(time.perf_counter()))
                return taken

            async def paced(rate, seconds):
                began, calls = time.perf_counter(), []
                for due in began + np.arange(0, seconds, 1 / rate):
                    await asyncio.sleep(due - time.perf_counter())
                    calls.append(asyncio.create_task(ask(due)))
                return await asyncio.gather(*calls)

            await ask(0)
            for seconds in (2, 4):  # the first is a warm-up
                capacity = sum(map(len, await asyncio.gather(*(in_turn(seconds) for _ in range(_CLIENTS))))) / seconds
            serial = len(await in_turn(3)) / 3
            print(f"gRPC {where}: {serial:.0f} requests/s in turn, {capacity:.0f} from {_CLIENTS} clients")
            for rate in (serial / 2, capacity / 2):
                rounds = [np.percentile(await paced(rate, 5), [50, 99]) for _ in self.rounds]
                for name, values in zip(("median", "99th percentile"), np.transpose(rounds), strict=True):
                    show(f"  at {rate:.0f} a second, {name}", values, "ms", digits=1)


@contextmanager
def running(plant_file, *options, module="flawline_cli"):
    command = [sys.executable, "-m", module, *["run"] * (module == "flawline_cli"), plant_file, *options]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        members = family(process)
        with suppress(psutil.Error):
            process.terminate()
            process.wait(20)
        kill(members)


@contextmanager
def held(process):
    """Only the process that reads from Kafka, since Ray would take a long silence of all for their death."""
    readers = [each for each in family(process) if ":lines" in " ".join(each.cmdline())] or [process]
    for reader in readers:
        reader.suspend()
    yield
    for reader in readers:
        reader.resume()


def wait_for(condition, process):
    while not condition():
        if process.poll() is not None and not condition():
            raise RuntimeError(f"{process.args} has ended")
        time.sleep(0.02)


def watch(recorded, count, processes):
    """From the first recorded batch to the last: frames a second, and the processes' CPU milliseconds a frame."""
    wait_for(recorded, processes[0])
    members = [member for process in processes for member in family(process)]
    first, began, spent = recorded(), time.perf_counter(), cpu_seconds(members)
    wait_for(lambda: recorded() >= count, processes[0])
    return (count - first) / (time.perf_counter() - began), 1000 * (cpu_seconds(members) - spent) / (count - first)


def cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def peak_mb(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("rows", nargs="*", default=["folder", "kafka", "grpc", "grpc-servers"])
    parser.add_argument("--count", type=int, default=8000, help="frames for each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with ExitStack() as cleanup:
        bench = Bench(arguments, cleanup)
        for row in arguments.rows:
            getattr(bench, row.replace("-", "_"))()


if __name__ == "__main__":
    main()
