"""What the training loop asks of a recipe."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field
from torch import Tensor, nn

from flawline.tiling import GRID, TILE_SIDE
from flawline.training.plan import Plan

Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]


class Net(nn.Module, ABC):
    fixed_shapes = False  # whether its loss runs the same operations whatever the labels are

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """(B, H, W, channels) uint8 → for each image, the guesses that `flawline.detector.Network` describes."""

    @abstractmethod
    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """For the two halves of a `flawline.training.sampler.Batch`."""


@dataclass(frozen=True)
class Recipe(ABC):
    """Its fields are what `--set` changes. They travel in the model file, and are enough to build the network again."""

    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"  # timm's name
    pretrained: bool = True
    depth: Annotated[int, Field(ge=2)] = 4  # the most blocks that a stage of a MobileNet keeps
    width: Width = 48  # of the neck
    rotated: bool = False  # if the labels are

    crop: Annotated[int, Field(ge=0, le=1024, multiple_of=GRID)] = (
        0  # the side of a training crop; like the batch size, 0 is chosen from the data
    )
    window: Annotated[int, Field(ge=256, le=4096, multiple_of=GRID)] = TILE_SIDE  # the side of the largest tile
    integer_grey: bool = False
    smooth_texture: bool = False

    batch_size: Annotated[int, Field(ge=0, le=1024)] = 0
    optimizer: Literal["adamw", "adam", "muon", "sgd"] = "adamw"
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 3e-3
    weight_decay: Share = 0.05
    schedule: Literal["cosine", "linear", "steps", "constant"] = "cosine"
    mosaic: Share = 0.7  # the share of crops that are made of four images
    zoomed: Share = 0.2  # the rest are copied pixel for pixel: interpolation blurs fine textures
    noise: Annotated[float, Field(ge=0, le=128)] = 0.0  # the greatest spread, in grey levels
    box_jitter: bool = False
    synthesis: bool = False  # of scratches, on good images

    def small(self) -> Self:
        """Every idea of the recipe, on the light backbone and with the training settings of the defaults above."""
        shared = ("backbone", "crop", "batch_size", "optimizer", "learning_rate", "weight_decay", "schedule", "mosaic")
        return replace(self, **{name: getattr(Recipe, name) for name in shared})

    def for_data(self, plan: Plan) -> Self:
        return replace(self, rotated=plan.rotated, batch_size=self.batch_size or round(16 * 192 / plan.view.reach))

    def for_gpu(self) -> Self:
        return self

    @abstractmethod
    def build(self, channels: int, classes: int) -> Net: ...
