"""Task-aligned assignment (Feng et al., TOOD, 2021): a label trains the cells that already find it best."""

from dataclasses import dataclass

import torch
from torch import Tensor

from flawline.recipes.boxes import overlap, turn

_CELLS_A_LABEL = 20
_SCORE_POWER = 0.5
_IOU_POWER = 3.0


@dataclass(frozen=True)
class Goals:
    """One row for each cell that should fire."""

    images: Tensor
    cells: Tensor
    class_ids: Tensor
    boxes: Tensor  # (N, 5)
    quality: Tensor  # the score to aim for: for a label's best cell, the overlap that it reaches


def assign(boxes: Tensor, logits: Tensor, centres: Tensor, labels: Tensor, stride: int, rotated: bool) -> Goals:
    """For (B, cells, 5) boxes, (B, cells, classes) logits, (cells, 2) centres and a batch's labels."""
    images, rows = torch.nonzero(labels[..., 5] >= 0, as_tuple=True)
    truth, class_ids = labels[images, rows, :5], labels[images, rows, 5].long()

    # Pairs of a label and a cell inside it. Every label counts as over one cell wide, so that it has some.
    along, across = centres[:, 0] - truth[:, :1], centres[:, 1] - truth[:, 1:2]
    if rotated:
        along, across = turn(along, across, -truth[:, 4:])
    half = (truth[:, 2:4] / 2).clamp(min=0.75 * stride)
    inside = (along.abs() < half[:, :1]) & (across.abs() < half[:, 1:])
    label, cell = torch.nonzero(inside, as_tuple=True)
    iou = overlap(boxes[images[label], cell], truth[label], rotated).clamp(min=0.01)
    fitness = logits[images[label], cell, class_ids[label]].sigmoid() ** _SCORE_POWER * iou**_IOU_POWER

    table = torch.zeros_like(inside, dtype=fitness.dtype).index_put_((label, cell), fitness)
    leaders = table.topk(min(_CELLS_A_LABEL, len(centres)), dim=1).values
    best_iou = iou.new_zeros(len(truth)).scatter_reduce_(0, label, iou, "amax")
    chosen = fitness >= leaders[label, -1]

    # A cell that two labels chose serves the one that it overlaps more.
    slot = images[label] * len(centres) + cell
    claims = iou.new_zeros(len(boxes) * len(centres)).scatter_reduce_(0, slot, iou * chosen, "amax")
    chosen &= iou >= claims[slot]

    label = label[chosen]
    quality = fitness[chosen] / leaders[label, 0].clamp(min=1e-20) * best_iou[label].clamp(min=0.2)
    return Goals(images[label], cell[chosen], class_ids[label], truth[label], quality)
