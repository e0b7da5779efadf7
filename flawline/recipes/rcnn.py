"""One Faster R-CNN for upright and rotated boxes. Its tensors have fixed numbers of rows, so all of it exports."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.faster_rcnn import TwoMLPHead

from flawline.recipes.backbones import Backbone
from flawline.recipes.base import Net, Recipe, Width
from flawline.recipes.boxes import as_guesses, cell_centres, decode, encode, overlap, pixel_iou_loss, turn
from flawline.recipes.layers import Deformable, FullPrecision, TopDown, conv, replace_layers, sample
from flawline.training.plan import Plan

_SHORTLIST = {True: 160, False: 400}  # proposals before suppression, in training and otherwise
_PROPOSALS = {True: 24, False: 80}
_COPIES_OF_LABELS = 16  # shaken a little and added in training, so that the second stage learns from the start
_SAME_PROPOSAL_IOU = 0.7
_ANCHOR_IOU = (0.3, 0.6)  # under the first an anchor is background, and over the second a defect
_PROPOSAL_IOU = 0.5
_REFINEMENT = 0.2  # the unit of the second stage's deltas


@dataclass(frozen=True)
class FasterRcnn(Recipe):
    width: Width = 256
    hidden: Width = 1024  # of the second stage
    pooled: Annotated[int, Field(ge=2, le=14)] = 7  # points a side that it reads of each proposal
    stride: Literal[4, 8, 16] = 16
    anchor_sizes: Annotated[tuple[Annotated[float, Field(ge=1)], ...], Field(min_length=1)] = (32.0, 64.0, 128.0)
    longest_ratio: Annotated[int, Field(ge=1, le=20)] = 2  # anchors have sides 1:1, 1:2, 2:1 and so on up to this
    cbam: tuple[Literal[1, 2, 3, 4], ...] = ()  # after these blocks of the backbone
    deformable: bool = False  # in its last stage
    pixel_iou: bool = False

    def small(self) -> Self:
        return replace(super().small(), width=64, hidden=256, pooled=5)

    def for_data(self, plan: Plan) -> Self:
        sizes = tuple(round(min(plan.percentile(share, "size"), plan.view.reach), 1) for share in (12, 50, 88))
        return replace(super().for_data(plan), anchor_sizes=sizes, stride=8 if sizes[0] < 28 or plan.rotated else 16)

    def build(self, channels: int, classes: int) -> Net:
        backbone = Backbone(self, channels, self.stride)
        if self.deformable:
            replace_layers(
                backbone.stages[3], lambda c: FullPrecision(Deformable(c)) if c.kernel_size == (3, 3) else None
            )
        for block in self.cbam:
            backbone.append_to_stage(block - 1, _cbam(backbone.stage_widths[block - 1]))
        return FasterRcnnNet(self, backbone, classes)


class FasterRcnnNet(Net):
    shapes: Tensor  # (anchors a cell, 5), about the origin
    grid: Tensor  # (points, 2) in a proposal's sides, from its centre

    def __init__(self, recipe: FasterRcnn, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.recipe, self.rotated, self.backbone = recipe, recipe.rotated, backbone
        self.neck = TopDown(backbone.widths, recipe.width)
        self.register_buffer("shapes", _anchor_shapes(recipe))
        self.register_buffer("grid", torch.cartesian_prod(*[torch.linspace(-0.5, 0.5, recipe.pooled)] * 2))
        propose, decide = nn.Conv2d(recipe.width, 6 * len(self.shapes), 1), nn.Linear(recipe.hidden, 5 + 1 + classes)
        for layer in (propose, decide):
            nn.init.normal_(layer.weight, std=0.01)
            layer.bias = nn.Parameter(torch.zeros(len(layer.weight)))
        self.first_stage = nn.Sequential(conv(recipe.width, recipe.width, 3), FullPrecision(propose))
        self.second_stage = nn.Sequential(
            TwoMLPHead(recipe.width * recipe.pooled**2, recipe.hidden), FullPrecision(decide)
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.neck(self.backbone(images))
        proposals, distinct = self._propose(*self._score_anchors(features))
        deltas, logits = self._refine(features, proposals)
        return as_guesses(decode(deltas, proposals, self.rotated), logits.softmax(dim=2)[..., 1:] * distinct[..., None])

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        features = self.neck(self.backbone(images))
        output, anchors = self._score_anchors(features)
        with torch.no_grad():
            proposals = torch.cat([self._propose(output, anchors)[0], self._shaken(labels)], dim=1)
        first = self._anchor_loss(output.flatten(1, 2), anchors.flatten(0, 1), labels)

        deltas, logits = self._refine(features, proposals)
        iou, truth = self._nearest(proposals, labels)
        hit = iou >= _PROPOSAL_IOU
        classes = functional.cross_entropy(logits.flatten(0, 1), ((truth[..., 5].long() + 1) * hit).flatten())
        return first + 2 * classes + self._box_loss(deltas[hit], proposals[hit], truth[hit], _REFINEMENT)

    def _score_anchors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, cells, anchors a cell, 6) five deltas and a logit, and the (cells, anchors a cell, 5) anchors."""
        output = self.first_stage(features).flatten(2).transpose(1, 2).unflatten(2, (len(self.shapes), 6))
        return output, functional.pad(cell_centres(features, self.recipe.stride), (0, 3))[:, None] + self.shapes

    def _propose(self, output: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """(B, proposals, 5) from each cell's best anchor, and (B, proposals) 0 for those that only fill up, else 1."""
        best = output[..., 5].topk(1, dim=2).indices
        chosen = output.gather(2, best[..., None].expand(-1, -1, -1, 6))[:, :, 0]
        boxes = decode(chosen[..., :5], anchors[:, 0] - self.shapes[0] + self.shapes[best[..., 0]], self.rotated)

        shortlist = _SHORTLIST[self.training]
        scores, order = functional.pad(chosen[..., 5].sigmoid(), (0, shortlist)).topk(shortlist, dim=1)
        boxes = functional.pad(boxes, (0, 0, 0, shortlist), value=1.0).gather(1, order[..., None].expand(-1, -1, 5))
        stronger = torch.ones(shortlist, shortlist, device=boxes.device).triu(1)
        repeated = (overlap(boxes[:, :, None], boxes[:, None], self.rotated) * stronger).amax(
            dim=1
        ) > _SAME_PROPOSAL_IOU
        scores, order = (scores * (1 - repeated.float())).topk(_PROPOSALS[self.training], dim=1)
        return boxes.gather(1, order[..., None].expand(-1, -1, 5)), (scores > 0).float()

    def _refine(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """Deltas, and logits for background and each class, from a grid of points along each proposal's own axes."""
        cx, cy, w, h, degrees = proposals[..., None].unbind(2)
        x, y = turn(self.grid[:, 0] * w, self.grid[:, 1] * h, degrees)
        pooled = sample(features, (cx + x) / self.recipe.stride, (cy + y) / self.recipe.stride)
        output = self.second_stage(pooled.transpose(1, 2).flatten(0, 1)).unflatten(0, proposals.shape[:2])
        return output[..., :5] * _REFINEMENT, output[..., 5:]

    def _anchor_loss(self, output: Tensor, anchors: Tensor, labels: Tensor) -> Tensor:
        image, row = torch.nonzero(labels[..., 5] >= 0, as_tuple=True)
        fit = overlap(labels[image, row, None, :5], anchors, self.rotated)
        iou = torch.zeros_like(output[..., 5]).scatter_reduce_(0, image[:, None].expand_as(fit), fit, "amax")
        enough = (0.9 * fit.amax(dim=1, keepdim=True)).clamp(1e-3, _ANCHOR_IOU[1])  # every label gets its best ones
        label, anchor = torch.nonzero((fit >= enough) & (fit >= iou[image]), as_tuple=True)
        background = iou < _ANCHOR_IOU[0]
        background[image[label], anchor] = False

        # What sampling 256 anchors an image, with a quarter of them on defects, comes to on average.
        chosen = output[image[label], anchor]
        on_background = functional.softplus(output[..., 5][background]).mean()
        on_defects = functional.softplus(-chosen[:, 5]).sum() / max(len(chosen), 1)
        boxes = self._box_loss(chosen[:, :5], anchors[anchor], labels[image, row][label], 1.0)
        return 1.5 * on_background + 0.5 * on_defects + boxes

    def _box_loss(self, deltas: Tensor, anchors: Tensor, truth: Tensor, unit: float) -> Tensor:
        if self.recipe.pixel_iou:
            losses = pixel_iou_loss(decode(deltas, anchors, self.rotated), truth[:, :5])
        else:
            errors = (deltas - encode(truth[:, :5], anchors))[:, : 5 if self.rotated else 4] / unit
            losses = functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.1, reduction="none") * unit**0.5
        return losses.sum() / max(len(deltas), 1)

    def _nearest(self, proposals: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        fit = overlap(proposals[:, :, None], labels[:, None, :, :5], self.rotated) * (labels[:, None, :, 5] >= 0)
        iou, row = fit.max(dim=2)
        return iou, labels.gather(1, row[..., None].expand(-1, -1, 6))

    def _shaken(self, labels: Tensor) -> Tensor:
        counts = (labels[..., 5] >= 0).sum(dim=1, keepdim=True)
        rows = (torch.rand(len(labels), _COPIES_OF_LABELS, device=labels.device) * counts).long()
        boxes = labels.gather(1, rows[..., None].expand(-1, -1, 6))[..., :5]
        boxes[..., 2:4].clamp_(min=2)
        return decode(torch.randn_like(boxes) * boxes.new_tensor([0.15, 0.15, 0.25, 0.25, 0.1]), boxes, self.rotated)


def _anchor_shapes(recipe: FasterRcnn) -> Tensor:
    """Rotated anchors also come at 45 degrees, so that each of two crossing scratches has its own."""
    ratios = sorted({ratio**power for ratio in range(1, recipe.longest_ratio + 1) for power in (1, -1)})
    return torch.tensor(
        [
            [0.0, 0.0, size * math.sqrt(ratio), size / math.sqrt(ratio), degrees]
            for size in recipe.anchor_sizes
            for ratio in ratios
            for degrees in ((0.0, 45.0) if recipe.rotated else (0.0,))
        ]
    )


def _cbam(width: int) -> nn.Module:
    from timm.layers.cbam import CbamModule

    return CbamModule(width)
