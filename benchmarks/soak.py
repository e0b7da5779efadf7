"""Finds what a plant of four lines can take, runs it at half of that, and watches each process's memory and files.

python -m benchmarks.soak MODEL [--one-pc] [--minutes M] [--rate PARTS_A_SECOND]
"""

import argparse
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.faults import DEPLOYMENTS, SERVERS, running_rig
from benchmarks.rig import LINES, Rig, family
from flawline_services.backends import open_records
from flawline_services.stack import Stack

FRAMES_A_PART = 1.25  # `pairs` has two

_LOOK_EVERY_S = 15


def capacity(rig: Rig) -> float:
    """The highest of a rising series of rates at which the plant stays within two seconds of its cameras."""
    rate, held = 150.0, 0.0
    with open_records(rig.plant) as records:
        while True:
            rig.send(rate)
            time.sleep(15)
            behind = len(LINES) * rig.sent - records.index.last_position()
            rig.finish()
            if behind > 2 * rate:
                return held
            rate, held = 1.25 * rate, rate


def look(rig: Rig, stack: Stack | None) -> dict[str, list[float]]:
    """By role: megabytes (shared pages counted once), open files, and CPU seconds."""
    roots = dict(rig.processes)
    for server in SERVERS if stack else ():
        roots[server] = psutil.Process(int((stack.folder / f"{server}.pid").read_text().split()[0]))
    seen = defaultdict(lambda: [0.0, 0.0, 0.0])
    for name, root in roots.items():
        for process in family(root):
            with suppress(psutil.NoSuchProcess):
                title = " ".join(process.cmdline())
                replica = next((each for each in DEPLOYMENTS if "ServeReplica" in title and f":{each}" in title), None)
                figures = process.memory_full_info().pss / 1e6, process.num_fds(), sum(process.cpu_times()[:4])
                role = replica or ("Ray itself" if name == "inspection" else name)
                seen[role] = [*map(sum, zip(seen[role], figures, strict=True))]
    return seen


def report(looks: list[dict[str, list[float]]], sent: list[int]) -> None:
    frames, third = (sent[-1] - sent[0]) * len(LINES) * FRAMES_A_PART, max(len(looks) // 3, 1)
    print("| Process | MB in each third | Open files in each third | CPU ms a frame |\n|---|---|---|---|")
    for role in looks[0]:
        thirds = [looks[start : start + third] for start in range(0, 3 * third, third)]
        memory, files = (
            ", ".join(f"{statistics.median(each[role][i] for each in span):.0f}" for span in thirds) for i in (0, 1)
        )
        print(f"| {role} | {memory} | {files} | {1000 * (looks[-1][role][2] - looks[0][role][2]) / frames:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--one-pc", action="store_true")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, help="by default half of the capacity")
    given = parser.parse_args()

    with running_rig(given.model, not given.one_pc) as (rig, stack):
        rig.send(len(LINES))
        rig.wait_for_new_parts()
        rig.finish()
        rate = given.rate or capacity(rig) / 2
        print(f"{rate:.0f} parts a second for {given.minutes:g} minutes", flush=True)
        rig.send(rate)
        looks, sent, end = [], [], time.monotonic() + 60 * given.minutes
        while time.monotonic() < end:
            time.sleep(_LOOK_EVERY_S)
            looks.append(look(rig, stack))
            sent.append(rig.sent)
            rig.forget_files(before=sent[max(len(sent) - 8, 0)] if len(sent) > 8 else 0)
        report(looks, sent)
        rig.finish()
        print(", ".join(f"{name}: {count:,}" for name, count in rig.audit().items()))


if __name__ == "__main__":
    main()
