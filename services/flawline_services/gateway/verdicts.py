"""Waiting for verdicts. The bus only wakes us early; the index has the last word."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from flawline.v1.results_pb2 import Result
from flawline_services.index import Index

RECHECK_S = 2.0

_PAUSE_S = 0.1  # between looks at the index, which alone knows of a view that came after its part's verdict
_IDS_PER_QUERY = 1000


class Verdicts:
    """For use on the event loop. A frame is awaited for as long as someone holds its future."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._awaited: WeakValueDictionary[str, asyncio.Future[Result]] = WeakValueDictionary()
        self.news = asyncio.Event()  # set by the next batch of verdicts

    def of_frame(self, frame_id: str) -> asyncio.Future[Result]:
        """Callers share the future, so each must shield it."""
        return self._awaited.setdefault(frame_id, asyncio.get_running_loop().create_future())

    def announce(self, results: Sequence[Result]) -> None:
        self._hand_out({view.frame_id: result for result in results for view in result.views})
        self.news.set()
        self.news = asyncio.Event()

    async def keep_looking(self) -> None:
        """One query serves everyone who waits, and the queries take a tenth of the time at most."""
        while True:
            before = set(self._awaited)
            await asyncio.sleep(_PAUSE_S)
            if frame_ids := list(before.intersection(self._awaited)):
                began = time.monotonic()
                with suppress(Exception):  # the lines' workers report an index that is away
                    for start in range(0, len(frame_ids), _IDS_PER_QUERY):
                        page = frame_ids[start : start + _IDS_PER_QUERY]
                        self._hand_out(await asyncio.to_thread(self._recorded, page))
                await asyncio.sleep(min(10 * (time.monotonic() - began), RECHECK_S))

    def _recorded(self, frame_ids: Collection[str]) -> dict[str, Result]:
        taken = self._index.taken(frame_ids)
        results = {result.result_id: result for result in self._index.find(set(taken.values()))} if taken else {}
        return {frame_id: results[result_id] for frame_id, result_id in taken.items() if result_id in results}

    def _hand_out(self, by_frame: Mapping[str, Result]) -> None:
        for frame_id, result in by_frame.items():
            if waiter := self._awaited.pop(frame_id, None):
                waiter.set_result(result)
