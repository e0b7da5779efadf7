"""The Serve application: preprocess, a detector for each product, the tracker, and the lines that call them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from flawline.modelfile import Card, ModelFile
from flawline_services.backends import open_backends
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.registry import Registry
from flawline_services.stages import Cards, Detect, Preprocess, Stages, Track
from flawline_services.store import open_store
from flawline_services.worker import running_workers

_CALL_TIMEOUT_S = 900  # far above a batch of 16K frames; past it the batch is tried again


class PreprocessReplica(Preprocess):
    def __init__(self, plant: Plant, cards: Cards) -> None:
        super().__init__(cards, open_store(plant))


class DetectorReplica(Detect):
    def __init__(self, plant: Plant, product: str, model: str) -> None:
        super().__init__(Registry(open_store(plant), product).load(model))


class LinesReplica:
    """Reads from Kafka and calls the stages a batch at a time, since a call costs more than a small frame does."""

    def __init__(
        self,
        plant: Plant,
        models: Mapping[str, tuple[str, Card]],
        preprocess: DeploymentHandle[Any],
        detectors: Mapping[str, DeploymentHandle[Any]],
        tracker: DeploymentHandle[Any],
    ) -> None:
        stages = {
            product: Stages(model, card, _blocking(preprocess), _blocking(detectors[product]), _blocking(tracker))
            for product, (model, card) in models.items()
        }
        self._running = ExitStack()
        backends = self._running.enter_context(open_backends(plant))
        self._running.enter_context(running_workers(plant, stages, backends))

    def __del__(self) -> None:
        """Serve calls this when it stops the replica."""
        self._running.close()


def build_app(plant: Plant, files: Mapping[str, ModelFile]) -> Any:
    """`files` holds each product's live model."""
    cards = {file.hash: file.card for file in files.values()}
    detectors = {
        product: _deployment(DetectorReplica, f"detector-{slug(product)}").bind(plant, product, file.hash)
        for product, file in files.items()
    }
    return _deployment(LinesReplica, "lines").bind(
        plant,
        {product: (file.hash, file.card) for product, file in files.items()},
        _deployment(PreprocessReplica, "preprocess").bind(plant, cards),
        detectors,
        _deployment(Track, "tracker").bind(cards),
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
