"""Pretrained backbones, cut to the strides that a detector needs."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from flawline.errors import FlawlineError
from flawline.privacy import disable_telemetry
from flawline.recipes.layers import FullPrecision, Residual, conv, replace_layers

STRIDES = (4, 8, 16, 32)

_GREY_RESPONSE = 0.2  # the least norm of a first filter that answers to brightness
_FAMILIES = ("mobilenetv4_conv_small", "resnet18", "resnet34", "resnet50", "resnet101", "darknet53", "cspdarknet53")


class Choice(Protocol):
    """The settings that name a backbone, as in `Recipe`."""

    @property
    def backbone(self) -> str: ...
    @property
    def pretrained(self) -> bool: ...
    @property
    def depth(self) -> int: ...


class Backbone(nn.Module):
    """One of timm's MobileNets, Darknets or ResNets, as a stage for each stride. Takes (B, H, W, channels) uint8."""

    def __init__(self, recipe: Choice, channels: int, finest: int, coarsest: int = 32) -> None:
        super().__init__()
        stem, stages = _take_apart(_create(recipe.backbone, channels, recipe.pretrained), recipe)
        self.stem, self.stages = nn.Sequential(*stem), nn.ModuleList(stages[: STRIDES.index(coarsest) + 1])
        self._skipped = STRIDES.index(finest)
        with torch.no_grad():
            self.stage_widths = [level.shape[1] for level in self.eval()._levels(torch.zeros(1, 64, 64, channels))]
        self.widths = self.stage_widths[self._skipped :]
        replace_layers(self, lambda layer: FullPrecision(layer) if min(layer.groups, *layer.stride) > 1 else None)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Finest first."""
        return self._levels(images)[self._skipped :]

    def append_to_stage(self, stage: int, layer: nn.Module) -> None:
        self.stages[stage] = nn.Sequential(self.stages[stage], layer)

    def make_plain(self, blocks: int) -> None:
        """For a MobileNet: untrained 3x3 convolutions take the place of its depthwise stages, from stride 16 on.

        A CPU trains and runs these in half the time, which gains more than the pretrained weights there do.
        """
        for stage, (inputs, outputs) in list(enumerate(pairwise(self.stage_widths), 1))[1:]:
            rest = (Residual(conv(outputs, outputs, 3)) for _ in range(blocks))
            self.stages[stage] = nn.Sequential(conv(inputs, outputs, 3, 2), *rest)

    @torch.no_grad()
    def narrow_stem(self, width: int) -> None:
        """For a MobileNet: keeps the first filters that count most. Those for hues see next to nothing in grey."""
        first, norm, second = self.stem[0], self.stem[1], self.get_submodule("stages.0.0.conv")
        assert isinstance(first, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and isinstance(second, nn.Conv2d)
        response = first.weight.flatten(1).norm(dim=1).clamp(max=_GREY_RESPONSE)
        kept = (response * norm.weight.abs() * second.weight.transpose(0, 1).flatten(1).norm(dim=1)).topk(width).indices
        for name, tensor in norm.state_dict(keep_vars=True).items():
            if name != "num_batches_tracked":
                tensor.data = tensor[kept]
        first.weight.data, second.weight.data = first.weight[kept], second.weight[:, kept]
        first.out_channels = norm.num_features = second.in_channels = width

    def _levels(self, images: Tensor) -> list[Tensor]:
        # Row by row, as OpenVINO would go pixel by pixel through a frame of unusual size.
        rows = (images.flatten(2).float() - 114.0) / 58.0  # ImageNet's mean and spread
        features = self.stem(rows.view(images.shape).permute(0, 3, 1, 2))
        return [features := stage(features) for stage in self.stages]


def _take_apart(source: Any, recipe: Choice) -> tuple[Sequence[nn.Module], Sequence[nn.Module]]:
    if recipe.backbone.startswith("mobilenet"):
        return [source.conv_stem, source.bn1], [stage[: recipe.depth] for stage in source.blocks[:4]]
    if recipe.backbone.startswith("resnet"):
        stem = [source.conv1, source.bn1, source.act1, source.maxpool]
        return stem, [source.layer1, source.layer2, source.layer3, source.layer4]
    return [source.stem, source.stages[0]], list(source.stages[1:])


@cache
def pretrained_weights(name: str) -> str | None:
    """The file, downloaded once, or None if the model hub says that it has none for us."""
    _timm(name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    weights = f"timm/{name}", "model.safetensors"
    try:  # left to itself, the hub's client would ask for a newer copy at every training
        return str(try_to_load_from_cache(*weights) or hf_hub_download(*weights))
    except Exception as error:
        answers = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        if any(answer is not None and answer.status_code in (401, 403, 404) for answer in answers):
            return None
        raise FlawlineError(
            f"The pretrained backbone timm/{name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). On a closed network, copy ~/.cache/huggingface from a machine that has "
            "trained once, or point HF_HOME at such a copy. To train from scratch: --set pretrained=false"
        ) from error


def _create(name: str, channels: int, pretrained: bool) -> Any:
    overlay = {"file": pretrained_weights(name)} if pretrained else None
    return _timm(name).create_model(name, pretrained=pretrained, in_chans=channels, pretrained_cfg_overlay=overlay)


def _timm(backbone: str) -> Any:
    disable_telemetry()
    import timm

    if not backbone.startswith(_FAMILIES) or not timm.is_model(backbone):
        raise FlawlineError(f'The backbone "{backbone}" is not one of timm\'s {", ".join(_FAMILIES)} models.')
    return timm
