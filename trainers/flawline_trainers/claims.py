"""One retraining at a time for each product, on a store whose only lock is that a key is written once."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath

from flawline.errors import FlawlineError
from flawline_services.names import slug
from flawline_services.retrying import running_loop
from flawline_services.store import Store

LEASE_S = 180.0  # a holder that has been silent for this long counts as dead

_RENEWALS = 12  # in that time


class BusyError(FlawlineError):
    """Another run holds the claim."""


@dataclass(frozen=True)
class _Entry:
    holder: str
    host: str
    pid: int
    until: float  # seconds since 1970

    @property
    def stands(self) -> bool:
        if os.name == "posix" and self.host == socket.gethostname():
            try:
                with suppress(PermissionError):
                    os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
        return time.time() < self.until


class Claim:
    """A row of numbered entries, of which the last one counts. Only one writer can add the next."""

    def __init__(self, store: Store, product: str) -> None:
        self._store, self._product, self._folder = store, product, f"retraining/{slug(product)}/claim"
        self._holder, self._writing = uuid.uuid4().hex, threading.Lock()
        self._number = self._last()
        with suppress(KeyError):  # there is none, or its holder has just added the next, which then stops us
            if (entry := self._read(self._number)).stands:
                raise BusyError(f'"{product}" is being retrained already, by process {entry.pid} on {entry.host}.')
        self.renew()

    def renew(self, seconds: float | None = None) -> None:
        """Raises BusyError if another run has taken over."""
        with self._writing:
            until, number = time.time() + (LEASE_S if seconds is None else seconds), self._number + 1
            entry = json.dumps(asdict(_Entry(self._holder, socket.gethostname(), os.getpid(), until))).encode()
            self._store.put(self._key(number), entry)  # its answer proves nothing, as old entries are deleted
            if self._last() != number or not self._is_mine(number):
                raise BusyError(f'Another run has taken over the retraining of "{self._product}".')
            self._store.delete(self._key(self._number))
            self._number = number

    def _is_mine(self, number: int) -> bool:
        try:
            return self._read(number).holder == self._holder
        except KeyError:
            return False

    def _read(self, number: int) -> _Entry:
        return _Entry(**json.loads(self._store.get(self._key(number))))

    def _last(self) -> int:
        return max((int(PurePosixPath(key).stem) for key in self._store.keys(self._folder)), default=0)

    def _key(self, number: int) -> str:
        return f"{self._folder}/{number:09}.json"


@contextmanager
def claimed(store: Store, product: str) -> Iterator[Claim]:
    """Raises BusyError if another run is at work. Renew the claim before recording anything."""
    claim = Claim(store, product)

    def keep(stop: threading.Event) -> None:
        with suppress(BusyError):
            while not stop.wait(LEASE_S / _RENEWALS):
                claim.renew()

    try:
        with running_loop("Renewing the claim to retrain", keep):
            yield claim
    finally:
        with suppress(Exception):  # it lapses by itself
            claim.renew(0)
