"""What a model's validation images looked like and scored, for a line to be compared with later."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from flawline.detections import Detections
from flawline.images import Pixels

_MIDDLE_PX = 512
_SHARES = np.linspace(0, 1, 21)


def appearance(image: Pixels) -> tuple[float, float]:
    """The brightness and sharpness of the middle of a prepared frame. Sharpness does not change with the light."""
    top, left = (max((side - _MIDDLE_PX) // 2, 0) for side in image.shape[:2])
    middle = image[top : top + _MIDDLE_PX, left : left + _MIDDLE_PX]
    mean, spread = cv2.meanStdDev(middle)
    edges = cv2.meanStdDev(cv2.Laplacian(middle, cv2.CV_16S))[1]
    return float(sum(mean.flat)) / len(mean), float(sum(edges.flat) / (sum(spread.flat) + 1e-6))


def baseline(images: Sequence[Pixels], findings: Sequence[Detections], bad: Sequence[bool]) -> dict[str, Any]:
    """Each list runs from the lowest value to the highest in steps of 5%, and is empty without such images."""
    brightness, sharpness = np.transpose([appearance(image) for image in images])
    scores, is_bad = np.array([found.scores.max(initial=0) for found in findings]), np.array(bad, bool)
    spreads = {
        "brightness": brightness,
        "sharpness": sharpness,
        "good_scores": scores[~is_bad],
        "bad_scores": scores[is_bad],
    }
    return {name: np.quantile(each, _SHARES).round(4).tolist() if len(each) else [] for name, each in spreads.items()}
