"""Counting a defect once when two overlapping line-scan frames both show it."""

from collections.abc import Sequence

import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Indices
from flawline.verdicts import Threshold

_SAME_DEFECT = 0.5  # the share of the smaller box that the two have in common


def drop_repeats(
    found: Detections, earlier: Detections, shared_rows: int, thresholds: Sequence[Threshold]
) -> Detections:
    """Leave out what the frame before has reported at least as gravely. `earlier` is in this frame's coordinates.

    A defect that runs on for more than `shared_rows` past them spoils both stretches of material, and stays.
    """
    shared = geometry.intersection(found.boxes, earlier.boxes)
    smaller = np.minimum.outer(found.boxes[:, 2:4].prod(axis=1), earlier.boxes[:, 2:4].prod(axis=1))
    repeats = (
        (shared > _SAME_DEFECT * smaller)
        & (found.class_ids[:, None] == earlier.class_ids)
        & (_gravity(found, thresholds)[:, None] <= _gravity(earlier, thresholds))
    )
    runs_on = geometry.to_xyxy(found.boxes)[:, 3] > 2 * shared_rows
    return found[runs_on | ~repeats.any(axis=1)]


def _gravity(found: Detections, thresholds: Sequence[Threshold]) -> Indices:
    """0 for a defect that passes, 1 for one to review, 2 for one that rejects."""
    limits = np.array([(threshold.review, threshold.ng) for threshold in thresholds])[found.class_ids]
    reached: Indices = (found.scores[:, None] >= limits).sum(axis=1)
    return reached
