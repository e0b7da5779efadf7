"""How often healthy lines raise an alarm under the default limits, and what watching a result costs.

python -m benchmarks.line_health [--shifts N] [--parts N] [DATA_SET...]

Each data set's training images also pass a camera check that knows only its validation images, as they are, dimmed
and blurred.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from flawline.baseline import appearance
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result
from flawline_services.health.expectations import Expectations, Range
from flawline_services.health.lines import LineWatch
from flawline_services.plant.health import Health
from flawline_services.store.folder import FolderStore

SIDE = 640


@dataclass(frozen=True)
class SimulatedLine:
    """The lamp wanders by 4%, a third of the defects lie at one spot, and now and then ten times as many come."""

    defect_rate: float
    overkill: float
    good_images: int | None  # in the validation set. None: the model has no baseline

    def expectations(self, rng: np.random.Generator) -> Expectations:
        if self.good_images is None:
            return Expectations({})
        spreads = {"brightness": rng.normal(120, 8, 45), "sharpness": rng.lognormal(-1, 0.12, 45)}
        if self.good_images:
            spreads["good_scores"] = rng.beta(1.5, 12, self.good_images)
        overkilled = int(rng.binomial(self.good_images, self.overkill))
        return Expectations(ranges(spreads), overkilled, self.good_images)

    def results(self, rng: np.random.Generator, parts: int) -> Iterator[Result]:
        in_burst = np.repeat(rng.random(parts // 100 + 1) < 0.02, 100)[:parts]
        defect_rates = np.where(in_burst, min(10 * self.defect_rate, 0.15), self.defect_rate)
        rejected = rng.random(parts) < defect_rates + self.overkill
        lamp = 1 + 0.04 * np.sin(np.arange(parts) / 3000)
        looks = zip(rng.normal(120, 8, parts) * lamp, rng.lognormal(-1, 0.12, parts), strict=True)
        for is_rejected, look, score in zip(rejected, looks, rng.beta(1.5, 12, parts), strict=True):
            if is_rejected:
                place = rng.normal(200, 4, 2) if rng.random() < 1 / 3 else rng.uniform(0, SIDE - 30, 2)
                yield result_with(*look, score=0.8, defect_at=tuple(place))
            else:
                yield result_with(*look, score=score)


LINES = [
    SimulatedLine(0.0002, 0, 15),
    SimulatedLine(0.005, 0.02, 100),
    SimulatedLine(0.02, 0.01, 0),
    SimulatedLine(0.06, 0.02, 15),
    SimulatedLine(0.01, 0.01, None),
]


def result_with(
    brightness: float = 120, sharpness: float = 0.37, score: float = 0.1, defect_at: tuple[float, ...] = ()
) -> Result:
    result = Result(line="a", product="p", model="m", verdict=VERDICT_NG if defect_at else VERDICT_OK)
    view = result.views.add(camera="top", width=SIDE, height=SIDE, brightness=brightness, sharpness=sharpness)
    view.verdict, view.score = result.verdict, score
    if defect_at:
        x, y = defect_at
        view.defects.add(label="pit", score=score, box={"left": x, "top": y, "right": x + 30, "bottom": y + 30})
    return result


def ranges(spreads: dict[str, np.ndarray]) -> dict[str, Range]:
    return {name: Range.of(values, "validation") for name, values in spreads.items()}


def watch(expected: Expectations, results: Iterable[Result]) -> tuple[Counter[str], float]:
    """The alarms that are raised, and the CPU seconds that it takes."""
    results = list(results)
    with tempfile.TemporaryDirectory() as folder:
        line, began = LineWatch(Health(), lambda _: expected, FolderStore(Path(folder))), time.process_time()
        raised = Counter(name for result in results for (name, _), message in line.add(result).items() if message)
        return raised, time.process_time() - began


def shift(line: SimulatedLine, seed: int, parts: int) -> tuple[Counter[str], float]:
    rng = np.random.default_rng(seed)
    return watch(line.expectations(rng), line.results(rng, parts))


def camera_alarms(data_set: Path) -> dict[str, set[str]]:
    def read(split: str) -> list[np.ndarray]:
        return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(data_set.glob(f"{split}/*.jpg"))]

    brightness, sharpness = np.transpose([appearance(image) for image in read("val")])
    expected = Expectations(ranges({"brightness": brightness, "sharpness": sharpness}))
    images = read("train")[:400]
    changes = {
        "unchanged": lambda image: image,
        "half the light": lambda image: image // 2,
        "blurred by 1.5 px": lambda image: cv2.GaussianBlur(image, (0, 0), 1.5),
    }
    return {
        name: set(watch(expected, (result_with(*appearance(change(image))) for image in images))[0])
        for name, change in changes.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_sets", nargs="*", type=Path)
    parser.add_argument("--shifts", type=int, default=10)
    parser.add_argument("--parts", type=int, default=50_000)
    options = parser.parse_args()
    for line in LINES:
        shifts = [shift(line, seed, options.parts) for seed in range(options.shifts)]
        raised = sum((alarms for alarms, _ in shifts), Counter[str]())
        each_us = 1e6 * sum(seconds for _, seconds in shifts) / (options.shifts * options.parts)
        print(f"{line}: alarms {dict(raised) or 'none'}, {each_us:.0f} µs a result")
    for data_set in options.data_sets:
        print(data_set.name, camera_alarms(data_set))


if __name__ == "__main__":
    main()
