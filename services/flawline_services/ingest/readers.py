"""Threads that read a camera, and are left behind if its driver hangs."""

import atexit
import time
from collections.abc import Callable
from threading import Thread
from weakref import WeakKeyDictionary

_TIMEOUTS: WeakKeyDictionary[Thread, float] = WeakKeyDictionary()


def start_reader(read: Callable[[], None], timeout_s: float) -> None:
    reader = Thread(target=read, name="flawline-camera", daemon=True)
    reader.start()
    _TIMEOUTS[reader] = timeout_s


@atexit.register
def _let_them_time_out() -> None:
    """FFmpeg calls into Python while it waits for a stream, which crashes a process whose interpreter has ended."""
    began = time.monotonic()
    for reader, timeout_s in list(_TIMEOUTS.items()):
        reader.join(began + 2 * timeout_s - time.monotonic())  # connecting and probing have a timeout each
