"""The training loop of every recipe."""

import copy
import ctypes
import math
import platform
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from flawline.errors import FlawlineError
from flawline.recipes.base import Net, Recipe
from flawline.training.budget import Budget
from flawline.training.feed import feed
from flawline.training.optimizers import make_optimizer
from flawline.training.sampler import Sampler
from flawline.training.sharing import FreeCores
from flawline.training.step import RecordedStep, Step

_WARM_UP = 0.03  # like the two below, a share of the budget
_LAST_MOSAIC = 0.85  # the end is spent on whole crops, which look like the line's frames
_VALIDATIONS = (0.5, 0.8)
_AVERAGE_EVERY = 4  # steps
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "steps": lambda done: 0.1 ** ((done > 0.4) + (done > 0.8)),
    "constant": lambda _: 1.0,
}

Scores = tuple[float, float]  # mAP50 and mAP50-95


@dataclass(frozen=True)
class Progress:
    done: float  # from 0 to 1
    seconds_left: float
    loss: float
    best_map50: float | None
    step: int = 0
    learning_rate: float = 0.0
    scores: Scores | None = None  # if this step was validated


@dataclass(frozen=True)
class Fitted:
    net: Net
    images_seen: int


@dataclass
class State:
    """All that the loop needs in order to go on from where it was."""

    net: Net
    average: Net
    optimizer: torch.optim.Optimizer
    step: int = 0
    done: float = 0.0
    candidates: list[tuple[Scores, dict[str, Tensor]]] = field(default_factory=list)  # averages that were validated

    def save(self, file: Path) -> None:
        parts = {name: getattr(self, name).state_dict() for name in ("net", "average", "optimizer")}
        torch.save((parts, self.step, self.done, self.candidates), file)

    def load(self, file: Path) -> None:
        parts, self.step, self.done, self.candidates = torch.load(file, "cpu", weights_only=True)
        for name, saved in parts.items():
            getattr(self, name).load_state_dict(saved)

    @staticmethod
    def average_in(file: Path) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = torch.load(file, "cpu", weights_only=True)[0]["average"]
        return weights


class Crew:
    """The processes that run the loop together. This one works alone."""

    def join(self, state: State) -> Callable[[Tensor, Tensor], Tensor]:
        """May move the state on to a checkpoint. Returns the loss, whose gradients are those of the whole crew."""
        return state.net.loss

    def after_step(self, state: State) -> None:
        """Leaves everyone with the same `state.done`."""


def fit(
    net: Net,
    recipe: Recipe,
    sampler: Sampler,
    validate: Callable[[Net], Scores],
    budget: Budget,
    report: Callable[[Progress], None],
    crew: Crew | None = None,
) -> Fitted:
    """Train until the budget is spent. Returns the running average of the weights, from when it validated best."""
    _keep_freed_memory()
    device = next(net.parameters()).device
    recorded = device.type == "cuda" and net.fixed_shapes and recipe.optimizer != "muon" and not crew
    crew = crew or Crew()
    net.to(memory_format=torch.channels_last).train()
    average, optimizer = copy.deepcopy(net).eval().requires_grad_(False), make_optimizer(net, recipe)
    state = State(net, average, optimizer)
    step = (RecordedStep if recorded else Step)(crew.join(state), optimizer)
    means, values = ([each for each in one.state_dict().values() if each.is_floating_point()] for one in (average, net))
    mosaics = state.done < _LAST_MOSAIC
    batches = feed(sampler, mosaics, device)
    batch = next(batches)
    began, first_step, first_done, mean_loss = time.monotonic(), state.step, state.done, 0.0

    def keep_candidate() -> Scores:
        state.candidates.append((validate(average), copy.deepcopy(average.state_dict())))
        return state.candidates[-1][0]

    with closing(FreeCores()) as free_cores:
        while state.done < 1 and not budget.interrupted:
            if not budget.steps:  # which are to give the same model each time, and another count of threads would not
                free_cores.follow()
            rate = recipe.learning_rate * min(0.05 + state.done / _WARM_UP, _SCHEDULES[recipe.schedule](state.done))
            under_way = step(*batch, rate)
            if mosaics and state.done >= _LAST_MOSAIC:
                mosaics, batches = False, feed(sampler, False, device)
            batch = next(batches)  # while a GPU is busy with the last one
            if not math.isfinite(loss := under_way.item()):
                raise FlawlineError(f"Training diverged at step {state.step}: the loss is {loss}. Try another --seed.")

            state.step += 1
            if state.step % _AVERAGE_EVERY == 0:  # over about the last tenth of the steps so far
                torch._foreach_lerp_(means, values, min(10 * _AVERAGE_EVERY / state.step, 1.0))
            due = sum(state.done >= share for share in _VALIDATIONS) > len(state.candidates)
            scores = keep_candidate() if due else None
            state.done = budget.used(state.step, began, first_done)
            crew.after_step(state)
            mean_loss += (loss - mean_loss) / min(state.step - first_step, 50)
            pace = (time.monotonic() - began) / (state.done - first_done)
            seconds_left = pace * max(1 - state.done, 0) + budget.reserve
            best = max((each[0] for each, _ in state.candidates), default=None)
            report(Progress(min(state.done, 1), seconds_left, mean_loss, best, state.step, rate, scores))

    keep_candidate()
    average.load_state_dict(max(reversed(state.candidates), key=lambda candidate: sum(candidate[0]))[1])
    return Fitted(average, state.step * recipe.batch_size)


def _keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the system and faults them in again, which costs a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
