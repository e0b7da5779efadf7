"""Outlasting a server or camera that is away for a while."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from flawline.errors import FlawlineError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 4.0


class Backoff:
    """Pauses that double, and start short again after a calm spell."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._pause = _FIRST_PAUSE_S
        self._resumed = time.monotonic()

    def wait(self) -> None:
        if time.monotonic() - self._resumed > 6 * _LONGEST_PAUSE_S:
            self._pause = _FIRST_PAUSE_S
        self._stop.wait(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
        self._resumed = time.monotonic()


def keep_trying(what: str, work: Callable[[], object], stop: threading.Event) -> None:
    """Call `work` until it returns. It is called at least once, even if `stop` is set."""
    backoff = Backoff(stop)
    while True:
        try:
            work()
        except Exception as error:
            log.warning("%s failed, and will be tried again: %s", what, describe(error))
            log.debug("In full:", exc_info=True)
            backoff.wait()
            if not stop.is_set():
                continue
        return


@contextmanager
def running_loop(what: str, loop: Callable[[threading.Event], object]) -> Iterator[None]:
    """Run `loop` on a thread, again after each failure. On leaving, its event is set and it is waited for."""
    stop = threading.Event()
    thread = threading.Thread(target=keep_trying, args=[what, partial(loop, stop), stop], name=what, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def describe(error: Exception) -> str:
    if isinstance(error, FlawlineError):
        return str(error)
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
