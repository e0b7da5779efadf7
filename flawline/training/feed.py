"""Batches for the training loop, made on other cores where a GPU would wait for one."""

import multiprocessing
from collections.abc import Iterator

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from flawline.threads import cores
from flawline.training.sampler import Sampler

_MOST_WORKERS = 12


def feed(sampler: Sampler, mosaics: bool, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Images and labels, without end."""
    batches, workers = _Batches(sampler, mosaics), min(cores() - 1, _MOST_WORKERS)
    if device.type == "cpu" or not workers or "fork" not in multiprocessing.get_all_start_methods():
        return iter(batches)  # a worker that is not forked would run the user's script again
    sampler.batch()  # an error is raised here and not in a worker
    return iter(DataLoader(batches, None, num_workers=workers, pin_memory=True, multiprocessing_context="fork"))


class _Batches(IterableDataset[tuple[Tensor, Tensor]]):
    def __init__(self, sampler: Sampler, mosaics: bool) -> None:
        self._sampler, self._mosaics = sampler, mosaics

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if worker := get_worker_info():
            cv2.setNumThreads(0)
            self._sampler.become_one_of(worker.num_workers, worker.seed)
        while True:
            batch = self._sampler.batch(self._mosaics)
            yield torch.from_numpy(batch.images), torch.from_numpy(batch.labels)
