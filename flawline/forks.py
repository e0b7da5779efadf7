"""Decoding and judging in forked processes, which share this one's GPU. Threads would leave it waiting for the GIL."""

import gc
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from multiprocessing.connection import Connection
from queue import SimpleQueue

import cv2

from flawline.detector import Network
from flawline.errors import FlawlineError
from flawline.geometry import Floats
from flawline.images import Pixels
from flawline.threads import Item, Outcome, cores, map_chunks

CAN_FORK = "fork" in multiprocessing.get_all_start_methods()  # a process that is spawned runs the user's script again

_WORTH_FORKS = 512  # items; the first ones are done on threads
_MOST_FORKS = 10
_TILES_A_CALL = 32


@dataclass(frozen=True)
class _Tiles:
    tiles: list[Pixels]


def map_chunks_in_forks(
    work: Callable[[Network, list[Item]], Iterable[Outcome]], network: Network, items: Iterable[Item]
) -> Iterator[Outcome]:
    """As `map_chunks`. In a fork, the network that `work` gets passes its tiles back to this process."""
    items, count = iter(items), min(cores() - 2, _MOST_FORKS)
    yield from map_chunks(
        lambda chunk: work(network, chunk), islice(items, _WORTH_FORKS if CAN_FORK and count > 1 else None)
    )
    if not (upcoming := list(islice(items, 1))):
        return
    idle = SimpleQueue[Connection]()

    def in_a_fork(chunk: list[Item]) -> list[Outcome]:
        fork = idle.get()
        try:
            fork.send(chunk)
            while isinstance(answer := fork.recv(), _Tiles):
                fork.send(list(network(answer.tiles)))
        except (EOFError, OSError):
            raise FlawlineError("A process that decodes images has ended, perhaps for want of memory.") from None
        finally:
            idle.put(fork)
        if isinstance(answer, Exception):
            raise answer
        outcomes: list[Outcome] = answer
        return outcomes

    with ExitStack() as cleanup:
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=_serve, args=[work, theirs, ours], daemon=True)
            with theirs, warnings.catch_warnings(action="ignore"):  # about threads, whose locks a fork never takes
                process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            idle.put(ours)
        yield from map_chunks(in_a_fork, chain(upcoming, items))


def _serve(work: Callable[[Network, list[Item]], Iterable[Outcome]], parent: Connection, other_end: Connection) -> None:
    def network(tiles: Iterable[Pixels]) -> Iterator[Floats]:
        tiles = iter(tiles)
        while some := list(islice(tiles, _TILES_A_CALL)):
            parent.send(_Tiles(some))
            yield from parent.recv()

    gc.freeze()  # the parent's garbage may hold memory on the GPU, which a fork must not free
    other_end.close()  # or the parent's death would go unnoticed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(0)
    with suppress(EOFError, OSError):
        while True:
            chunk = parent.recv()
            try:
                parent.send(list(work(network, chunk)))
            except Exception as error:
                parent.send(error)
