"""One anchor-based YOLO, which is YOLOv3 or YOLOv4 or a paper's change to one, as its recipe says."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import complete_box_iou_loss

from flawline.errors import FlawlineError
from flawline.recipes import anchors
from flawline.recipes.backbones import Backbone
from flawline.recipes.base import Net, Recipe, Share, Width
from flawline.recipes.boxes import as_guesses, cell_centres, overlap, to_xyxy
from flawline.recipes.layers import FullPrecision, Residual, conv, receptive_field_block
from flawline.recipes.necks import Pyramid, TumPyramid
from flawline.training.plan import Plan

STRIDES = (8, 16, 32)

_PER_CELL = 3
_IGNORE_IOU = 0.5  # a guess this close to a label is not taught that there is nothing
_PRIOR = 0.005


@dataclass(frozen=True)
class Yolo(Recipe):
    width: Width = 128  # of the finest level; each coarser one has twice as much
    repeats: Annotated[int, Field(ge=0, le=8)] = 2  # pairs of a 3x3 and a 1x1 convolution in each block of the neck
    spp: bool = False
    pan: bool = False
    ciou: bool = False
    match_iou: Share = 1.0  # besides its best anchor, a label trains those whose shape fits it better than this
    kmeans: bool = False
    stretch: bool = False
    rfb: tuple[Literal[8, 16, 32], ...] = ()  # strides
    separable: bool = False
    selective_kernel: bool = False
    tums: Annotated[int, Field(ge=0, le=16)] = 0
    squeeze_excite: bool = False  # after the TUMs
    anchors: tuple[tuple[float, float], ...] = tuple(map(tuple, anchors.COCO_AT_416.tolist()))

    def small(self) -> Self:
        return replace(super().small(), width=32, repeats=1, match_iou=min(self.match_iou, 0.3))

    def for_data(self, plan: Plan) -> Self:
        if plan.rotated:
            raise FlawlineError("The YOLO recipes have upright boxes only. For rotated ones use fast or wood-scratch.")
        side = plan.view.reach
        sizes = anchors.kmeans(plan.sides.clip(max=side)) if self.kmeans else anchors.COCO_AT_416 * side / 416
        sizes = anchors.stretch(sizes) if self.stretch else sizes
        return replace(super().for_data(plan), anchors=tuple(map(tuple, sizes.round(1).tolist())))

    def build(self, channels: int, classes: int) -> Net:
        return YoloNet(self, Backbone(self, channels, STRIDES[0]), classes)


class YoloNet(Net):
    anchors: Tensor  # (levels, anchors a cell, 2)

    def __init__(self, recipe: Yolo, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.recipe, self.backbone = recipe, backbone
        self.register_buffer("anchors", torch.tensor(recipe.anchors, dtype=torch.float32).view(-1, _PER_CELL, 2))
        self.attention = nn.ModuleList(
            _selective_kernel(width) if recipe.selective_kernel else nn.Identity() for width in backbone.widths
        )
        shape = backbone.widths, recipe.width, recipe.repeats, recipe.spp
        if recipe.tums:
            self.neck: Pyramid | TumPyramid = TumPyramid(*shape, recipe.tums, recipe.squeeze_excite)
        else:
            self.neck = Pyramid(*shape, recipe.pan, recipe.separable)
        self.heads = nn.ModuleList(
            self._head(inputs, 2 * recipe.width << level, STRIDES[level], classes)
            for level, inputs in enumerate(self.neck.widths)
        )

    def forward(self, images: Tensor) -> Tensor:
        output, priors = self._look(images)
        return as_guesses(self._decode(output, priors), output[..., 4:5].sigmoid() * output[..., 5:].sigmoid())

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        output, priors = self._look(images)
        boxes = self._decode(output, priors)
        image, slot, truth = self._match(labels, *images.shape[1:3])
        chosen, prior = output[image, slot], priors[slot]

        with torch.no_grad():
            closest = (overlap(boxes[:, :, None], labels[:, None, :, :5], False) * (labels[:, None, :, 5] >= 0)).amax(2)
            taught, present = (closest < _IGNORE_IOU).float(), torch.zeros_like(closest)
            taught[image, slot] = present[image, slot] = 1
        bce = functional.binary_cross_entropy_with_logits
        total = bce(output[..., 4], present, taught, reduction="sum")
        total += bce(
            chosen[:, 5:], functional.one_hot(truth[:, 5].long(), chosen.shape[1] - 5).float(), reduction="sum"
        )
        if self.recipe.ciou:
            total += 3 * complete_box_iou_loss(to_xyxy(boxes[image, slot]), to_xyxy(truth), reduction="sum")
        else:
            place = bce(chosen[:, :2], (truth[:, :2] - prior[:, :2]) / prior[:, 4:] + 0.5, reduction="none")
            size = (chosen[:, 2:4] - (truth[:, 2:4] / prior[:, 2:4]).log()) ** 2
            smallness = 2 - truth[:, 2:3] * truth[:, 3:4] / (images.shape[1] * images.shape[2])
            total += ((place + size) * smallness).sum()
        return total / max(len(slot), len(images))

    def _head(self, inputs: int, width: int, stride: int, classes: int) -> nn.Module:
        output = nn.Conv2d(width, _PER_CELL * (5 + classes), 1)
        nn.init.normal_(output.weight, std=0.01)
        output.bias = nn.Parameter(torch.tensor(([0.0] * 4 + [math.log(_PRIOR)] + [0.0] * classes) * _PER_CELL))
        widened = receptive_field_block(inputs, self.recipe.separable) if stride in self.recipe.rfb else nn.Identity()
        return nn.Sequential(widened, conv(inputs, width, 3, separable=self.recipe.separable), FullPrecision(output))

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """By level, cell and anchor: the (B, N, 5 + classes) output, and (N, 5) cell centre, anchor size and stride."""
        levels = self.neck([attend(level) for attend, level in zip(self.attention, self.backbone(images), strict=True)])
        outputs, priors = [], []
        for head, level, stride, sizes in zip(self.heads, levels, STRIDES, self.anchors, strict=True):
            output = head(level)
            outputs.append(output.flatten(2).transpose(1, 2).reshape(len(images), -1, output.shape[1] // _PER_CELL))
            shapes = functional.pad(functional.pad(sizes, (2, 0)), (0, 1), value=stride)
            priors.append((functional.pad(cell_centres(output, stride), (0, 3))[:, None] + shapes).flatten(0, 1))
        return torch.cat(outputs, dim=1), torch.cat(priors)

    def _decode(self, output: Tensor, priors: Tensor) -> Tensor:
        centres = priors[:, :2] + (output[..., :2].sigmoid() - 0.5) * priors[:, 4:]
        sides = priors[:, 2:4] * output[..., 2:4].clamp(-5, 5).exp()
        return torch.cat([centres, sides, torch.zeros_like(output[..., :1])], dim=2)

    def _match(self, labels: Tensor, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each pair of a label and an anchor of the cell at its centre: the image, the place in N, the label."""
        image, row = torch.nonzero(labels[..., 5] >= 0, as_tuple=True)
        truth = labels[image, row]
        fit = truth.new_tensor(anchors.shape_iou(truth[:, 2:4].cpu().numpy(), self.anchors.flatten(0, 1).cpu().numpy()))
        label, anchor = torch.nonzero((fit > self.recipe.match_iou) | (fit == fit.amax(1, keepdim=True)), as_tuple=True)
        strides = torch.tensor(STRIDES, device=labels.device)
        cells = (height // strides) * (width // strides)
        level = anchor // _PER_CELL
        x, y = (truth[label, :2] // strides[level, None]).long().unbind(1)
        cell = (cells.cumsum(0) - cells)[level] + y * (width // strides[level]) + x
        return image[label], cell * _PER_CELL + anchor % _PER_CELL, truth[label]


def _selective_kernel(width: int) -> nn.Module:
    """The ceramic paper's M = 2, G = 32 and r = 16. The shortcut keeps the pretrained features while it learns."""
    from timm.layers.selective_kernel import SelectiveKernel

    return Residual(FullPrecision(SelectiveKernel(width, groups=32, rd_ratio=1 / 16, split_input=False)))
