"""The building blocks that recipes share, and those that the papers add."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from flawline.recipes.boxes import cell_centres

OFFSET_PACE = 0.02  # at the other layers' pace, deformable taps fly off the map within a few steps


def conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, separable: bool = False
) -> nn.Module:
    """With normalisation and activation. A `separable` one is a depthwise convolution and then a 1x1."""
    if not separable or kernel == 1:
        plain: nn.Module = Conv2dNormActivation(inputs, outputs, kernel, stride, dilation=dilation)
        return plain
    depthwise = Conv2dNormActivation(
        inputs, inputs, kernel, stride, groups=inputs, dilation=dilation, activation_layer=None
    )
    return nn.Sequential(depthwise if stride == dilation == 1 else FullPrecision(depthwise), conv(inputs, outputs, 1))


def upsample(features: Tensor, factor: float = 2.0) -> Tensor:
    return functional.interpolate(features, scale_factor=factor)


def replace_layers(root: nn.Module, replacement: Callable[[nn.Conv2d], nn.Module | None]) -> None:
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv2d) and (new := replacement(child)):
                setattr(parent, name, new)


class FullPrecision(nn.Module):
    """Keeps a layer out of mixed-precision training.

    bf16 is too coarse for a box's edges, and on a CPU the bf16 gradient of one strided depthwise convolution takes as
    long as the rest of the step.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False) if self.training else nullcontext():
            output: Tensor = self.layer(features.float())
        return output


class Residual(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = features + self.layer(features)
        return output


class Branches(nn.ModuleList):
    """Runs its layers side by side, and stacks their channels."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self], dim=1)


class TopDown(nn.Module):
    """Adds a backbone's levels, finest first, into one map at the finest stride."""

    def __init__(self, widths: Sequence[int], width: int, context: bool = False) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(level, width, 1) for level in widths)
        self.context = nn.Sequential(*(Residual(conv(width, width, 3, dilation=d)) for d in (2, 4) if context))
        self.blends = nn.ModuleList(conv(width, width, 3) for _ in widths[1:])

    def forward(self, levels: list[Tensor]) -> Tensor:
        *finer, coarsest = (lateral(level) for lateral, level in zip(self.laterals, levels, strict=True))
        features: Tensor = self.context(coarsest)
        for blend, level in zip(self.blends, reversed(finer), strict=True):
            features = blend(level + upsample(features))
        return features


def receptive_field_block(width: int, separable: bool) -> nn.Module:
    """The light guide paper's RFB: views of 1, 3 and 5 px, dilated by 1, 3 and 5."""
    narrow = width // 4

    def branch(kernels: Sequence[int], dilation: int) -> nn.Module:
        views = (conv(narrow, narrow, kernel, separable=separable) for kernel in kernels)
        return nn.Sequential(conv(width, narrow, 1), *views, conv(narrow, narrow, 3, 1, dilation, separable))

    branches = Branches([branch([1], 1), branch([3], 3), branch([3, 3], 5)])
    return Residual(nn.Sequential(branches, Conv2dNormActivation(3 * narrow, width, 1, activation_layer=None)))


def spatial_pyramid_pool() -> nn.Module:
    """Four times as many channels come out."""
    return Branches([nn.Identity(), *(nn.MaxPool2d(side, 1, side // 2) for side in (5, 9, 13))])


class ThinnedU(nn.Module):
    """The wheel hub paper's TUM: two strides down and up again. Gives three levels, finest first."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([conv(inputs, width, 1), conv(width, width, 3, 2), conv(width, width, 3, 2)])
        self.up = nn.ModuleList(conv(width, width, 3) for _ in range(2))
        self.smooth = nn.ModuleList(conv(width, outputs, 1) for _ in range(3))

    def forward(self, features: Tensor) -> list[Tensor]:
        levels = [features := down(features) for down in self.down]
        for up, (coarser, finer) in zip(self.up, pairwise((2, 1, 0)), strict=True):
            levels[finer] = levels[finer] + upsample(up(levels[coarser]))
        return [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]


class Deformable(nn.Module):
    """A 3x3 convolution whose taps move by learnt offsets, from zero (Dai et al., 2017).

    Each output's nine samples are laid out as a 3x3 patch for the original weights. Unlike torchvision's, this exports.
    """

    def __init__(self, original: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.groups, self.stride = original.weight, original.groups, original.stride[0]
        self.offsets = nn.Conv2d(original.in_channels, 2 * 9, 3, self.stride, padding=1)  # x, then y, for each tap
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("taps", torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2).T.flip(0).reshape(18, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        offsets = self.offsets(features) * OFFSET_PACE + self.taps
        centres = (cell_centres(offsets, self.stride) - (self.stride - 1) / 2).T.unflatten(1, offsets.shape[2:])
        places = functional.pixel_shuffle(offsets + centres[:, None].expand(-1, 9, -1, -1).flatten(0, 1), 3)
        return functional.conv2d(
            sample(features, places[:, 0], places[:, 1]), self.weight, stride=3, groups=self.groups
        )


def sample(features: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A map's values at (B, rows, columns) places, counted in cells from its top left corner."""
    grid = torch.stack([x / features.shape[3], y / features.shape[2]], dim=3)
    return functional.grid_sample(features.float(), 2 * grid - 1, align_corners=False)
