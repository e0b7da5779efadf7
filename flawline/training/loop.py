"""The training loop of every recipe."""

import copy
import ctypes
import math
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from flawline.errors import FlawlineError
from flawline.recipes.base import Net, Recipe
from flawline.training.budget import Budget
from flawline.training.sampler import Sampler

_WARM_UP = 0.03  # like the two below, a share of the budget
_LAST_MOSAIC = 0.85  # the end is spent on whole crops, which look like the line's frames
_CHECKPOINTS = (0.5, 0.8)
_AVERAGE_EVERY = 4  # steps
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2,
    "steps": lambda done: 0.1 ** ((done > 0.4) + (done > 0.8)),
    "constant": lambda _: 1.0,
}


@dataclass(frozen=True)
class Progress:
    done: float  # from 0 to 1
    seconds_left: float
    loss: float
    best_map50: float | None


@dataclass(frozen=True)
class Fitted:
    net: Net
    images_seen: int


def fit(
    net: Net,
    recipe: Recipe,
    sampler: Sampler,
    validate: Callable[[Net], tuple[float, float]],
    budget: Budget,
    report: Callable[[Progress], None],
) -> Fitted:
    """Train until the budget is spent. Returns the running average of the weights, from when it validated best.

    `validate` gives mAP50 and mAP50-95.
    """
    _keep_freed_memory()
    device = next(net.parameters()).device
    half_precision = _has_bf16(device)
    net.to(memory_format=torch.channels_last).train()
    average = copy.deepcopy(net).eval().requires_grad_(False)
    optimizer = _optimizer(net, recipe)
    checkpoints = list(_CHECKPOINTS)
    candidates: list[tuple[tuple[float, float], Net]] = []
    began, step, done, mean_loss = time.monotonic(), 0, 0.0, 0.0

    while done < 1 and not budget.interrupted:
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * min(0.05 + done / _WARM_UP, _SCHEDULES[recipe.schedule](done))
        batch = sampler.batch(mosaics=done < _LAST_MOSAIC)
        with torch.autocast(device.type, torch.bfloat16, enabled=half_precision):
            loss = net.loss(torch.from_numpy(batch.images).to(device), torch.from_numpy(batch.labels).to(device))
        if not math.isfinite(loss.item()):
            raise FlawlineError(f"Training diverged at step {step}: the loss is {loss.item()}. Try another --seed.")
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 10.0, foreach=True)
        optimizer.step()

        step += 1
        if step % _AVERAGE_EVERY == 0:  # over about the last tenth of the steps so far
            _move_towards(average, net, min(10 * _AVERAGE_EVERY / step, 1.0))
        if checkpoints and done >= checkpoints[0]:
            del checkpoints[0]
            candidates.append((validate(average), copy.deepcopy(average)))
        done = budget.used(step, began)
        mean_loss += (loss.item() - mean_loss) / min(step, 50)
        seconds_left = (time.monotonic() - began) * max(1 / done - 1, 0) + budget.reserve
        report(Progress(min(done, 1), seconds_left, mean_loss, max((c[0][0] for c in candidates), default=None)))

    candidates.append((validate(average), average))
    _, best = max(reversed(candidates), key=lambda candidate: sum(candidate[0]))
    return Fitted(best, step * recipe.batch_size)


def _optimizer(net: Net, recipe: Recipe) -> torch.optim.Optimizer:
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, fused=True)
    return (torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True)


@torch.no_grad()
def _move_towards(average: Net, net: Net, share: float) -> None:
    for mean, value in zip(average.state_dict().values(), net.state_dict().values(), strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, share)


def _has_bf16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than full precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the system and faults them in again, which costs a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
