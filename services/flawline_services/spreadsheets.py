"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from flawline.v1.results_pb2 import Result
from flawline_services.messages import to_json

_COLUMNS = (
    *("position", "decided_at", "captured_at", "line", "product", "camera", "part_id", "attempt", "source"),
    *("verdict", "reason", "score", "defects", "model", "result_id", "lot"),
)


def result_rows(results: Iterable[Result]) -> Iterator[Sequence[object]]:
    """With a header."""
    yield _COLUMNS
    for row in map(to_json, results):
        row["defects"] = "; ".join(f"{defect['label']} {defect['score']:.2f}" for defect in row["defects"])
        yield [row[column] for column in _COLUMNS]


def csv_text(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Some hundreds of rows at a time."""
    rows = iter(rows)
    while some := list(islice(rows, 500)):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_as_text, row) for row in some)
        yield text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
