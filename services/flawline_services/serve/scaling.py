"""How many replicas each deployment gets on a cluster, by the frames that wait in Kafka."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from flawline_services.backends import Backends
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.setups import Changeovers

LINES, PREPROCESS, TRACKER = "lines", "preprocess", "tracker"


def detector_name(product: str) -> str:
    return f"detector-{slug(product)}"


class Scaling(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    min_replicas: int = Field(1, ge=1)  # without a replica, nobody would report the lag
    max_replicas: int = Field(1, ge=1)
    lag_per_replica: float = Field(200, gt=0)  # frames
    up_after_s: float = Field(20, ge=0)
    down_after_s: float = Field(900, ge=0)
    detector_mib: int = Field(1024, ge=1)

    def options(self, deployment: str, lines: int) -> dict[str, Any]:
        """A replica spreads over its node's cores, so a further one needs a further node. The head has no CPUs."""
        mib = 512 if deployment in (LINES, PREPROCESS, TRACKER) else self.detector_mib
        every_s = min(max(self.up_after_s / 4, 0.5), 10)
        return {
            "ray_actor_options": {"num_cpus": 0.001, "memory": mib << 20},
            "max_replicas_per_node": 1,
            "autoscaling_config": {
                "min_replicas": self.min_replicas,
                "max_replicas": max(self.min_replicas, min(self.max_replicas, lines)),  # a line has one batch in flight
                "upscale_delay_s": self.up_after_s,
                "downscale_delay_s": self.down_after_s,
                "metrics_interval_s": every_s,
                "look_back_period_s": 3 * every_s,
            },
        }

    def demand(self, plant: Plant, backends: Backends) -> dict[str, float]:
        """By deployment, the replicas that its lag calls for."""
        wanted = dict.fromkeys([LINES, PREPROCESS, TRACKER, *map(detector_name, plant.products)], 0.0)
        for line in plant.lines:
            product, _ = Changeovers(line, backends.notes).at()
            share = backends.bus.backlog(line.name) / self.lag_per_replica
            for name in {LINES, PREPROCESS, TRACKER, detector_name(product)} & wanted.keys():
                wanted[name] += share
        return wanted


def follow_lag(deployments: Mapping[Any, Any]) -> tuple[dict[Any, int], dict[Any, Any]]:
    """Serve's autoscaling policy for the whole application. Without a report, as when Kafka is away, nothing changes.

    It goes down one replica at a time, because no lag says only that there are enough.
    """
    reports = next((each.aggregated_metrics for key, each in deployments.items() if key.name == LINES), None) or {}
    return {
        key: max(math.ceil(max(reports[key.name].values())), each.target_num_replicas - 1)
        for key, each in deployments.items()
        if reports.get(key.name)
    }, {}
