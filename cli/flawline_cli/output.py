"""How commands speak: answers on standard output, everything else on standard error."""

import json
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flawline.errors import FlawlineError
from flawline.files import printable
from flawline.verdicts import Verdict

SOME_INPUT_FAILED = 1
COULD_NOT_START = 2


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is text, the others are figures. Cells are never read as markup."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, justify="right" if i else "left", overflow="fold") for i, name in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console().print(table)


def print_verdict(verdict: str, *details: str) -> None:
    print(f"{verdict:<13}", *map(printable, details), sep="  ", flush=True)


def tally(counts: Mapping[str, int]) -> str:
    """Parts by verdict, in words."""
    total = sum(counts.values())
    shares = ", ".join(f"{counts.get(verdict, 0):,} {verdict}" for verdict in Verdict)
    return f"{total:,} part{'' if total == 1 else 's'}: {shares}"


def check_writable(file: Path) -> None:
    """For before the long work, whose outcome would otherwise be lost."""
    if file.is_dir():
        raise FlawlineError(f"{file} is a folder; expected the name of a file to write.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise FlawlineError(f"{file} cannot be written: {error.strerror}.") from None
