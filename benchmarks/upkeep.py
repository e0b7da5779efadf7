"""What background work costs: a shadow model beside a line, and retention in a large store.

python -m benchmarks.upkeep shadow MODEL [--rate 40] [--seconds 30]
python -m benchmarks.upkeep retention [--results 1000000]
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from flawline.drawn_parts import draw_part
from flawline.images import encode_jpeg
from flawline.modelfile import ModelFile
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Evidence, Result, View
from flawline_services.backends import open_backends, open_records
from flawline_services.index.queries import Batch
from flawline_services.plant import Plant, load_plant
from flawline_services.registry import Registry
from flawline_services.retention import forecast, usage
from flawline_services.retention.sweeping import sweep
from flawline_services.shadow import running_shadow, shadow_status
from flawline_services.stages import Stages
from flawline_services.worker import running_workers

PARTS_A_BATCH = 50
WARMING_S = 5


def write_plant(folder: str, model: Path) -> Plant:
    (path := Path(folder) / "plant.yaml").write_text(
        f"products: {{p: {{model: {model}}}}}\nlines: [{{name: a, product: p}}]\nretention: {{ok_days: 30}}\n"
    )
    return load_plant(path)


def line_latency(model: Path, rate: float, seconds: float, with_shadow: bool) -> None:
    rng = np.random.default_rng(0)
    images = [encode_jpeg(draw_part(rng, int(n % 10 == 0))[0]) for n in range(50)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        plant = write_plant(folder, model.resolve())
        backends = stack.enter_context(open_backends(plant))
        stack.enter_context(running_workers(plant, Stages.in_process(plant, backends.store), backends))
        if with_shadow:
            live = ModelFile.read(model)
            twin = ModelFile.pack(replace(live.card, training_data="twin"), live.graph, live.weights)
            Registry(backends.store, "p").add_candidate(twin, live.hash, "", {"passed": True}, b"", "benchmark")
            stack.enter_context(running_shadow(plant, backends))
        began = time.monotonic()
        for n in range(round(rate * (WARMING_S + seconds))):
            time.sleep(max(began + n / rate - time.monotonic(), 0))
            frame = Frame(frame_id=str(n), part_id=str(n), line="a", image=images[n % len(images)])
            frame.captured_at.GetCurrentTime()
            backends.submit("a", [frame], only_copy=False)
        while backends.bus.backlog("a"):
            time.sleep(0.01)
        results, status = list(backends.index.every(ResultFilter())), shadow_status(backends, "p")
    waits = [(each.decided_at.ToNanoseconds() - each.captured_at.ToNanoseconds()) / 1e6 for each in results]
    p50, p99 = np.percentile(waits[round(rate * WARMING_S) :], [50, 99])
    shadow = f"a shadow that judged {status.parts:,}" if status else "no shadow"
    print(f"{len(results):,} parts at {rate:g} a second, {shadow}: p50 {p50:.1f} ms, p99 {p99:.1f} ms")


def retention(count: int) -> None:
    """The results span 29 days, 2% are NG, and the oldest 10,000 expire."""
    now, between = datetime.now(UTC), timedelta(29) / count
    with tempfile.TemporaryDirectory() as folder, open_records(plant := write_plant(folder, Path("unused"))) as records:
        results = []
        for n in range(count):
            at, place = now - timedelta(29) + n * between, n % PARTS_A_BATCH
            if not place:
                records.store.put(key := f"evidence/a/{at:%Y-%m-%d/%H}/{n}.zip", bytes(100 * PARTS_A_BATCH))
            view = View(image=Evidence(key=key, offset=100 * place, length=100))
            verdict = VERDICT_OK if place else VERDICT_NG
            results.append(Result(result_id=str(n), part_id=str(n), line="a", verdict=verdict, views=[view]))
            results[-1].decided_at.FromDatetime(at)
            if len(results) == 5000 or n == count - 1:
                records.index.record("a", Batch(results))
                results = []
        later = now + timedelta(1) + 10_000 * between
        for what, work in {
            "first survey of the store": lambda: list(usage.survey(records, now)),
            "first sweep, which fills the ledger": lambda: list(sweep(plant, records, now)),
            "sweep with nothing to expire": lambda: list(sweep(plant, records, now)),
            "sweep of 10,000 parts": lambda: list(sweep(plant, records, later)),
            "forecast": lambda: forecast(plant, records),
        }.items():
            began, cpu = time.perf_counter(), time.process_time()
            work()
            wall_ms, cpu_ms = 1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu)
            print(f"{count:,} results, {what}: {wall_ms:,.0f} ms, {cpu_ms:,.0f} ms of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["shadow", "retention"])
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--rate", type=float, default=40)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--results", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.what == "retention":
        retention(options.results)
    else:
        for with_shadow in (False, True):
            line_latency(options.model, options.rate, options.seconds, with_shadow)
