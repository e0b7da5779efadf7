"""When training stops: by the clock, by a count of steps, or on Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Budget:
    deadline: float  # on the monotonic clock, for everything including export
    steps: int | None = None
    reserve: float = 0.0  # seconds kept back for export
    interrupted: bool = False

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def is_short(self) -> bool:
        """About a thousand steps or fewer."""
        return self.steps <= 1000 if self.steps else self.seconds_left - self.reserve <= 60

    def used(self, step: int, began: float, then: float = 0.0) -> float:
        """How far a loop has come, from 0 to 1. It began at `began`, or resumed there after coming as far as `then`."""
        if self.steps:
            return step / self.steps
        return then + (1 - then) * (time.monotonic() - began) / max(self.deadline - self.reserve - began, 1.0)

    @contextmanager
    def shared(self, runs: int) -> Iterator[None]:
        """For the first of several runs, which share what is left equally."""
        deadline = self.deadline
        self.deadline = time.monotonic() + self.seconds_left / runs
        try:
            yield
        finally:
            self.deadline = deadline

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C only sets `interrupted`, so that the model is still saved. The second one aborts."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, before)

        before = signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
