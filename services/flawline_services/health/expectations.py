"""What a line's results should look like, going by its model's validation images."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from flawline.modelfile import Card
from flawline_services.names import identity
from flawline_services.store import Store, StoreFullError

FIRST_FRAMES = 200

_SHARES = (0.05, 0.95)


@dataclass(frozen=True)
class Range:
    """Where nine in ten values lie."""

    low: float
    high: float
    source: str


@dataclass(frozen=True)
class Expectations:
    """Nothing here depends on the validation set's share of bad parts, which is far above a line's."""

    ranges: dict[str, Range]  # of "brightness", "sharpness" and "good_scores", as far as the model has them
    overkilled: int = 0
    good_images: int = 0
    own_thresholds: bool = True  # whether the line judges as the validation did


def expectations(card: Card, anomaly: Card | None = None, own_thresholds: bool = True) -> Expectations:
    spreads: dict[str, Any] = dict(card.metrics.get("baseline", {}))
    if anomaly:  # a part's score is the higher of the two
        both = spreads.get("good_scores"), anomaly.metrics.get("baseline", {}).get("good_scores")
        spreads["good_scores"] = list(map(max, *both)) if all(both) else []
    ranges = {name: _range(spread, "the model's validation images") for name, spread in spreads.items() if spread}
    overkill = card.metrics.get("validation", {}).get("overkill", {})
    return Expectations(ranges, overkill.get("count", 0), overkill.get("of", 0), own_thresholds)


class FirstFrames:
    """Stands in for a range that the model lacks. It is stored, so that a restart does not make a drift the norm."""

    def __init__(self, store: Store, *subject: str) -> None:
        self._store, self._key = store, f"health/{identity(*subject)}.json"
        self._values: list[float] = []
        self.range: Range | None = None
        with suppress(KeyError):
            self.range = Range(**json.loads(store.get(self._key)))

    def add(self, value: float) -> None:
        if self.range:
            return
        self._values.append(value)
        if len(self._values) == FIRST_FRAMES:
            self.range = _range(self._values, "this camera's first frames under this model")
            with suppress(StoreFullError):
                self._store.put(self._key, json.dumps(vars(self.range)).encode())


def _range(values: Sequence[float], source: str) -> Range:
    low, high = np.quantile(values, _SHARES).tolist()
    return Range(low, high, source)
