"""One thread for each core. Decoders and the network release the GIL, so threads keep all cores busy."""

import gc
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Threads that take small frames one at a time spend a third of it handing each other the GIL.
_CHUNK_ITEMS = 32
_CHUNK_SECONDS = 0.03


@cache
def cores() -> int:
    """FLAWLINE_CORES gives a container's share, which is less than the cores that it can see."""
    if (share := os.environ.get("FLAWLINE_CORES", "")).isdecimal():
        return max(int(share), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def favour_short_waits() -> None:
    """For a server's process, once it has started.

    A full garbage collection would go through everything that was imported, and hold up all threads for as long as
    ten verdicts take. And a verdict needs the GIL dozens of times, each of which a busy thread could delay by 5 ms.
    """
    gc.collect()
    gc.freeze()
    sys.setswitchinterval(0.0005)


def map_ordered(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """Like `map`, on all cores, reading only a little ahead."""
    return map_chunks(lambda chunk: map(work, chunk), items)


def map_chunks(work: Callable[[list[Item]], Iterable[Outcome]], items: Iterable[Item]) -> Iterator[Outcome]:
    """As `map_ordered`, for work that takes several items at once. Slow items and slow sources get small chunks."""
    if isinstance(items, Sized) and len(items) == 1:  # a lone frame would feel the way to another thread and back
        yield from work(list(items))
        return
    size = 1

    def timed(chunk: list[Item]) -> list[Outcome]:
        nonlocal size
        began = time.perf_counter()
        outcomes = list(work(chunk))
        size = min(int(len(chunk) * _CHUNK_SECONDS / (time.perf_counter() - began + 1e-9)) + 1, _CHUNK_ITEMS)
        return outcomes

    running: deque[Future[list[Outcome]]] = deque()
    try:
        for chunk in _chunks(items, lambda: size):
            running.append(_executor().submit(timed, chunk))
            while running and (len(running) > 2 * cores() or running[0].done()):
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def _chunks(items: Iterable[Item], size: Callable[[], int]) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    due = time.perf_counter() + _CHUNK_SECONDS
    for item in items:
        chunk.append(item)
        if len(chunk) >= size() or time.perf_counter() > due:
            yield chunk
            chunk, due = [], time.perf_counter() + _CHUNK_SECONDS
    if chunk:
        yield chunk


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="flawline")
