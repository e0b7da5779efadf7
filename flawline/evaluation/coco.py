"""Average precision as COCO defines it, computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Floats

COCO_IOUS = tuple(hundredths / 100 for hundredths in range(50, 100, 5))
SWEPT_IOUS = tuple(tenths / 10 for tenths in range(1, 10))
IOUS = sorted({*COCO_IOUS, *SWEPT_IOUS})


@dataclass(frozen=True, eq=False)
class PrecisionTable:
    precision: Floats  # (IOUS, recall from 0 to 1, class); NaN for a class without labels

    def curve(self, class_id: int) -> Floats:
        """At IoU 0.5."""
        return self.precision[IOUS.index(0.5), :, class_id]

    def ap(self, class_id: int | None = None, ious: Sequence[float] = (0.5,)) -> float | None:
        """The mean over `ious`, and without a class over all classes."""
        values = self.precision[[IOUS.index(iou) for iou in ious]]
        values = values if class_id is None else values[..., class_id]
        return None if np.isnan(values).all() else round(float(np.nanmean(values)), 4)


def precision_table(truths: Sequence[Detections], findings: Sequence[Detections], classes: int) -> PrecisionTable:
    labels, guesses = _annotations(truths), _annotations(findings)
    labelled = np.isin(np.arange(classes), [label["category_id"] for label in labels])
    precision = np.zeros((len(IOUS), 101, classes))
    if labels and guesses:
        images = [{"id": i, "width": 1, "height": 1} for i in range(len(truths))]
        categories = [{"id": i, "name": str(i)} for i in range(classes)]
        truth = COCO({"images": images, "categories": categories, "annotations": labels})
        rotated = any(geometry.is_rotated(found.boxes) for found in (*truths, *findings))
        evaluator = COCOeval(truth, truth.load_res(guesses), "obb" if rotated else "bbox")
        evaluator.params.iou_thrs = IOUS
        evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e12]], ["all"]
        # COCO counts 100 boxes of a class in an image, and a large frame may hold more defects than that.
        evaluator.params.max_dets = [max(100, 3 * max(map(len, truths)))]
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.array((evaluator.eval or {})["precision"])[..., 0, 0]
    return PrecisionTable(np.where(labelled, precision, np.nan))


def _annotations(by_image: Sequence[Detections]) -> list[dict[str, Any]]:
    images = np.repeat(np.arange(len(by_image)), [len(found) for found in by_image])
    every = Detections.concatenate(by_image)
    rows = zip(images.tolist(), every.boxes.tolist(), every.scores.tolist(), every.class_ids.tolist(), strict=True)
    return [
        {
            "id": number,
            "image_id": image,
            "category_id": class_id,
            "score": score,
            "area": w * h,
            "bbox": [cx - w / 2, cy - h / 2, w, h],
            "obb": [cx, cy, w, h, -np.radians(degrees)],
        }
        for number, (image, (cx, cy, w, h, degrees), score, class_id) in enumerate(rows, 1)
    ]
