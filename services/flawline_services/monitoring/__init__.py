"""Metrics for Prometheus, and probes for whatever restarts a process."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector

from flawline_services.backends import Backends
from flawline_services.monitoring.counts import counting_parts
from flawline_services.monitoring.endpoint import serving
from flawline_services.monitoring.gauges import Gauges
from flawline_services.monitoring.looks import Look
from flawline_services.monitoring.probes import watching_progress
from flawline_services.plant import Plant

__all__ = ["running_monitoring"]


@contextmanager
def running_monitoring(plant: Plant, backends: Backends, services: Collection[str]) -> Iterator[str | None]:
    """Yields the endpoint's address, or None if the plant file asks for none.

    Only `upkeep` tells of the plant, and from the index, so that neither replicas nor replays count a part twice.
    """
    if not plant.monitoring:
        yield None
        return
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    with ExitStack() as stack:
        probes = stack.enter_context(watching_progress(plant, backends, plant.monitoring.stalled_s))
        registry.register(probes)
        if "upkeep" in services:
            stack.enter_context(counting_parts(plant, backends.index, registry))
            gauges = Gauges(plant, backends)
            for measure in (gauges.lag, gauges.progress, gauges.models, gauges.alarms):
                registry.register(stack.enter_context(Look(measure)))
        yield stack.enter_context(serving(plant.monitoring, registry, probes))
