"""The optimisers that a recipe can name."""

from typing import Any

import torch
from torch import Tensor, nn

from flawline.recipes.base import Recipe

_NARROWEST = 16  # channels; a head or a depthwise filter has fewer, and is left to AdamW
_MOMENTUM = 0.9
_RATE = 2.0  # of the convolutions, against the other weights'
_ADAM_RMS = 0.2  # the usual size of AdamW's update
_QUINTIC = (3.4445, -4.775, 2.0315)  # a polynomial that drives small singular values up towards one
_ITERATIONS = 4


def make_optimizer(net: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    decayed = [parameter for parameter in trained if parameter.ndim > 1]
    groups: list[dict[str, Any]] = [
        {"params": decayed, "weight_decay": recipe.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=_MOMENTUM, fused=True)
    if recipe.optimizer == "muon":
        return Muon(*groups)
    return (torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True)


class Muon(torch.optim.AdamW):
    """AdamW, but a wide layer moves equally far in every direction of its momentum, which learns more from a step.

    torch's and timm's own work in bf16, which on a processor without it takes longer than all the rest of the step.
    """

    def __init__(self, decayed: dict[str, Any], plain: dict[str, Any]) -> None:
        wide = [weight for weight in decayed["params"] if min(weight.shape[:2]) >= _NARROWEST]
        narrow = [weight for weight in decayed["params"] if min(weight.shape[:2]) < _NARROWEST]
        super().__init__([decayed | {"params": wide}, decayed | {"params": narrow}, plain], fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        wide = self.param_groups[0]
        rate, wide["lr"] = wide["lr"], 0.0  # AdamW only keeps their momentum
        super().step()
        wide["lr"] = rate
        for weight in wide["params"]:
            ahead = weight.grad.lerp(self.state[weight]["exp_avg"], _MOMENTUM).movedim(1, -1)  # as it lies in memory
            rows = ahead.flatten(1)
            update = orthogonalised(rows).reshape(ahead.shape).movedim(-1, 1)
            weight.mul_(1 - _RATE * rate * wide["weight_decay"])
            weight.sub_(update, alpha=_RATE * rate * _ADAM_RMS * max(rows.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with values near one, by Newton-Schulz iterations on the small Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    gram, product = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
        factor.diagonal().add_(_QUINTIC[0])
        gram, product = factor @ gram @ factor, factor @ product
    return product @ matrix
