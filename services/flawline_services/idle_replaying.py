"""Replays in a process that gets only the time which the lines leave.

A thread would not do: it would share the lines' interpreter lock, decoders and network threads.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import cv2

from flawline.errors import FlawlineError
from flawline.v1.results_pb2 import Result
from flawline.v1.stages_pb2 import Setup
from flawline_services.backends import open_records
from flawline_services.plant import Plant
from flawline_services.replaying import Judge, Replayer
from flawline_services.retrying import describe

_WINDOWS_IDLE_PRIORITY = 0x40


class IdleReplayer(Judge):
    """The process starts at the first call, and again if it has died. It only reads, so it holds no line's lock."""

    def __init__(self, plant: Plant) -> None:
        self._plant, self._turn = plant, threading.Lock()
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def judge_many(self, results: Sequence[Result], setup: Setup) -> list[Result | FlawlineError]:
        with self._turn:
            _, pipe = self._child = self._child or self._start()
            try:
                pipe.send((list(results), setup))
                answer: list[Result | FlawlineError] | FlawlineError = pipe.recv()
            except (EOFError, OSError):
                self.close()
                raise FlawlineError("The process that replays parts has stopped. Try again.") from None
        if isinstance(answer, FlawlineError):
            raise answer
        return answer

    def close(self) -> None:
        """Ends the process, and with it a call that another thread is waiting on."""
        child, self._child = self._child, None
        if child:
            child[0].kill()  # and no waiting for it: on a busy machine it may not get the time to die
        multiprocessing.active_children()  # which buries those that have

    def _start(self) -> tuple[multiprocessing.process.BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=[self._plant, theirs], name="replay", daemon=True)
            process.start()
        return process, ours


def _yield_to_the_lines() -> None:
    with suppress(OSError):  # some sandboxes refuse
        if sys.platform == "win32":
            from ctypes import windll

            windll.kernel32.SetPriorityClass(-1, _WINDOWS_IDLE_PRIORITY)
        else:
            os.nice(19)
        if sys.platform == "linux":  # which, unlike nice, also gives way at once when a line's thread wakes
            for thread in Path("/proc/self/task").iterdir():
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))


def _serve(plant: Plant, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, whose end closes the pipe
    cv2.setNumThreads(0)
    with open_records(plant) as records, suppress(EOFError, BrokenPipeError):
        _yield_to_the_lines()
        replayer = Replayer(plant, records)
        while True:
            results, setup = pipe.recv()
            try:
                answer: object = replayer.judge_many(results, setup)
            except Exception as error:
                answer = FlawlineError(describe(error))
            pipe.send(answer)
