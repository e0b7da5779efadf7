"""The Serve application: preprocess, a detector for each product, the tracker, and the lines that call them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from flawline_services.backends import open_backends
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.shelf import Shelf
from flawline_services.stages import Detect, Preprocess, Stages
from flawline_services.store import open_store
from flawline_services.tracking import Track
from flawline_services.worker import running_workers

_CALL_TIMEOUT_S = 900  # far above a batch of 16K frames; past it the batch is tried again


class PreprocessReplica(Preprocess):
    def __init__(self, plant: Plant) -> None:
        super().__init__(Shelf(store := open_store(plant), len(plant.products)), store)


class DetectorReplica(Detect):
    def __init__(self, plant: Plant) -> None:
        super().__init__(Shelf(open_store(plant), size=3))  # the live model, the next, and an anomaly model


class TrackerReplica(Track):
    def __init__(self, plant: Plant) -> None:
        super().__init__(plant, Shelf(open_store(plant), len(plant.products)))


class LinesReplica:
    """Reads from Kafka and calls the stages a batch at a time, since a call costs more than a small frame does."""

    def __init__(
        self,
        plant: Plant,
        preprocess: DeploymentHandle[Any],
        detectors: Mapping[str, DeploymentHandle[Any]],
        tracker: DeploymentHandle[Any],
    ) -> None:
        stages = Stages(
            _blocking(preprocess), lambda batch: _blocking(detectors[batch.setup.product])(batch), _blocking(tracker)
        )
        self._running = ExitStack()
        backends = self._running.enter_context(open_backends(plant))
        self._running.enter_context(running_workers(plant, stages, backends))

    def __del__(self) -> None:
        """Serve calls this when it stops the replica."""
        self._running.close()


def build_app(plant: Plant) -> Any:
    return _deployment(LinesReplica, "lines").bind(
        plant,
        _deployment(PreprocessReplica, "preprocess").bind(plant),
        {name: _deployment(DetectorReplica, f"detector-{slug(name)}").bind(plant) for name in plant.products},
        _deployment(TrackerReplica, "tracker").bind(plant),
    )


def _deployment(replica: type, name: str) -> Any:
    return serve.deployment(
        name=name,
        ray_actor_options={"num_cpus": 0},  # each spreads over the node's cores when it has work
        graceful_shutdown_wait_loop_s=0.2,
        health_check_timeout_s=_CALL_TIMEOUT_S,
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
    )(replica)


def _blocking(handle: DeploymentHandle[Any]) -> Callable[..., Any]:
    return lambda *arguments: handle.remote(*arguments).result(timeout_s=_CALL_TIMEOUT_S)
