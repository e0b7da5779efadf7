"""One update of a network's weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_LARGEST_GRADIENT = 10.0
_FEWEST_LABELS = 32


class Step:
    def __init__(self, loss_of: Callable[[Tensor, Tensor], Tensor], optimizer: torch.optim.Optimizer) -> None:
        self._loss_of, self._optimizer = loss_of, optimizer
        self._weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._device = self._weights[0].device
        self._half_precision = _has_bf16(self._device)

    def __call__(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        """Returns the loss. On a GPU, the work may still be under way."""
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        return self._update(images.to(self._device, non_blocking=True), labels.to(self._device, non_blocking=True))

    def _update(self, images: Tensor, labels: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        with torch.autocast(self._device.type, torch.bfloat16, self._half_precision, cache_enabled=False):
            loss = self._loss_of(images, labels)
        loss.backward()
        nn.utils.clip_grad_norm_(self._weights, _LARGEST_GRADIENT, foreach=True)
        self._optimizer.step()
        return loss.detach()


class RecordedStep(Step):
    """Replays a CUDA graph: Python needs several times longer to launch a small network's kernels than they run."""

    def __init__(self, loss_of: Callable[[Tensor, Tensor], Tensor], optimizer: torch.optim.Optimizer) -> None:
        super().__init__(loss_of, optimizer)
        self._rate = torch.zeros((), device=self._device)
        for group in optimizer.param_groups:
            group.update(lr=self._rate, capturable=True)
        self._stream = torch.cuda.Stream(self._device)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}  # by room for labels

    def __call__(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        self._rate.fill_(rate)
        room = max(1 << (labels.shape[1] - 1).bit_length(), _FEWEST_LABELS)
        labels = functional.pad(labels.to(self._device, non_blocking=True), (0, 0, 0, room - labels.shape[1]), value=-1)
        if room not in self._graphs:
            return self._record(images.to(self._device), labels)
        graph, its_images, its_labels, loss = self._graphs[room]
        its_images.copy_(images, non_blocking=True)
        its_labels.copy_(labels)
        graph.replay()
        return loss

    def _record(self, images: Tensor, labels: Tensor) -> Tensor:
        """Recording runs nothing, so the step is also taken as usual, which lets the libraries set themselves up."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            loss = self._update(images, labels)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._graphs[labels.shape[1]] = graph, images, labels, self._update(images, labels)
        return loss


def _has_bf16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than full precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
