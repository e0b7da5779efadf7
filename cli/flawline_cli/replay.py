"""`flawline replay`: answering a complaint."""

import getpass
import time
from contextlib import closing
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError
from flawline.files import printable, write_replacing
from flawline_cli.options import PlantPath
from flawline_cli.output import SOME_INPUT_FAILED, check_writable, print_json, print_verdict, say

if TYPE_CHECKING:
    from flawline.v1.inspection_pb2 import ResultFilter
    from flawline.v1.results_pb2 import Result
    from flawline_services.backends import Records
    from flawline_services.complaints import Complaint
    from flawline_services.replaying import Judge
    from flawline_services.suspects import Step

_SAY_EVERY_S = 10.0


def replay(
    plant_file: PlantPath,
    serial: Annotated[str, typer.Argument(metavar="SERIAL", help="The part's id, its file's name or its result's id.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a self-contained report.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    pin: Annotated[bool | None, typer.Option("--pin/--unpin", help="Every later model must catch this part.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason for the pin.")] = "",
    version: Annotated[str, typer.Option(metavar="N", help="Try this version in the place of the live one.")] = "",
    line: Annotated[str, typer.Option(metavar="NAME", help="Where several lines have seen the serial.")] = "",
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="By default the latest.")] = None,
    hours: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=87_600,
            metavar="H",
            help="Seek suspects this long before and after; 0 for none. Default: the lot, or 4.",
        ),
    ] = None,
    minutes: Annotated[float, typer.Option(min=0, metavar="M", help="Stop seeking suspects after this long.")] = 10,
    after: Annotated[int, typer.Option(min=0, max=2**62, metavar="POSITION", help="Go on where a search stopped.")] = 0,
) -> None:
    """Judge a returned part again, say why it got through, and list the others that today's model would stop."""
    from flawline_services import complaints
    from flawline_services.backends import open_records
    from flawline_services.complaint_report import render_report, report_json
    from flawline_services.idle_replaying import IdleReplayer
    from flawline_services.plant import load_plant
    from flawline_services.replaying import Replayer
    from flawline_services.suspects import neighbours

    plant = load_plant(plant_file)
    if report:
        check_writable(report)
    with open_records(plant) as records, closing(IdleReplayer(plant)) as idle:
        result = _choose(complaints.attempts_at(records, serial, line), attempt)
        if pin:
            complaints.pin(records, result, getpass.getuser(), why)
        elif pin is not None:
            complaints.unpin(records, result, getpass.getuser())
        complaint = complaints.investigate(plant, records, Replayer(plant, records), result, version)
        wanted = neighbours(result, hours)
        step = None if hours == 0 else _seek(records, idle, complaint, wanted, after, minutes)
        if report:
            write_replacing(report, render_report(records, complaint, step, wanted).encode())
            say(f"Wrote {report}")
    if as_json:
        print_json(report_json(complaint, step))
    else:
        _print(complaint, step, wanted)
    if step and step.left:
        say(f"The search stopped after {minutes:g} minutes. To go on with it: --after {step.after}")
    if complaint.problem or (step and (step.left or step.unreadable)):
        raise typer.Exit(SOME_INPUT_FAILED)


def _choose(attempts: list["Result"], attempt: int | None) -> "Result":
    if len(lines := sorted({result.line for result in attempts})) > 1:
        raise FlawlineError(f"Several lines have seen that part: {', '.join(lines)}. Name one with --line.")
    numbered = {result.attempt: result for result in attempts}
    if attempt and attempt not in numbered:
        raise FlawlineError(f"That part has no attempt {attempt}; its latest is {max(numbered)}.")
    if not attempt and len(numbered) > 1:
        say(f"This is the latest of {max(numbered)} attempts at the part; --attempt shows another.")
    return numbered[attempt or max(numbered)]


def _seek(
    records: "Records", judge: "Judge", complaint: "Complaint", wanted: "ResultFilter", after: int, minutes: float
) -> "Step":
    from flawline_services.suspects import Step, suspects

    whole, due = Step([], 0, 0, after, 0), time.monotonic() + 60 * minutes
    while True:
        seconds = min(due - time.monotonic(), _SAY_EVERY_S)
        own = complaint.result.result_id
        whole = whole.then(suspects(records, judge, wanted, complaint.setup, whole.after, seconds, own))
        if not whole.left or time.monotonic() >= due:
            return whole
        say(f"Replayed {whole.judged:,} parts, with {whole.left:,} to go. Suspects so far: {len(whole.found):,}")


def _print(complaint: "Complaint", step: "Step | None", wanted: "ResultFilter") -> None:
    from flawline_cli.results import print_results
    from flawline_services.complaint_report import record
    from flawline_services.messages import VERDICTS

    print_results([complaint.result])
    for note, what in record.history(complaint):
        print(printable(f"{'':<15}{note.at.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M:%S}  {note.by}  {what}"))
    print()
    for sentence in (f"{complaint.cause}. {complaint.explanation}", record.reproduction(complaint), complaint.outlook):
        print(printable(sentence))
    if step:
        print(f"\n{printable(record.findings(step, complaint.version.number, wanted))}")
        for suspect in step.found:
            result = suspect.replayed
            print_verdict(VERDICTS[result.verdict], result.line, result.part_id, result.reason)
