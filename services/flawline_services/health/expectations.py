"""What a line's results should look like, going by its model's validation images."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from flawline.modelfile import Card
from flawline_services.names import identity
from flawline_services.store import Store, StoreFullError

FIRST_FRAMES = 200


@dataclass(frozen=True)
class Range:
    """Where nine in ten values lie."""

    low: float
    high: float
    source: str

    @classmethod
    def of(cls, values: ArrayLike, source: str) -> Self:
        low, high = np.quantile(np.asarray(values), (0.05, 0.95)).tolist()
        return cls(low, high, source)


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
        odd = anomaly.metrics.get("baseline", {}).get("good_scores", [])
        spreads["good_scores"] = list(map(max, spreads.get("good_scores", []), odd))
    ranges = {name: Range.of(spread, "the model's validation images") for name, spread in spreads.items() if spread}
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
            self.range = Range.of(self._values, "this camera's first frames under this model")
            with suppress(StoreFullError):
                self._store.put(self._key, json.dumps(vars(self.range)).encode())
