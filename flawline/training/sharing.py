"""Keeping torch to the cores that other programs leave free.

Its threads wait for each other hundreds of times a step, so one that shares its core makes them slower than one alone.
"""

import os
import time

import psutil
import torch

_LOOK_EVERY_S = 1.0
_TOLERATED = 0.35  # of a core


class FreeCores:
    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._looked, self._spent = time.monotonic(), _spent_by_others()

    def follow(self) -> None:
        if (now := time.monotonic()) - self._looked < _LOOK_EVERY_S:
            return
        spent = _spent_by_others()
        free = int((os.cpu_count() or 1) - (spent - self._spent) / (now - self._looked) + _TOLERATED)
        if (threads := min(max(free, 1), self._most)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        self._looked, self._spent = now, spent

    def close(self) -> None:
        torch.set_num_threads(self._most)


def _spent_by_others() -> float:
    """In processor seconds."""
    machine = psutil.cpu_times()
    return float(machine.user + machine.system + getattr(machine, "nice", 0)) - time.process_time()
