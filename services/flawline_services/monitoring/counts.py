"""Counters and latencies, from each result as the index takes it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from flawline.v1.results_pb2 import Result
from flawline.verdicts import Verdict
from flawline_services.following import follow
from flawline_services.index import Index
from flawline_services.messages import VERDICTS
from flawline_services.plant import Plant
from flawline_services.retrying import running_loop

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class _Counts:
    """Labels are names from the plant file, never what a client or a file name supplies."""

    def __init__(self, plant: Plant, index: Index, registry: CollectorRegistry) -> None:
        self._index, self._position = index, index.last_position()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, ["line", *labels], registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, ["line", *labels], registry=registry, buckets=_SECONDS)

        self._parts = counter("flawline_parts", "Recorded parts.", "product", "verdict")
        self._dropped = counter("flawline_dropped_frames", "Live frames for which there was no time or room.")
        self._late = counter("flawline_missed_deadlines", "Parts that were decided after their deadline.")
        self._stages = histogram("flawline_stage_seconds", "What a part's batch spent in a stage.", "stage")
        self._whole = histogram("flawline_verdict_seconds", "From a part's capture to its verdict.")
        for line in plant.lines:  # Prometheus would not see the first step of a counter that had no zero
            self._dropped.labels(line.name)
            self._late.labels(line.name)
            for verdict in Verdict:
                self._parts.labels(line.name, line.product, verdict)

    def follow(self, stop: threading.Event) -> None:
        for page in follow(self._index, self._position, stop):
            for result in page:
                self._position = result.position
                self._count(result)

    def _count(self, result: Result) -> None:
        line = result.line
        self._parts.labels(line, result.product, VERDICTS[result.verdict]).inc()
        if dropped := sum(view.reason.startswith("dropped:") for view in result.views):
            self._dropped.labels(line).inc(dropped)
        if result.late:
            self._late.labels(line).inc()
        for stage, milliseconds in result.stage_ms.items():
            self._stages.labels(line, stage).observe(milliseconds / 1000)
        taken_ns = result.decided_at.ToNanoseconds() - result.captured_at.ToNanoseconds()
        self._whole.labels(line).observe(max(taken_ns, 0) / 1e9)


@contextmanager
def counting_parts(plant: Plant, index: Index, registry: CollectorRegistry) -> Iterator[None]:
    """Those that are recorded from now on."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    with running_loop("Counting parts", _Counts(plant, index, registry).follow):
        yield
