"""Reading results as they are recorded, for work that must not hold up a line."""

import threading
from collections.abc import Iterator

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import Result
from flawline_services.index import Index

PAGE = 1000


def follow(index: Index, after: int, stop: threading.Event, pause_s: float = 0.5) -> Iterator[list[Result]]:
    """Pages of the results past a position, in commit order, until stopped. A page is empty while nothing is new."""
    while not stop.is_set():
        page = index.page(ResultFilter(), after, PAGE)
        yield page
        after = page[-1].position if page else after
        if len(page) < PAGE:
            stop.wait(pause_s)
