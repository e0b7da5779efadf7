"""The default detector: a small pretrained backbone, a narrow top-down neck and one anchor-free head."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from flawline.recipes.assignment import assign
from flawline.recipes.backbones import Backbone
from flawline.recipes.base import Net, Recipe
from flawline.recipes.boxes import cell_centres, gaussian_similarity, generalised_iou
from flawline.recipes.layers import FullPrecision, TopDown
from flawline.training.plan import Plan

_TINY_DEFECT_PX = 10
_LARGE_DEFECT_PX = 24  # a cell and a half at stride 16
_BOX_WEIGHT = 3.0
# By stride, every cell's score before training. With too much on the many fine cells, the first steps go to silencing
# the background, and the head's units die on the defects.
_PRIORS = {4: 0.0003, 8: 0.01, 16: 0.01}
_LARGEST = 7.0  # the logarithm of a box's side, in cells


@dataclass(frozen=True)
class Fast(Recipe):
    """A model file that lacks one of these settings was built with its default, so `for_data` sets the newer ones."""

    finest_stride: Literal[4, 8, 16] = 8
    coarsest_stride: Literal[16, 32] = 16
    context: bool = False  # dilated convolutions on the coarsest level, which see a large defect whole
    plain: Annotated[int, Field(ge=0, le=8)] = 0  # see `Backbone.make_plain`; 0 keeps the pretrained stages
    stem: Literal[16, 32] = 32  # the filters of a MobileNet's first convolution
    leaky: bool = False  # the last activation, so that a unit which the background has silenced can come back

    def for_data(self, plan: Plan) -> Self:
        tiny, large = plan.percentile(25, "size") < _TINY_DEFECT_PX, plan.percentile(5, "size") >= _LARGE_DEFECT_PX
        return replace(
            super().for_data(plan),
            finest_stride=4 if tiny else 16 if large else 8,
            width=32 if tiny else 64 if large else 48,
            context=plan.percentile(75, "length") > 96,
            coarsest_stride=32 if plan.percentile(75, "length") > 200 else 16,
            plain=2,
            stem=16 if plan.preprocessing.channels == 1 else 32,
            leaky=True,
            optimizer="muon",
            learning_rate=6e-3,
            schedule="linear",
            mosaic=0.3 if large else self.mosaic,  # they cut large defects into pieces
            zoomed=0.6 if plan.preprocessing.scale < 0.9 and not large else self.zoomed,  # the finest texture is gone
        )

    def for_gpu(self) -> Self:
        return replace(self, batch_size=4 * self.batch_size, optimizer="adamw")  # which a CUDA graph can record

    def build(self, channels: int, classes: int) -> Net:
        backbone = Backbone(self, channels, self.finest_stride, self.coarsest_stride)
        if self.backbone.startswith("mobilenet"):
            if self.stem < Fast.stem:
                backbone.narrow_stem(self.stem)
            if self.plain:
                backbone.make_plain(self.plain)
                backbone.stem.requires_grad_(not self.pretrained)  # its gradient is dear, and teaches it little
        return FastNet(self, backbone, classes)


class FastNet(Net):
    fixed_shapes = True

    def __init__(self, recipe: Fast, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone, self.stride, self.rotated = backbone, recipe.finest_stride, recipe.rotated
        self.neck = TopDown(backbone.widths, recipe.width, recipe.context)
        activation = partial(nn.LeakyReLU, 0.1) if recipe.leaky else nn.ReLU
        self.tower = Conv2dNormActivation(recipe.width, recipe.width, activation_layer=activation)
        first_box = [0.0, 0.0, 1.5, 1.0, 0.0, 0.0] if self.rotated else [1.0] * 4
        prior = _PRIORS[self.stride]
        head = nn.Conv2d(recipe.width, len(first_box) + classes, 1)
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor(first_box + [math.log(prior / (1 - prior))] * classes))
        self.head = FullPrecision(head)

    def forward(self, images: Tensor) -> Tensor:
        return self._guesses(*self._look(images))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        output, centres = self._look(images)
        boxes, logits = self._guesses(output, centres).transpose(1, 2).tensor_split([5], dim=2)
        goals = assign(boxes.detach(), logits.detach(), centres, labels, self.stride, self.rotated)
        its_class = goals.class_ids[..., None] == torch.arange(logits.shape[2], device=logits.device)
        wanted_scores = its_class * goals.quality[..., None]
        score_loss = functional.binary_cross_entropy_with_logits(logits, wanted_scores, reduction="sum")
        if self.rotated:
            heading_errors = output[:, 4:6].transpose(1, 2) - _heading(goals.boxes)
            box_losses = 1 - gaussian_similarity(boxes, goals.boxes) + heading_errors.abs().mean(dim=2)
        else:
            box_losses = 1 - generalised_iou(boxes, goals.boxes)
        total: Tensor = score_loss + _BOX_WEIGHT * (box_losses * goals.quality).sum()
        return total / goals.quality.sum().clamp(min=len(images))

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The head's (B, channels, cells) output, and the cells' (cells, 2) centres."""
        output = self.head(self.tower(self.neck(self.backbone(images))))
        return output.flatten(2), cell_centres(output, self.stride)

    def _guesses(self, output: Tensor, centres: Tensor) -> Tensor:
        if self.rotated:
            centre = centres.T + 2 * self.stride * output[:, :2]
            sides = output[:, 2:4].clamp(max=_LARGEST).exp() * self.stride
            cos, sin = output[:, 4:5].detach(), output[:, 5:6].detach()  # of twice the angle
            degrees = (sin / ((cos**2 + sin**2).sqrt() + cos + 1e-9)).atan() * (180 / math.pi)
            return torch.cat([centre, sides, degrees, output[:, 6:]], dim=1)
        # To left, top, right and bottom. They go down to minus one cell, as a tiny defect may contain no cell's centre.
        distances = (output[:, :4].clamp(max=_LARGEST).exp() - 1) * self.stride
        before, after = distances[:, :2], distances[:, 2:]
        degrees = torch.zeros_like(output[:, :1])
        return torch.cat([centres.T + (after - before) / 2, before + after, degrees, output[:, 4:]], dim=1)


def _heading(boxes: Tensor) -> Tensor:
    """(..., 2) the direction of each box's long side, in a form with no jump at any angle. Zero for a square."""
    twice, sides = torch.deg2rad(2 * boxes[..., 4:]), boxes[..., 2:4].clamp(min=0.01)
    return (sides[..., :1] / sides[..., 1:]).log().tanh() * torch.cat([twice.cos(), twice.sin()], dim=-1)
