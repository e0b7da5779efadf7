"""The default detector: a small pretrained backbone, a narrow top-down neck and one anchor-free head."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, generalized_box_iou_loss

from flawline.recipes.assignment import assign
from flawline.recipes.backbones import MobileNet
from flawline.recipes.base import FullPrecision, Net, Recipe, cell_centres
from flawline.training.plan import Plan

_BOX_WEIGHT = 3.0
_PRIOR = 0.01  # every cell's score before training


@dataclass(frozen=True)
class Fast(Recipe):
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    finest_stride: int = 8
    coarsest_stride: int = 16
    depth: int = 4
    width: int = 48
    context: bool = False  # dilated convolutions on the coarsest level, which see a large defect whole

    @classmethod
    def for_data(cls, plan: Plan) -> Self:
        return cls(
            batch_size=round(16 * 192 / plan.view.reach),
            finest_stride=plan.finest_stride,
            coarsest_stride=plan.coarsest_stride,
            width=48 if plan.finest_stride == 8 else 32,
            context=plan.large_defects,
        )

    def build(self, channels: int, classes: int, pretrained: bool) -> Net:
        strides = [stride for stride in (4, 8, 16, 32) if self.finest_stride <= stride <= self.coarsest_stride]
        return FastNet(
            MobileNet(self.backbone, channels, strides, self.depth, pretrained), self.width, self.context, classes
        )


class FastNet(Net):
    def __init__(self, backbone: MobileNet, width: int, context: bool, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.stride = backbone.strides[0]
        self.laterals = nn.ModuleList(Conv2dNormActivation(level, width, 1) for level in backbone.widths)
        self.context = nn.ModuleList(Conv2dNormActivation(width, width, dilation=d) for d in (2, 4) if context)
        self.blends = nn.ModuleList(Conv2dNormActivation(width, width) for _ in backbone.widths[1:])
        self.tower = Conv2dNormActivation(width, width)
        head = nn.Conv2d(width, 4 + classes, 1)
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor([1.0] * 4 + [math.log(_PRIOR / (1 - _PRIOR))] * classes))
        self.head = FullPrecision(head)  # bf16 is too coarse for a box's edges

    def forward(self, images: Tensor) -> Tensor:
        return self._predict(images)[0]

    def _predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The guesses, and the (2, cells) centres of the cells that made them."""
        *finer, features = (lateral(level) for lateral, level in zip(self.laterals, self.backbone(images), strict=True))
        for widen in self.context:
            features = features + widen(features)
        for blend, level in zip(self.blends, reversed(finer), strict=True):
            features = blend(level + functional.interpolate(features, scale_factor=2.0))
        output = self.head(self.tower(features))
        centres, output = cell_centres(output, self.stride), output.flatten(2)
        # To left, top, right and bottom. They go down to minus one cell, as a tiny defect may contain no cell's centre.
        distances = (output[:, :4].clamp(max=7).exp() - 1) * self.stride
        before, after = distances[:, :2], distances[:, 2:]
        angle = torch.zeros_like(output[:, :1])
        return torch.cat([centres + (after - before) / 2, before + after, angle, output[:, 4:]], dim=1), centres

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        output, centres = self._predict(images)
        output, centres = output.transpose(1, 2), centres.T
        boxes = torch.cat([output[..., :2] - output[..., 2:4] / 2, output[..., :2] + output[..., 2:4] / 2], dim=2)
        logits = output[..., 5:]

        goals = assign(boxes.detach(), logits.detach(), centres, labels, self.stride)
        wanted_scores = torch.zeros_like(logits)
        wanted_scores[goals.images, goals.cells, goals.class_ids] = goals.quality
        score_loss = functional.binary_cross_entropy_with_logits(logits, wanted_scores, reduction="sum")
        box_losses = generalized_box_iou_loss(boxes[goals.images, goals.cells], goals.boxes)
        total: Tensor = score_loss + _BOX_WEIGHT * (box_losses * goals.quality).sum()
        return total / goals.quality.sum().clamp(min=len(images))
