"""How the benchmarks take and print a figure."""

import statistics
import time


def rates(work, rounds=3):
    """Items a second in each round, after one that warms up. `work` returns how many it has done."""
    taken = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        taken.append(work() / (time.perf_counter() - began))
    return taken[1:]


def show(name, values, unit, against=None, digits=0):
    """The median and the range, and the ratio of the median to that of the values `against`."""
    middle = statistics.median(values)
    spread = f"({min(values):.{digits}f}-{max(values):.{digits}f})"
    ratio = f"  {middle / statistics.median(against):.2f}x" if against else ""
    print(f"{name:<52}{middle:8.{digits}f} {unit} {spread}{ratio}", flush=True)


def compare(peers, ours, unit, digits=0):
    """Both are rates by name. Each is held against the fastest peer."""
    fastest = max(peers.values(), key=statistics.median)
    for name, values in (peers | ours).items():
        show(name, values, unit, fastest, digits)
