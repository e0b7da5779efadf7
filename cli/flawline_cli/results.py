"""`flawline results`."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError, suggest
from flawline.verdicts import Verdict
from flawline_cli.options import PlantPath
from flawline_cli.output import print_json, print_verdict, say, tally

if TYPE_CHECKING:
    from flawline.v1.results_pb2 import Result
    from flawline_services.plant import Plant

_SHOWN = 20
_CSV_COLUMNS = (
    *("position", "decided_at", "captured_at", "line", "product", "camera", "part_id", "attempt", "source"),
    *("verdict", "reason", "score", "defects", "model", "result_id"),
)


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("expected a date or time such as 2027-01-31 or 2027-01-31T06:00") from None


def results(
    plant_file: PlantPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print every match, one JSON object a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    line: Annotated[str, typer.Option(metavar="NAME", help="Only this line's.")] = "",
    product: Annotated[str, typer.Option(metavar="NAME", help="Only this product's.")] = "",
    part: Annotated[str, typer.Option(metavar="ID", help="Only this part's.")] = "",
    verdict: Annotated[Verdict | None, typer.Option(case_sensitive=False, help="Only with this verdict.")] = None,
    since: Annotated[datetime | None, typer.Option(parser=_moment, metavar="TIME", help="Decided at or after.")] = None,
    until: Annotated[datetime | None, typer.Option(parser=_moment, metavar="TIME", help="Decided before.")] = None,
    evidence: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy every match's pictures here.")] = None,
) -> None:
    """Show recorded results. Times without a zone are local."""
    from flawline.v1.inspection_pb2 import ResultFilter
    from flawline_services import messages
    from flawline_services.index import open_index
    from flawline_services.plant import load_plant

    if as_json and as_csv:
        raise FlawlineError("Choose one of --json and --csv.")
    plant = load_plant(plant_file)
    wanted = ResultFilter(line=line, product=product, part_id=part)
    if verdict:
        wanted.verdict = messages.VERDICT_NUMBERS[verdict]
    if since:
        wanted.since.FromDatetime(since)
    if until:
        wanted.until.FromDatetime(until)
    with closing(open_index(plant)) as index:
        # A name that the plant file has lost may still have results.
        for kind, name, known in (
            ("line", line, [each.name for each in plant.lines]),
            ("product", product, [*plant.products]),
        ):
            if name and name not in known and not index.latest(wanted, 1):
                raise FlawlineError(f'There is no {kind} "{name}". {suggest(name, known)}')
        if as_json:
            for result in index.every(wanted):
                print_json(messages.to_json(result))
        elif as_csv:
            _print_csv(index.every(wanted))
        else:
            counts: dict[str, int] = {
                messages.VERDICTS[number]: count for number, count in index.count_verdicts(wanted).items()
            }
            print_results(index.latest(wanted, _SHOWN))
            shown = (
                f". The last {_SHOWN} are shown; --json and --csv give all." if sum(counts.values()) > _SHOWN else ""
            )
            print(f"{tally(counts)}{shown}")
        if evidence:
            say(f"Copied {len(list(copy_evidence(plant, index.every(wanted), evidence)))} pictures to {evidence}")


def print_results(found: Iterable["Result"]) -> None:
    from flawline_services.messages import VERDICTS

    for result in found:
        when = f"{result.decided_at.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M:%S}"
        again = f" (attempt {result.attempt})" if result.attempt > 1 else ""
        print_verdict(VERDICTS[result.verdict], when, result.line, result.part_id + again, result.reason)


def copy_evidence(plant: "Plant", found: Iterable["Result"], folder: Path) -> Iterator[Path]:
    from flawline.images import suffix_of
    from flawline_services.evidence import read_evidence
    from flawline_services.store import open_store

    store = open_store(plant)
    folder.mkdir(parents=True, exist_ok=True)
    for result in found:
        name = f"{result.position:06}-" + re.sub(r"[^\w-]+", "-", result.part_id)[-50:]
        for evidence, kind in ((result.image, ""), (result.annotated, ".annotated")):
            if evidence.key:
                content = read_evidence(evidence, store)
                file = folder / f"{name}{kind}{suffix_of(content)}"
                file.write_bytes(content)
                yield file


def _print_csv(found: Iterable["Result"]) -> None:
    from flawline_services.messages import to_json

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for row in map(to_json, found):
        row["defects"] = "; ".join(f"{defect['label']} {defect['score']:.2f}" for defect in row["defects"])
        writer.writerow(_as_text(row[column]) for column in _CSV_COLUMNS)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
