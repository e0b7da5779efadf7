"""The console's page times over a million results, and what an open console costs a line.

Usage: python -m benchmarks.console MODEL [--results N] [--stack DIR] [--keep DIR]

MODEL knows the demo's drawn parts. DIR is a folder for `flawline stack`, whose PostgreSQL is measured beside SQLite.
"""

import argparse
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from playwright.sync_api import sync_playwright

from flawline.drawn_parts import draw_part
from flawline.images import encode_jpeg
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, VERDICT_REVIEW, Result
from flawline_services.index import open_index
from flawline_services.index.queries import Batch
from flawline_services.plant import load_plant

COMMAND = [sys.executable, "-m", "flawline_cli", "run"]
LINES = ["line-1", "line-2", "line-3", "line-4"]
LOT_SIZE = 2000
BATCH = 5000
LOADS = 5  # of each page
SPELL_S = 4.0  # for which the console is open or closed
REFRESH_S = 2.0  # as in lines.js
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def write_plant(folder, model, extra=""):
    (folder / "incoming").mkdir(parents=True, exist_ok=True)
    lines = [f"  - {{name: {line}, product: flange, cameras: [{{name: top}}]}}\n" for line in LINES]
    lines[0] = lines[0].replace("name: top", "name: top, source: ./incoming")
    (folder / "plant.yaml").write_text(
        f"products: {{flange: {{model: {model}}}}}\nlines:\n{''.join(lines)}"
        "shifts: {time_zone: Europe/Berlin, starts: {early: 06:00, late: 14:00, night: 22:00}}\n"
        "gateway: {listen: 127.0.0.1:0}\nconsole: {listen: 127.0.0.1:0}\n" + extra
    )
    return folder / "plant.yaml"


def draw_parts(folder, count):
    """One in ten has defects. Files that differ only in their name are different parts."""
    rng = np.random.default_rng(0)
    pictures = [encode_jpeg(draw_part(rng, 0 if n % 10 else 1 + n % 3)[0]) for n in range(200)]
    for n in range(count):
        file = folder / f"{n:06}.jpg"
        file.hardlink_to(folder / f"{n % 200:06}.jpg") if n >= 200 else file.write_bytes(pictures[n])


def fill(plant_file, count, days):
    """Copies of 200 really inspected parts, spread over the lines and the past days. One part in fifty is for review,
    and most of those have had it."""
    rng = np.random.default_rng(1)
    with closing(open_index(load_plant(plant_file))) as index:
        if index.last_position() < 200:
            draw_parts(plant_file.parent / "incoming", 200)
            subprocess.run([*COMMAND, plant_file, "--until-idle"], check=True, capture_output=True)
        real = index.at(range(1, 201))
        now_us = real[0].decided_at.ToMicroseconds()
        for start in range(index.last_position() + 1, count + 1, BATCH):
            results, notes = [], []
            for position in range(start, min(start + BATCH, count + 1)):
                result = Result()
                result.CopyFrom(real[int(rng.random() * len(real))])
                result.position, result.result_id, result.part_id = position, uuid.uuid4().hex, f"SN{position:07}"
                result.line = LINES[position % len(LINES)]
                result.lot = f"L{position // (LOT_SIZE * len(LINES))}-{result.line[-1]}"
                result.decided_at.FromMicroseconds(at_us := now_us - round(days * 86400e6 * (1 - position / count)))
                result.captured_at.FromMicroseconds(at_us - 20_000)
                if result.defects and rng.random() < 0.2:
                    result.verdict = VERDICT_REVIEW
                    if position < 0.98 * count:
                        review = {"verdict": VERDICT_OK if position % 3 else VERDICT_NG}
                        about = {"line": result.line, "product": result.product, "result_id": result.result_id}
                        notes.append(Note(note_id=str(position), at=result.decided_at, review=review, **about))
                results.append(result)
            index.restore(Batch(results, notes=notes))
        if index.engine.name == "postgresql":
            with index.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql("VACUUM ANALYZE")  # which a server has done by the time it holds a year
        return index.at(range(count // 2, count // 2 + 1))[0]


@contextmanager
def running(plant_file):
    with subprocess.Popen([*COMMAND, plant_file], stdout=subprocess.PIPE, text=True) as run:
        try:
            url = next(line.split()[1] for line in run.stdout if line.startswith("console: "))
            with httpx.Client(base_url=url, timeout=60, follow_redirects=True, trust_env=False) as client:
                client.get("/healthz")  # the first visitor waits for the web libraries to load
                yield client
        finally:
            run.send_signal(signal.SIGINT)


def pages(part):
    return [
        "/",
        *(f"/quality?{query}" for query in ("", "period=month", "period=year", "period=year&shift=night")),
        *(f"/quality?period=year&{query}" for query in ("line=line-2", f"lot={part.lot}")),
        "/quality/yield.csv?period=year",
        *(f"/search?{query}" for query in ("", f"serial={part.part_id}", "serial=SN00", f"lot={part.lot}")),
        *(f"/search?{query}" for query in ("verdict=NG&class=pit&line=line-3", f"model={part.model}")),
        *(f"/search?{query}" for query in ("verdict=OK&class=pit", f"until={part.decided_at.ToDatetime():%FT%R}")),
        *(f"/parts/{part.result_id}{page}" for page in ("", "/complaint")),
        *(f"/review?queue={queue}" for queue in ("waiting", "rejects", "labels")),
        *("/models", "/complaints", "/storage"),
    ]


def time_pages(plant_file, part):
    """Milliseconds for each load of each page. The rounds are far enough apart for the Lines page's cache to end."""
    times = {page: [] for page in pages(part)}
    with running(plant_file) as client:
        for _ in range(LOADS):
            time.sleep(1.1)
            for page, taken in times.items():
                began = time.perf_counter()
                client.get(page).raise_for_status()
                taken.append(1000 * (time.perf_counter() - began))
    return list(times.values())


@contextmanager
def watching_from_afar(client):
    """Asks for what a browser on the Lines page does."""

    def watch():
        loaded = set()
        while not stop.is_set():
            pictures = set(re.findall(r'<img src="([^"]+)"', client.get("/board").text)) - loaded
            for picture in pictures:
                client.get(picture).raise_for_status()
            loaded |= pictures
            stop.wait(REFRESH_S)

    stop, watcher = threading.Event(), threading.Thread(target=watch)
    watcher.start()
    yield
    stop.set()
    watcher.join()


@contextmanager
def watching_in(page, client):
    page.goto(str(client.base_url))
    yield
    page.goto("about:blank")


def line_rates(plant_file, pairs, watching):
    """Parts a second of a line that has a backlog, with the console closed and open by turns."""

    def latest():
        (result,) = index.latest(ResultFilter(), 1)
        return np.array([result.position, result.decided_at.ToMicroseconds() / 1e6])

    draw_parts(plant_file.parent / "incoming", count := round((2 * pairs + 2) * SPELL_S * 1500))
    rates = {False: [], True: []}
    with running(plant_file) as client, closing(open_index(load_plant(plant_file))) as index:
        while index.last_position() < 1000:
            time.sleep(0.1)
        client.get("/")
        for is_open in ([False, True, True, False] * pairs)[: 2 * pairs]:
            with watching(client) if is_open else nullcontext():
                time.sleep(0.5)
                first = latest()
                time.sleep(SPELL_S)
                parts, seconds = latest() - first
            if first[0] + parts < count:
                rates[is_open].append(parts / seconds)
    return rates


@contextmanager
def database(stack_folder, is_kept):
    import psycopg

    from flawline_services.stack import Stack

    url = re.search(r"url: (\S+)", Stack(stack_folder).up())[1]
    name, secret = f"console_benchmark_{'kept' if is_kept else uuid.uuid4().hex[:8]}", stack_folder / "postgres.secret"
    with psycopg.connect(url, password=secret.read_text(), autocommit=True) as connection:
        with suppress(psycopg.errors.DuplicateDatabase):
            connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"database:\n  url: {url.removesuffix('postgres')}{name}\n  password: ${{file:{secret}}}\n"
        finally:
            if not is_kept:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def report_pages(name, plant_file, part, arguments):
    print(f"\n{name}, {arguments.results:,} results over {arguments.days:g} days: median, first and slowest load in ms")
    for page, taken in zip(pages(part), time_pages(plant_file, part), strict=True):
        print(f"  {page[:52]:<52} {statistics.median(taken):6.0f} {taken[0]:6.0f} {max(taken):6.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda name: Path(name).absolute())
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=365, help="a longer past has more tallies, and is harder")
    parser.add_argument("--stack", type=lambda name: Path(name).absolute())
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keeps the filled plants for the next run")
    parser.add_argument("--pairs", type=int, default=8, help="of spells with the console closed and open")
    parser.add_argument("--only", choices=["sqlite", "postgresql", "rate"])
    parser.add_argument("--browser", action="store_true", help="the open console is Chromium, on the line's own cores")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as resources:
        sections = {"SQLite": ""} if arguments.only in (None, "sqlite") else {}
        if arguments.only in (None, "postgresql") and arguments.stack:
            sections["PostgreSQL"] = resources.enter_context(database(arguments.stack, arguments.keep))
        plants = [
            write_plant(Path(arguments.keep or scratch, name), arguments.model, section)
            for name, section in sections.items()
        ]
        with ProcessPoolExecutor(2) as pool:
            parts = list(pool.map(partial(fill, count=arguments.results, days=arguments.days), plants))
        for name, plant_file, part in zip(sections, plants, parts, strict=True):
            report_pages(name, plant_file, part, arguments)
        resources.close()
        if arguments.only in (None, "rate"):
            watching = watching_from_afar
            if arguments.browser:
                chromium = resources.enter_context(sync_playwright()).chromium
                browser = chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
                watching = partial(watching_in, browser.new_page())
            rates = line_rates(write_plant(Path(scratch, "rate"), arguments.model), arguments.pairs, watching)
            print()
            for name, own in (("closed", rates[False]), ("open", rates[True])):
                print(f"Console {name:<7} {statistics.mean(own):6.0f} parts/s ({min(own):.0f}-{max(own):.0f})")
            print(f"An open console costs {1 - statistics.mean(rates[True]) / statistics.mean(rates[False]):.1%}")


if __name__ == "__main__":
    main()
