"""Anchor sizes for YOLO, as (9, 2) widths and heights from the smallest to the largest."""

import numpy as np

from flawline.geometry import Floats

# YOLOv3's, clustered from COCO at 416 px.
COCO_AT_416 = np.array([[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]])


def shape_iou(first: Floats, second: Floats) -> Floats:
    """(N, 2) and (M, 2) sides → (N, M) IoU of the boxes on one centre."""
    shared = np.minimum(first[:, None], second).prod(axis=2)
    iou: Floats = shared / (first.prod(axis=1)[:, None] + second.prod(axis=1) - shared)
    return iou


def kmeans(sides: Floats, count: int = 9, starts: int = 5) -> Floats:
    """Under the distance 1 - IoU. The best of a few seeded starts."""
    rng = np.random.default_rng(0)

    def cluster() -> Floats:
        centres = sides[rng.choice(len(sides), count, replace=len(sides) < count)].astype(float)
        for _ in range(300):
            nearest, before = shape_iou(sides, centres).argmax(axis=1), centres.copy()
            for number in np.unique(nearest):
                centres[number] = sides[nearest == number].mean(axis=0)
            if np.array_equal(centres, before):
                break
        return centres

    best = max((cluster() for _ in range(starts)), key=lambda centres: shape_iou(sides, centres).max(axis=1).mean())
    by_area: Floats = best[best.prod(axis=1).argsort()]
    return by_area


def stretch(anchors: Floats) -> Floats:
    """The light guide paper's equations 6 and 7: the six smallest spread out, each keeping its shape.

    The paper's anchors grow in width with their area. Where ours do not, the narrowest and widest are the ends.
    """
    widths = anchors[:6, 0]
    low, high = widths.min(), widths.max()
    factors = np.interp(widths, [low, high], [0.9 * low, 1.2 * high]) / widths
    return np.concatenate([anchors[:6] * factors[:, None], anchors[6:]])
