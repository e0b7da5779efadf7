"""YOLO's necks. Each takes and gives the levels at strides 8, 16 and 32."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import SqueezeExcitation

from flawline.recipes.layers import ThinnedU, conv, spatial_pyramid_pool, upsample


class Pyramid(nn.Module):
    """YOLOv3's way from coarse to fine. With `pan`, YOLOv4's PANet, which then goes back."""

    def __init__(self, inputs: Sequence[int], width: int, repeats: int, spp: bool, pan: bool, separable: bool) -> None:
        super().__init__()
        self.widths = [width, 2 * width, 4 * width]
        finer = self.widths[:2]
        self.top = _top(inputs[2], 4 * width, repeats, spp, separable)
        self.narrow = nn.ModuleList(conv(2 * w, w, 1) for w in finer)
        self.laterals = nn.ModuleList(conv(inputs[i], w, 1) if pan else nn.Identity() for i, w in enumerate(finer))
        self.merge_up = nn.ModuleList(
            _block(w + (w if pan else inputs[i]), w, repeats, separable) for i, w in enumerate(finer)
        )
        self.shrink = nn.ModuleList(conv(w, 2 * w, 3, 2, separable=separable) for w in finer if pan)
        self.merge_down = nn.ModuleList(_block(4 * w, 2 * w, repeats, separable) for w in finer if pan)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = [*levels[:2], self.top(levels[2])]
        for i in (1, 0):
            from_above = upsample(self.narrow[i](levels[i + 1]))
            levels[i] = self.merge_up[i](torch.cat([self.laterals[i](levels[i]), from_above], dim=1))
        for i, (shrink, merge) in enumerate(zip(self.shrink, self.merge_down, strict=True)):
            levels[i + 1] = merge(torch.cat([shrink(levels[i]), levels[i + 1]], dim=1))
        return levels


class TumPyramid(nn.Module):
    """The wheel hub paper's: a chain of thinned U-shaped modules over strides 8 and 32, stacked level by level."""

    def __init__(self, inputs: Sequence[int], width: int, repeats: int, spp: bool, tums: int, excite: bool) -> None:
        super().__init__()
        outputs, stacked = width // 2, tums * width // 2
        self.widths = [width, 2 * width, 4 * width]
        self.top = nn.Sequential(_top(inputs[2], 4 * width, repeats, spp, False), conv(4 * width, width, 1))
        self.lateral = conv(inputs[0], width, 1)
        self.tums = nn.ModuleList(ThinnedU(2 * width + (outputs if i else 0), width, outputs) for i in range(tums))
        self.mix = nn.ModuleList(
            nn.Sequential(
                SqueezeExcitation(stacked, max(stacked // 16, 4)) if excite else nn.Identity(), conv(stacked, w, 1)
            )
            for w in self.widths
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        base = torch.cat([self.lateral(levels[0]), upsample(self.top(levels[2]), 4.0)], dim=1)
        pyramids: list[list[Tensor]] = []
        for tum in self.tums:
            pyramids.append(tum(torch.cat([base, pyramids[-1][0]], dim=1) if pyramids else base))
        return [mix(torch.cat(same, dim=1)) for mix, same in zip(self.mix, zip(*pyramids, strict=True), strict=True)]


def _top(inputs: int, width: int, repeats: int, spp: bool, separable: bool) -> nn.Module:
    if not spp:
        return _block(inputs, width, repeats, separable)
    before, after = (_block(channels, width, repeats // 2, separable) for channels in (inputs, 4 * width))
    return nn.Sequential(before, spatial_pyramid_pool(), after)


def _block(inputs: int, width: int, repeats: int, separable: bool) -> nn.Module:
    layers = [conv(inputs, width, 1)]
    for _ in range(repeats):
        layers += [conv(width, 2 * width, 3, separable=separable), conv(2 * width, width, 1)]
    return nn.Sequential(*layers)
