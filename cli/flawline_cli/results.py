"""`flawline results`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError
from flawline.files import printable
from flawline.verdicts import Verdict
from flawline_cli.options import PlantPath
from flawline_cli.output import print_json, print_verdict, say, tally

if TYPE_CHECKING:
    from flawline.v1.results_pb2 import Result
    from flawline_services.plant import Plant

_SHOWN = 20


def _moment(text: str) -> datetime:
    try:
        (moment := datetime.fromisoformat(text)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("expected a date or time such as 2027-01-31 or 2027-01-31T06:00") from None
    return moment


def results(
    plant_file: PlantPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print every match, one JSON object a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Add the matches up: yield, defects, overrides.")] = False,
    line: Annotated[str, typer.Option(metavar="NAME", help="Only this line's.")] = "",
    product: Annotated[str, typer.Option(metavar="NAME", help="Only this product's.")] = "",
    part: Annotated[str, typer.Option(metavar="ID", help="Only this part's.")] = "",
    lot: Annotated[str, typer.Option(metavar="NAME", help="Only this lot's.")] = "",
    model: Annotated[str, typer.Option(metavar="VERSION", help="Only this model's, by number or hash.")] = "",
    label: Annotated[str, typer.Option("--class", metavar="NAME", help="Only with a defect of this class.")] = "",
    verdict: Annotated[Verdict | None, typer.Option(case_sensitive=False, help="Only with this verdict.")] = None,
    shift: Annotated[str, typer.Option(metavar="NAME", help="Only this shift's; without --since, its latest.")] = "",
    since: Annotated[datetime | None, typer.Option(parser=_moment, metavar="TIME", help="Decided at or after.")] = None,
    until: Annotated[datetime | None, typer.Option(parser=_moment, metavar="TIME", help="Decided before.")] = None,
    evidence: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy every match's pictures here.")] = None,
) -> None:
    """Show recorded results. Times without a zone are the plant's."""
    from flawline_cli.selecting import check_names, model_named, windows_of
    from flawline_cli.summary import print_summary
    from flawline_services import messages
    from flawline_services.index import open_index, searching
    from flawline_services.index.selection import Selection
    from flawline_services.plant import load_plant
    from flawline_services.spreadsheets import csv_text, result_rows
    from flawline_services.summary import summarise

    if as_csv and (as_json or summary):
        raise FlawlineError(f"Choose one of {'--json' if as_json else '--summary'} and --csv.")
    plant = load_plant(plant_file)
    wanted = Selection(
        line=printable(line),
        product=printable(product),
        lot=printable(lot),
        model=model and model_named(plant, product, model),
        verdict=messages.VERDICT_NUMBERS[verdict] if verdict else 0,
        label=printable(label),
        part_id=printable(part),
        windows=windows_of(plant.shifts, shift, since, until),
    )
    with closing(open_index(plant)) as index:
        check_names(plant, index, wanted)
        if summary:
            print_summary(summarise(index, wanted), wanted, plant.shifts, as_json)
        elif as_json:
            for result in searching.in_order(index, wanted):
                print_json(messages.to_json(result))
        elif as_csv:
            sys.stdout.writelines(csv_text(result_rows(searching.in_order(index, wanted))))
        else:
            counts = summarise(index, wanted).to_json()
            print_results(searching.newest(index, wanted, _SHOWN)[::-1], plant.shifts.time_zone)
            shown = f". The last {_SHOWN} are shown; --json and --csv give all." if counts["seen"] > _SHOWN else ""
            print(f"{tally(counts['verdicts'])}{shown}")
        if evidence:
            copied = copy_evidence(plant, searching.in_order(index, wanted), evidence)
            say(f"Copied {len(list(copied))} pictures to {evidence}")


def print_results(found: Iterable["Result"], zone: tzinfo | None = None) -> None:
    from flawline_services.messages import VERDICTS

    for result in found:
        when = f"{result.decided_at.ToDatetime(UTC).astimezone(zone):%Y-%m-%d %H:%M:%S}"
        again = f" (attempt {result.attempt})" if result.attempt > 1 else ""
        print_verdict(VERDICTS[result.verdict], when, result.line, result.part_id + again, result.reason)


def copy_evidence(plant: "Plant", found: Iterable["Result"], folder: Path) -> Iterator[Path]:
    from flawline.images import suffix_of
    from flawline_services.evidence import read_evidence
    from flawline_services.expired import ExpiredError
    from flawline_services.store import open_store

    store = open_store(plant)
    folder.mkdir(parents=True, exist_ok=True)
    for result in found:
        name = f"{result.position:06}-" + re.sub(r"[^\w-]+", "-", result.part_id)[-50:]
        for number, view in enumerate(result.views, 1):
            for evidence, kind in ((view.image, ""), (view.annotated, ".annotated")):
                with suppress(ExpiredError):
                    if evidence.key:
                        content = read_evidence(evidence, store)
                        file = folder / f"{name}{f'.view-{number}' if number > 1 else ''}{kind}{suffix_of(content)}"
                        file.write_bytes(content)
                        yield file
