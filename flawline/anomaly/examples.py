"""The backbone's features of good and of spoilt cells, which are all that an anomaly model learns from."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flawline.anomaly.detector import CELL
from flawline.anomaly.network import AnomalyNet
from flawline.anomaly.spoiling import spoil
from flawline.images import Pixels
from flawline.runtime import precisions

CROP = 192
CROPS_A_BATCH = 8

_LEFT_CLEAN = 2  # crops of each batch
_MARKED_PX = 8  # of a cell, for it to count as spoilt


def quickly() -> torch.autocast:
    return torch.autocast("cpu", enabled="bf16" in precisions())


def features_of(net: AnomalyNet, images: Sequence[Pixels]) -> Tensor:
    """For images of one size."""
    batch = torch.from_numpy(np.stack([np.atleast_3d(image) for image in images]))
    with torch.no_grad(), quickly():
        return net.features(batch).bfloat16()


def drawn_examples(
    net: AnomalyNet, images: Sequence[Pixels], rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches of spoilt cells and clean ones. Those next to a defect are neither."""
    while True:
        crops = [_crop(images, rng) for _ in range(CROPS_A_BATCH)]
        marked, touched = np.zeros((2, CROPS_A_BATCH, CROP, CROP), np.float32)
        for i in range(_LEFT_CLEAN, CROPS_A_BATCH):
            crops[i], marked[i], touched[i] = spoil(crops[i], _crop(images, rng), rng)
        cells = features_of(net, [cv2.convertScaleAbs(crop, alpha=np.exp(rng.uniform(-0.25, 0.25))) for crop in crops])
        spoilt = functional.avg_pool2d(torch.from_numpy(marked), CELL) * CELL**2 > _MARKED_PX
        near = functional.max_pool2d(torch.from_numpy(touched), 3 * CELL, CELL, CELL) > 0.05
        yield cells[spoilt], cells[~near]


def _crop(images: Sequence[Pixels], rng: np.random.Generator) -> Pixels:
    """Mirrored at random, and often at the frame's edge, which would otherwise be seen too seldom."""
    image = images[int(rng.integers(len(images)))]
    top, left = (np.clip(rng.integers(side) - CROP // 2, 0, max(side - CROP, 0)) for side in image.shape[:2])
    crop = image[top : top + CROP, left : left + CROP]
    crop = cv2.copyMakeBorder(crop, 0, CROP - crop.shape[0], 0, CROP - crop.shape[1], cv2.BORDER_REFLECT)
    return np.ascontiguousarray(crop[:: rng.choice([1, -1]), :: rng.choice([1, -1])])
