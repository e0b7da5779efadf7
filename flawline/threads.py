"""One thread for each core. Decoders and the network release the GIL, so threads keep all cores busy."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Literal, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A frame's thread waits for its tiles, so the two cannot share a pool.
Pool = Literal["frames", "tiles"]


@cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ordered(work: Callable[[Item], Outcome], items: Iterable[Item], pool: Pool = "frames") -> Iterator[Outcome]:
    """Like `map`, on all cores, reading only a few items ahead."""
    running: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            running.append(_executor(pool).submit(work, item))
            while running and (len(running) > 4 * cores() or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


@cache
def _executor(pool: Pool) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix=f"flawline-{pool}")
