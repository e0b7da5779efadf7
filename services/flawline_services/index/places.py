"""Where on their parts defects lie, as counts in a grid.

The counts are written as text, so that both databases can add grids up by joining them: three hexadecimal digits name
a cell, and five more give its count.
"""

import numpy as np
from numpy.typing import NDArray

from flawline.v1.results_pb2 import Defect, View

SIDE = 32
LONGEST = 12 * SIDE * SIDE  # half as much again as a text that names every cell once

Grid = NDArray[np.int64]  # (SIDE, SIDE), by row and column

_COUNT_BITS = 20
_MOST = (1 << _COUNT_BITS) - 1


def place_of(defect: Defect, view: View) -> str:
    """By its centre. Empty for a result of format version 1, which lacks the frame's size."""
    part, box = view.region, defect.box
    width, height = part.right - part.left or view.width, part.bottom - part.top or view.height
    if not (width and height):
        return ""
    column = _step(((box.left + box.right) / 2 - part.left) / width)
    row = _step(((box.top + box.bottom) / 2 - part.top) / height)
    return _entry(row * SIDE + column, 1)


def to_grid(places: str) -> Grid:
    entries = np.frombuffer(bytes.fromhex(places), ">u4")
    return np.bincount(entries >> _COUNT_BITS, entries & _MOST, SIDE * SIDE).astype(np.int64).reshape(SIDE, SIDE)


def shortened(places: str) -> str:
    counts = enumerate(to_grid(places).ravel().tolist())
    return "".join(_entry(cell, min(left, _MOST)) for cell, count in counts for left in range(count, 0, -_MOST))


def _step(share: float) -> int:
    return int(min(share * SIDE, SIDE - 1)) if share > 0 else 0


def _entry(cell: int, count: int) -> str:
    return f"{cell:03x}{count:05x}"
