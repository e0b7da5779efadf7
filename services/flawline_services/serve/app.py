"""The Serve application: preprocess, a detector for each product, the tracker, and the lines that call them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
from ray import serve
from ray.serve.handle import DeploymentHandle

from flawline.errors import FlawlineError
from flawline.threads import favour_short_waits
from flawline.v1.stages_pb2 import FindingsBatch, PreparedBatch
from flawline_services.backends import open_backends
from flawline_services.logs import log_in_replica
from flawline_services.monitoring.probes import watching_progress
from flawline_services.plant import Plant, load_plant
from flawline_services.plant.monitoring import Monitoring
from flawline_services.serve.scaling import LINES, PREPROCESS, TRACKER, Scaling, detector_name
from flawline_services.shelf import Shelf, stock_shelf
from flawline_services.stages import Detect, Preprocess, Stages
from flawline_services.store import open_store
from flawline_services.tracking import Track
from flawline_services.worker import running_workers

_CALL_TIMEOUT_S = 900  # far above a batch of 16K frames; past it the batch is tried again


class PreprocessReplica(Preprocess):
    def __init__(self, plant: Plant) -> None:
        log_in_replica()
        super().__init__(Shelf(store := open_store(plant), len(plant.products)), store)
        _settle_in()


class DetectorReplica(Detect):
    def __init__(self, plant: Plant, product: str) -> None:
        log_in_replica()
        super().__init__(Shelf(store := open_store(plant), size=3))  # the live model, the next, and an anomaly model
        with suppress(FlawlineError):  # the lines report a model that is refused, and go on with the one before
            self(PreparedBatch(setup=stock_shelf(plant, product, store)))
        _settle_in()


class TrackerReplica(Track):
    def __init__(self, plant: Plant) -> None:
        log_in_replica()
        super().__init__(plant, Shelf(open_store(plant), len(plant.products)))
        _settle_in()


class LinesReplica:
    """Reads from Kafka and calls the stages a batch at a time, since a call costs more than a small frame does."""

    def __init__(
        self,
        plant: Plant,
        scaling: Scaling | None,
        preprocess: DeploymentHandle[Any],
        detectors: Mapping[str, DeploymentHandle[Any]],
        tracker: DeploymentHandle[Any],
    ) -> None:
        self._plant, self._scaling, self._detectors, self._running = plant, scaling, detectors, ExitStack()
        log_in_replica()
        stages = Stages(_blocking(preprocess), self._detect, _blocking(tracker))
        stalled_s = (plant.monitoring or Monitoring()).stalled_s
        self._backends = self._running.enter_context(open_backends(plant))
        self._probes = self._running.enter_context(watching_progress(plant, self._backends, stalled_s))
        self._running.enter_context(running_workers(plant, stages, self._backends))
        _settle_in()

    def check_health(self) -> None:
        """Serve replaces a replica in which this raises."""
        if not self._probes.is_alive():
            raise FlawlineError("A line has stood still for longer than monitoring.stalled_s.")

    def record_autoscaling_stats(self) -> dict[str, float]:
        """One replica speaks for all."""
        if self._scaling and serve.get_replica_context().rank.rank == 0:
            return self._scaling.demand(self._plant, self._backends)
        return {}

    def __del__(self) -> None:
        """Serve calls this when it stops the replica."""
        self._running.close()

    def _detect(self, batch: PreparedBatch) -> FindingsBatch:
        detector = self._detectors[batch.setup.product]
        if self._scaling and not batch.frames:  # which loads the models, and any replica may be asked next
            detector.broadcast("__call__", batch).results(timeout_s=_CALL_TIMEOUT_S, return_exceptions=True)
        findings: FindingsBatch = _blocking(detector)(batch)
        return findings


def build(arguments: dict[str, Any]) -> Any:
    """For a Serve config. `plant` is the plant file's path on the cluster, and the rest are the fields of Scaling."""
    scaling = Scaling.model_validate({key: value for key, value in arguments.items() if key != "plant"})
    return build_app(load_plant(Path(arguments["plant"])), scaling)


def build_app(plant: Plant, scaling: Scaling | None = None) -> Any:
    def deployment(replica: type, name: str) -> Any:
        return serve.deployment(
            name=name,
            graceful_shutdown_wait_loop_s=0.2,
            health_check_timeout_s=60,
            logging_config={"enable_access_log": False, "log_level": "WARNING"},
            **(scaling.options(name, len(plant.lines)) if scaling else {"ray_actor_options": {"num_cpus": 0}}),
        )(replica)

    return deployment(LinesReplica, LINES).bind(
        plant,
        scaling,
        deployment(PreprocessReplica, PREPROCESS).bind(plant),
        {name: deployment(DetectorReplica, detector_name(name)).bind(plant, name) for name in plant.products},
        deployment(TrackerReplica, TRACKER).bind(plant),
    )


def _settle_in() -> None:
    cv2.setNumThreads(0)  # each of our threads has a core already
    favour_short_waits()


def _blocking(handle: DeploymentHandle[Any]) -> Callable[..., Any]:
    return lambda *arguments: handle.remote(*arguments).result(timeout_s=_CALL_TIMEOUT_S)
