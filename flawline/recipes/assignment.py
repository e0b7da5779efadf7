"""Task-aligned assignment (Feng et al., TOOD, 2021): a label trains the cells that already find it best."""

from dataclasses import dataclass

import torch
from torch import Tensor

_CELLS_A_LABEL = 10
_SCORE_POWER = 0.5
_IOU_POWER = 4.0


@dataclass(frozen=True)
class Goals:
    """One row for each cell that should fire."""

    images: Tensor
    cells: Tensor
    class_ids: Tensor
    boxes: Tensor  # (N, 4) left, top, right, bottom
    quality: Tensor  # the score to aim for: for a label's best cell, the overlap that it reaches


def assign(boxes: Tensor, logits: Tensor, centres: Tensor, labels: Tensor, stride: int) -> Goals:
    """For (B, cells, 4) boxes, (B, cells, classes) logits, (cells, 2) centres and a batch's labels."""
    images, rows = torch.nonzero(labels[..., 4] >= 0, as_tuple=True)
    truth, class_ids = labels[images, rows, :4], labels[images, rows, 4].long()

    # Pairs of a label and a cell inside it. Every label counts as over one cell wide, so that it has some.
    middle, half = (truth[:, :2] + truth[:, 2:]) / 2, ((truth[:, 2:] - truth[:, :2]) / 2).clamp(min=0.75 * stride)
    inside = (centres[:, 0] - middle[:, :1]).abs() < half[:, :1]
    inside &= (centres[:, 1] - middle[:, 1:]).abs() < half[:, 1:]
    label, cell = torch.nonzero(inside, as_tuple=True)
    overlap = _paired_iou(boxes[images[label], cell], truth[label]).clamp(min=0.01)
    fitness = logits[images[label], cell, class_ids[label]].sigmoid() ** _SCORE_POWER * overlap**_IOU_POWER

    table = torch.zeros_like(inside, dtype=fitness.dtype).index_put_((label, cell), fitness)
    leaders = table.topk(min(_CELLS_A_LABEL, len(centres)), dim=1).values
    best_overlap = overlap.new_zeros(len(truth)).scatter_reduce_(0, label, overlap, "amax")
    chosen = fitness >= leaders[label, -1]

    # A cell that two labels chose serves the one that it overlaps more.
    slot = images[label] * len(centres) + cell
    claims = overlap.new_zeros(len(boxes) * len(centres)).scatter_reduce_(0, slot, overlap * chosen, "amax")
    chosen &= overlap >= claims[slot]

    label = label[chosen]
    quality = fitness[chosen] / leaders[label, 0].clamp(min=1e-20) * best_overlap[label].clamp(min=0.2)
    return Goals(images[label], cell[chosen], class_ids[label], truth[label], quality)


def _paired_iou(first: Tensor, second: Tensor) -> Tensor:
    shared = (torch.minimum(first[:, 2:], second[:, 2:]) - torch.maximum(first[:, :2], second[:, :2])).clamp(min=0)
    areas = (first[:, 2:] - first[:, :2]).clamp(min=0).prod(dim=1) + (second[:, 2:] - second[:, :2]).prod(dim=1)
    return shared.prod(dim=1) / (areas - shared.prod(dim=1))
