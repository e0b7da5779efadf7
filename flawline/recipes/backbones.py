"""Pretrained backbones, cut to the strides that a detector needs."""

from typing import Any

import torch
from torch import Tensor, nn

from flawline.errors import FlawlineError
from flawline.privacy import disable_telemetry
from flawline.recipes.base import FullPrecision


class MobileNet(nn.Module):
    """One of timm's MobileNets, with at most `depth` blocks a stage. Takes (B, H, W, channels) uint8."""

    def __init__(self, name: str, channels: int, strides: list[int], depth: int, pretrained: bool) -> None:
        super().__init__()
        source = _create(name, channels, pretrained)
        self.strides = strides
        self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])  # stride 4
        self.stages = nn.ModuleList(stage[:depth] for stage in source.blocks[1 : max(strides).bit_length() - 2])
        with torch.no_grad():
            self.widths = [level.shape[1] for level in self.eval()(torch.zeros(1, 64, 64, channels))]
        for parent in list(self.modules()):
            for child_name, child in parent.named_children():
                if isinstance(child, nn.Conv2d) and child.groups > 1 and child.stride != (1, 1):
                    # On a CPU, its gradient in bf16 takes as long as the rest of the step.
                    setattr(parent, child_name, FullPrecision(child))

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [self.stem((images.permute(0, 3, 1, 2).float() - 114.0) / 58.0)]  # ImageNet's mean and spread
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[-len(self.strides) :]


def _create(name: str, channels: int, pretrained: bool) -> Any:
    disable_telemetry()
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if not pretrained:
        return timm.create_model(name, in_chans=channels)
    weights = f"timm/{name}", "model.safetensors"
    try:  # left to itself, the hub's client would ask for a newer copy at every training
        file = try_to_load_from_cache(*weights) or hf_hub_download(*weights)
    except Exception as error:
        raise FlawlineError(
            f"The pretrained backbone timm/{name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). On a closed network, copy ~/.cache/huggingface from a machine that has "
            "trained once, or point HF_HOME at such a copy."
        ) from error
    return timm.create_model(name, pretrained=True, in_chans=channels, pretrained_cfg_overlay={"file": file})
