"""Running a plant's Serve application for as long as `flawline run` does."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flawline.errors import FlawlineError
from flawline_services.logs import wants_json
from flawline_services.plant import Plant
from flawline_services.plant.servers import Ray
from flawline_services.retrying import describe
from flawline_services.serve.cluster import connected_to_ray


@contextmanager
def running_on_ray(plant: Plant, settings: Ray) -> Iterator[None]:
    if wants_json():  # Ray relays what the replicas log, and would put their names in front and fold similar lines
        os.environ.update(RAY_DISABLE_WORKER_LOG_PREFIX="1", RAY_DEDUP_LOGS="0")
    with connected_to_ray(settings), ExitStack() as cleanup:
        from ray import serve

        from flawline_services.serve.app import build_app

        name = plant.kafka.prefix if plant.kafka else "flawline"
        try:
            logging.getLogger("ray.serve").setLevel(logging.ERROR)
            serve.start(proxy_location="Disabled")  # frames come from Kafka, so Serve needs no port
            cleanup.callback(serve.delete, name)
            serve.run(build_app(plant), name=name, route_prefix=None)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise FlawlineError(f"Ray Serve did not start at {settings.address}: {describe(error)}") from error
        yield
