"""What the training loop asks of a recipe."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from flawline.training.plan import Plan


class Net(nn.Module, ABC):
    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """(B, H, W, channels) uint8 → for each image, the guesses that `flawline.detector.Network` describes."""

    @abstractmethod
    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """For the two halves of a `flawline.training.sampler.Batch`."""


class FullPrecision(nn.Module):
    """Keeps one layer out of mixed-precision training."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False) if self.training else nullcontext():
            output: Tensor = self.layer(features.float())
        return output


@dataclass(frozen=True)
class Recipe(ABC):
    """Its fields travel in the model file, and are enough to build the network again."""

    batch_size: int = 16
    learning_rate: float = 3e-3
    weight_decay: float = 0.05

    @classmethod
    @abstractmethod
    def for_data(cls, plan: Plan) -> Self: ...

    @abstractmethod
    def build(self, channels: int, classes: int, pretrained: bool) -> Net: ...


def cell_centres(level: Tensor, stride: int) -> Tensor:
    """(2, rows x columns) x and y, in pixels, for a (B, channels, rows, columns) map."""
    y, x = torch.meshgrid(*(torch.arange(side, device=level.device) for side in level.shape[2:]), indexing="ij")
    return (torch.stack([x, y]).flatten(1).float() + 0.5) * stride
