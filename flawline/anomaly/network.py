"""Two judges of each cell of a frozen backbone's features. The one that finds it stranger has its say.

The head has learnt to tell good surfaces from drawn defects, and is the keener. The bank holds features of good parts
and assumes nothing about defects, so it notices what nobody would draw: a missing hole, a wrong part, another colour.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from flawline.anomaly.detector import CELL, USUAL_WORST
from flawline.recipes.backbones import Backbone

_HIDDEN = 256
_BANK_WIDTH = 128
_CONTRAST = 4.0  # logits from a usual cell of a good part up to its worst


@dataclass(frozen=True)
class Settings:
    """What `--set` changes."""

    backbone: str = "resnet18.tv_in1k"
    pretrained: bool = True
    depth: Annotated[int, Field(ge=2)] = 4  # the most blocks that a stage of a MobileNet keeps
    bank: Annotated[int, Field(ge=16, le=16384)] = 1024  # the cells of good parts that are remembered


class AnomalyNet(nn.Module):
    bank: Tensor
    usual: Tensor
    worst: Tensor

    def __init__(self, settings: Settings, channels: int) -> None:
        super().__init__()
        self.backbone = Backbone(settings, channels, finest=4, coarsest=CELL)
        if isinstance(last := self.backbone.stages[-1], nn.Sequential):
            self.backbone.stages[-1] = last[:1]  # its further blocks cost a sixth of the time, and find no more
        width = sum(self.backbone.widths)
        self.head = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))
        self.whiten = nn.Linear(width, min(_BANK_WIDTH, width))
        self.register_buffer("bank", torch.zeros(settings.bank, self.whiten.out_features))
        self.register_buffer("usual", torch.zeros(2))  # each judge's opinion of a usual cell of an unseen good part
        self.register_buffer("worst", torch.ones(2))  # and of such a part's worst cell

    def forward(self, images: Tensor) -> Tensor:
        """(B, H, W, channels) uint8 → (B, rows, columns) logits."""
        strangeness = (self.opinions(self.features(images)) - self.worst) / (self.worst - self.usual)
        return USUAL_WORST + _CONTRAST * strangeness.amax(dim=-1)

    def features(self, images: Tensor) -> Tensor:
        """(B, rows, columns, width). Each level has unit length, so that brightness and contrast matter little."""
        fine, middle, coarse = self.backbone(images)
        levels = functional.max_pool2d(fine, 4), functional.max_pool2d(middle, 2), coarse
        return torch.cat([functional.normalize(level.permute(0, 2, 3, 1), dim=-1, eps=1e-6) for level in levels], -1)

    def opinions(self, features: Tensor) -> Tensor:
        """The head's logit and the distance to the bank, in the place of the features."""
        points = self.whiten(features)
        nearest = functional.linear(points, -2 * self.bank, self.bank.square().sum(dim=1)).amin(dim=-1, keepdim=True)
        distance = (nearest + points.square().sum(dim=-1, keepdim=True)).clamp(min=0).sqrt()
        return torch.cat([self.head(features), distance], dim=-1)
