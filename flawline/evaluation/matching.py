"""Pairing what a model found with what was labelled."""

import numpy as np

from flawline import geometry
from flawline.detections import Detections
from flawline.geometry import Indices


def match(truth: Detections, found: Detections, same_class: bool = True, iou: float = 0.5) -> Indices:
    """For each finding, strongest first, the label that it claims, or -1. A label is claimed once."""
    claims = np.full(len(found), -1)
    if not len(truth):
        return claims
    overlaps = geometry.iou(found.boxes, truth.boxes)
    if same_class:
        overlaps *= found.class_ids[:, None] == truth.class_ids
    for i in np.flatnonzero(overlaps.max(axis=1) >= iou):
        if overlaps[i, best := overlaps[i].argmax()] >= iou:
            claims[i] = best
            overlaps[:, best] = 0
    return claims
