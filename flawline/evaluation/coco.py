"""Average precision as COCO defines it, computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from hotcoco import COCO, COCOeval

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Floats


@dataclass(frozen=True, eq=False)
class PrecisionTable:
    precision: Floats  # (IoU 0.5 to 0.95, recall 0 to 1, class); NaN for a class without labels

    def ap(self, class_id: int | None = None, strict: bool = False) -> float | None:
        """At IoU 0.5, or with `strict` the mean over 0.5 to 0.95. Without a class, the mean over all."""
        values = self.precision if strict else self.precision[:1]
        values = values if class_id is None else values[..., class_id]
        return None if np.isnan(values).all() else round(float(np.nanmean(values)), 4)


def precision_table(truths: Sequence[Detections], findings: Sequence[Detections], classes: int) -> PrecisionTable:
    labels, guesses = _rows(truths), _rows(findings)
    labelled = np.isin(np.arange(classes), labels[:, 6])
    precision = np.zeros((10, 101, classes))
    if len(labels) and len(guesses):
        images = [{"id": i, "width": 1, "height": 1} for i in range(len(truths))]
        categories = [{"id": i, "name": str(i)} for i in range(classes)]
        truth = COCO.from_arrays(images, categories, labels[:, 0].astype(int), labels[:, 6].astype(int), labels[:, 1:5])
        evaluator = COCOeval(truth, truth.load_res(guesses), "bbox")
        # COCO counts 100 boxes of a class in an image, and a large frame may hold more defects than that.
        evaluator.params.max_dets = [max(100, 3 * max(map(len, truths)))]
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.array((evaluator.eval or {})["precision"])[..., 0, 0]
    return PrecisionTable(np.where(labelled, precision, np.nan))


def _rows(by_image: Sequence[Detections]) -> Floats:
    """(N, 7) image, left, top, width, height, score, class."""
    images = np.repeat(np.arange(len(by_image)), [len(found) for found in by_image])
    every = Detections.concatenate(by_image)
    edges = geometry.to_xyxy(every.boxes)
    return np.column_stack([images, edges[:, :2], edges[:, 2:] - edges[:, :2], every.scores, every.class_ids])
