"""Asking the servers in the background, so that one that hangs holds up neither a scrape nor a probe."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from prometheus_client import Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

EVERY_S = 2.0
FRESH_S = 30.0


class Look(Collector):
    """Keeps what `measure` gave last. Once that is old it gives nothing, since no figure is better than a stale one."""

    def __init__(self, measure: Callable[[], Iterable[Metric]]) -> None:
        self._measure, self._stop = measure, threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="flawline-look", daemon=True)
        self._latest: list[Metric] = []
        self._answered_at = self._answering_since = -float("inf")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(EVERY_S)

    @property
    def answering_s(self) -> float:
        """For how long every look has succeeded. 0 if the last one failed or is overdue."""
        now = time.monotonic()
        return now - self._answering_since if now - self._answered_at < FRESH_S else 0.0

    def collect(self) -> list[Metric]:
        return self._latest if self.answering_s else []

    def _repeat(self) -> None:
        while not self._stop.is_set():
            try:
                self._latest = list(self._measure())
            except Exception:
                log.debug("A server did not answer.", exc_info=True)  # the services that need it say so
                self._answered_at = -float("inf")
            else:
                if not self.answering_s:
                    self._answering_since = time.monotonic()
                self._answered_at = time.monotonic()
            self._stop.wait(EVERY_S)
