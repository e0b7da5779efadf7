"""Task-aligned assignment (Feng et al., TOOD, 2021): a label trains the cells that already find it best."""

from dataclasses import dataclass

from torch import Tensor

from flawline.recipes.boxes import overlap, turn

_CELLS_A_LABEL = {4: 20, 8: 20, 16: 8}  # by stride
_SCORE_POWER = 0.5
_IOU_POWER = 3.0


@dataclass(frozen=True)
class Goals:
    """For each image and cell. A cell that should stay silent has a quality of zero, and any box and class."""

    class_ids: Tensor
    boxes: Tensor  # (B, cells, 5)
    quality: Tensor  # the score to aim for: for a label's best cell, the overlap that it reaches


def assign(boxes: Tensor, logits: Tensor, centres: Tensor, labels: Tensor, stride: int, rotated: bool) -> Goals:
    """For (B, cells, 5) boxes, (B, cells, classes) logits, (cells, 2) centres and a batch's labels.

    It works on (B, labels, cells) tables throughout, so that no shape depends on a value.
    """
    truth, class_ids = labels[:, :, None, :5], labels[..., 5:].long()
    along, across = centres[:, 0] - truth[..., 0], centres[:, 1] - truth[..., 1]
    if rotated:
        along, across = turn(along, across, -truth[..., 4])
    half = (truth[..., 2:4] / 2).clamp(min=0.75 * stride)  # so that every label has some cells
    inside = (along.abs() < half[..., 0]) & (across.abs() < half[..., 1]) & (class_ids >= 0)

    iou = overlap(boxes[:, None], truth, rotated).clamp(min=0.01) * inside
    scores = (logits.sigmoid() ** _SCORE_POWER).transpose(1, 2).gather(1, class_ids.clamp(min=0).expand_as(iou))
    fitness = scores * iou**_IOU_POWER
    leaders = fitness.topk(min(_CELLS_A_LABEL[stride], len(centres)), dim=2).values
    quality = fitness * (iou.amax(dim=2, keepdim=True).clamp(min=0.2) / leaders[..., :1].clamp(min=1e-20))

    # A cell that two labels chose serves the one that it overlaps more.
    claim, owner = (iou * (fitness >= leaders[..., -1:])).max(dim=1)
    served = labels.gather(1, owner[..., None].expand(-1, -1, 6))
    served[..., 2:4].abs_()  # of the rows that only fill up
    return Goals(served[..., 5].long(), served[..., :5], quality.gather(1, owner[:, None])[:, 0] * (claim > 0))
