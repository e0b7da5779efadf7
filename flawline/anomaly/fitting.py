"""Fitting an anomaly network's two judges, and putting their opinions on one scale."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.anomaly.examples import CROPS_A_BATCH, drawn_examples, quickly
from flawline.anomaly.network import AnomalyNet
from flawline.images import Pixels
from flawline.training.budget import Budget
from flawline.training.loop import Progress

STEPS = 6000  # training ends early if the budget allows these

_CROPS_A_STEP = 1.2
_MAX_CROPS = 12_000  # 1.3 GB of features
_DRAWING_SHARE = 0.6  # of the time
_SPOILT, _CLEAN, _CANDIDATES = 128, 256, 1024  # cells a step. The clean ones are the hardest of the candidates.
_LEARNING_RATE = 3e-3
_NOISE = 0.3  # of each feature's spread
_BANK_CANDIDATES = 40_000


def fit_bank(net: AnomalyNet, cells: Tensor) -> None:
    """Whitens the features' main directions, and there keeps cells that lie as far apart as possible."""
    cells = cells[torch.randperm(len(cells))[:_BANK_CANDIDATES]].float()
    variances, directions = torch.linalg.eigh(cells.T.cov().double())
    whitening = (directions / (variances + 0.01 * variances.mean() + 1e-9).sqrt()).T[-net.whiten.out_features :].float()
    net.whiten.load_state_dict({"weight": whitening, "bias": -whitening @ cells.mean(dim=0)})
    points = net.whiten(cells).detach()
    lengths, gaps = points.square().sum(dim=1), torch.full([len(points)], math.inf)
    for slot in net.bank:
        slot.copy_(points[gaps.argmax()])
        gaps = gaps.minimum(torch.addmv(lengths, points, slot, alpha=-2) + slot.square().sum())


def fit_head(
    net: AnomalyNet,
    images: Sequence[Pixels],
    good_cells: Tensor,
    rng: np.random.Generator,
    budget: Budget,
    report: Callable[[Progress], None],
) -> int:
    """Returns the number of crops that were drawn."""
    began, steps = time.monotonic(), budget.steps or STEPS

    def paced(rounds: int, start: float, end: float) -> Iterator[float]:
        """How far a stage has come that has `rounds` to do, and the time up to the share `end` to do them in."""
        for number in count():
            late = 0.0 if budget.steps else (budget.used(0, began) - start) / (end - start)
            if number and (max(number / rounds, late) >= 1 or (budget.interrupted and end < 1)):
                return
            yield min(max(number / rounds, late), 1)

    def tell(done: float, loss: float) -> None:
        report(Progress(done, (time.monotonic() - began) * (1 - done) / max(done, 0.01), loss, None))

    spoilt, clean = [], [good_cells]
    batches = math.ceil(min(steps * _CROPS_A_STEP, _MAX_CROPS) / CROPS_A_BATCH)
    for done, examples in zip(paced(batches, 0, _DRAWING_SHARE), drawn_examples(net, images, rng), strict=False):
        spoilt.append(examples[0])
        clean.append(examples[1])
        tell(_DRAWING_SHARE * done, math.nan)
    for done, loss in _descend(net.head, torch.cat(spoilt), torch.cat(clean), paced(steps, _DRAWING_SHARE, 1)):
        tell(_DRAWING_SHARE + (1 - _DRAWING_SHARE) * done, loss)
    tell(1, loss)
    return len(spoilt) * CROPS_A_BATCH


def fit_scale(net: AnomalyNet, unseen: Iterable[Tensor]) -> None:
    """`unseen` are the cells of each of some good parts that neither judge was fitted on."""
    with torch.no_grad():
        opinions = [net.opinions(cells.float()) for cells in unseen]
    net.usual = torch.cat(opinions).median(dim=0).values
    worst = torch.stack([each.amax(dim=0) for each in opinions]).median(dim=0).values
    net.worst = worst.maximum(net.usual + 1)  # or the least noise would be strange on parts that are all alike


def _descend(
    head: nn.Sequential, spoilt: Tensor, clean: Tensor, schedule: Iterable[float]
) -> Iterator[tuple[float, float]]:
    """Learns on standardised features, and in the end folds the standardisation into the first layer."""
    some = clean[:: max(len(clean) // 20_000, 1)].float()
    mean, spread = some.mean(dim=0), some.std(dim=0) + 0.01
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    for done in schedule:
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(0.05 + done / 0.3, math.sin(math.pi / 2 * (1 - done)))
        bad, good = (
            (cells[torch.randint(len(cells), [size])].float() - mean) / spread
            for cells, size in ((spoilt, _SPOILT), (clean, _CANDIDATES))
        )
        with quickly():
            batch = torch.cat([bad, good[head(good)[:, 0].detach().topk(_CLEAN).indices]])
            logits = head(batch + _NOISE * torch.randn_like(batch)).float()
        loss = functional.softplus(-logits[:_SPOILT]).mean() + functional.softplus(logits[_SPOILT:]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield done, loss.item()
    weight, bias = head[0].parameters()
    with torch.no_grad():
        weight.div_(spread)
        bias.sub_(weight @ mean)
