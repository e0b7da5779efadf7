"""The validation images, seen through the same preprocessing, tiles and merging as on the line."""

import logging
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch

from flawline.data.dataset import Sample
from flawline.detections import Detections
from flawline.detector import Detector, Network, View
from flawline.errors import FlawlineError, ImageError
from flawline.evaluation.coco import COCO_IOUS, precision_table
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.preprocessing import Prepared, Preprocessing
from flawline.recipes.base import Net
from flawline.threads import map_chunks, map_ordered

log = logging.getLogger(__name__)

_LEAST_COST_PX = 200 * 200  # a smaller image takes as long as one of this size


class Validation:
    def __init__(
        self, samples: Sequence[Sample], classes: list[str], preprocessing: Preprocessing, view: View, max_pixels: float
    ) -> None:
        """Holds a random choice of the samples if they come to more than `max_pixels`, at the model's scale."""
        self.classes, self.view = classes, view
        shuffled = random.Random(0).sample(samples, len(samples))
        first_bad = next((sample for sample in shuffled if sample.shapes), None)
        shuffled.sort(key=lambda sample: sample is not first_bad)
        costs = (max(sample.size[0] * sample.size[1] * preprocessing.scale**2, _LEAST_COST_PX) for sample in shuffled)
        chosen = shuffled[: max(sum(cost <= max_pixels for cost in accumulate(costs)), 2)]
        if len(chosen) < len(samples):
            log.info("Validating on %d of %d images; more --minutes take more.", len(chosen), len(samples))

        self.samples: list[Sample] = []
        self.frames: list[Prepared] = []
        for sample, frame in zip(
            chosen, map_ordered(preprocessing.try_prepare, [s.image for s in chosen]), strict=True
        ):
            if isinstance(frame, ImageError):
                log.warning("%s is left out: %s", sample.image, frame)
            else:
                self.samples.append(sample)
                self.frames.append(frame)
        self.truths = [sample.truth(classes, view.rotated) for sample in self.samples]
        if not any(self.truths):
            raise FlawlineError("No validation image shows a defect, so no threshold can be fitted. Add some to val/.")

    def detect(self, network: Network) -> list[Detections]:
        findings = map_chunks(Detector(network, self.view).detect_many, self.frames)
        return [Detections.empty() if isinstance(found, ImageError) else found for found in findings]

    def score(self, findings: Sequence[Detections]) -> tuple[float, float]:
        """mAP50 and mAP50-95."""
        table = precision_table(self.truths, findings, len(self.classes))
        return table.ap() or 0.0, table.ap(ious=COCO_IOUS) or 0.0

    def score_net(self, net: Net) -> tuple[float, float]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # each core has an image of its own
        try:
            return self.score(self.detect(as_network(net)))
        finally:
            torch.set_num_threads(threads)

    def tiles(self) -> Iterator[Pixels]:
        for frame in self.frames:
            yield from (tile.cut(frame.image) for tile in self.view.tiles(frame.image))


def as_network(net: Net) -> Network:
    device = next(net.parameters()).device

    @torch.inference_mode()
    def run(tile: Pixels) -> Floats:
        output: Floats = net(torch.from_numpy(np.atleast_3d(tile)[None]).to(device))[0].cpu().numpy()
        return output

    return partial(map, run)
