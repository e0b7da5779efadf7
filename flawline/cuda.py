"""Running a detector's weights on an NVIDIA GPU, with torch."""

import threading
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np
import torch
from torch import nn

from flawline.errors import FlawlineError
from flawline.geometry import Floats
from flawline.images import Pixels

_PIXELS_A_BATCH = 4_000_000
_TILES_A_BATCH = 32


def require_gpu(otherwise: str) -> None:
    if not torch.cuda.is_available():
        raise FlawlineError(f"No CUDA device is available. {otherwise}")


class CudaNetwork:
    """Replays one CUDA graph for tiles of the usual size. Any number of threads may call it.

    The graph always runs a whole batch, however few tiles there are: another batch size could pick other kernels, and
    a result would then depend on its batch mates.
    """

    @torch.inference_mode()
    def __init__(self, net: nn.Module, usual_tile: tuple[int, int], channels: int) -> None:
        require_gpu("The model was measured on one. Export it for this machine: flawline export MODEL DIR --out NEW")
        self._net = net.cuda().eval().to(memory_format=torch.channels_last)
        width, height = usual_tile
        count = min(max(_PIXELS_A_BATCH // (width * height), 1), _TILES_A_BATCH)
        self._tiles = torch.zeros(count, height, width, channels, dtype=torch.uint8, device="cuda")
        self._graph, self._running = torch.cuda.CUDAGraph(), threading.Lock()
        self._net(self._tiles)  # the libraries cannot set themselves up while they are recorded
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = self._net(self._tiles)

    def __call__(self, tiles: Iterable[Pixels]) -> Iterator[Floats]:
        for shape, alike in groupby(tiles, lambda tile: tile.shape[:2]):
            usual = shape == self._tiles.shape[1:3]
            while some := list(islice(alike, len(self._tiles) if usual else 1)):
                yield from self._run(np.reshape(some, (len(some), *shape, -1)), usual)

    @torch.inference_mode()
    def _run(self, tiles: Pixels, usual: bool) -> Floats:
        with self._running:
            if usual:
                self._tiles[: len(tiles)] = torch.from_numpy(tiles)
                self._graph.replay()
            outputs = self._outputs[: len(tiles)] if usual else self._net(torch.from_numpy(tiles).cuda())
            on_host: Floats = outputs.cpu().numpy()
        return on_host
