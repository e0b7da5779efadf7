"""`flawline data`: check and convert labelled images."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flawline.errors import FlawlineError
from flawline_cli.options import LabelledFolder
from flawline_cli.output import SOME_INPUT_FAILED, print_json, print_table, say

if TYPE_CHECKING:
    from flawline.data.dataset import Problem

app = typer.Typer(help="Check and convert labelled images.", no_args_is_help=True)

_SHOWN_OF_A_KIND = 10


@app.command()
def check(
    folder: LabelledFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every problem.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a contact sheet, .jpg or .png.")] = None,
) -> None:
    """Count a set's images and defects, and list its problems."""
    from flawline.data import checking
    from flawline.data.sheet import check_destination, write_sheet

    if sheet:
        check_destination(sheet, folder)
    report = checking.check(folder)
    if as_json:
        print_json(report.summary())
    else:
        _print_summary(report.summary())
        _list_problems(report.problems, print)
    if sheet and report.usable:
        write_sheet(report.usable, sheet)
        say(f"Wrote {sheet}")
    elif sheet:
        say("No image can be used, so there is no contact sheet.")
    _finish(report.problems)


@app.command()
def convert(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="Images and their labels, in any format.")],
    destination: Annotated[Path, typer.Argument(metavar="DST", help="A new or empty folder.")],
    to: Annotated[Literal["voc", "yolo", "coco", "dota"], typer.Option(help="The format to write.")],
    split: Annotated[bool, typer.Option("--split", help="Make train and val splits if the set lacks them.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Seed of --split.  [default: 0]")] = None,
) -> None:
    """Copy a set into another label format, keeping its splits and good parts."""
    from flawline.data import conversion

    if seed is not None and not split:
        raise FlawlineError("--seed has no effect without --split.")
    dataset = conversion.convert(source, destination, to, (seed or 0) if split else None)
    _list_problems(dataset.problems, say)
    splits = Counter(sample.split or "unsplit" for sample in dataset.samples)
    counts = ", ".join(f"{count:,} {name}" for name, count in splits.items())
    print(f"Wrote {_count(len(dataset.samples), 'image')} ({counts}) to {destination} as {to}.")
    _finish(dataset.problems)


@app.command()
def synth(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="Good images, or a labelled set that has some.")],
    destination: Annotated[Path, typer.Argument(metavar="DST", help="A new or empty folder.")],
    count: Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="Images to write.")] = 200,
    label: Annotated[str, typer.Option(metavar="CLASS", help="The scratches' class.")] = "scratch",
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
) -> None:
    """Draw scratches on good images, with rotated labels, for training only."""
    from flawline.data.synthesis import synthesise

    samples = synthesise(source, destination, count, label, seed)
    scratches = sum(len(sample.shapes) for sample in samples)
    print(f"Wrote {_count(len(samples), 'image')} with {scratches:,} scratches to {destination / 'train'}.")


def _print_summary(summary: dict[str, Any]) -> None:
    print(
        f"{summary['format']}: {_count(summary['images'], 'image')} ({summary['usable_images']:,} usable), "
        f"{_count(summary['objects'], 'object')}\n"
    )
    print_table(
        ["split", "images", "good parts", "objects"],
        [[name, *(f"{count:,}" for count in counts.values())] for name, counts in summary["splits"].items()],
    )
    if summary["classes"]:
        print()
        sizes = summary["box_sizes"]
        print_table(
            ["class", "objects", "width, px", "height, px"],
            [
                [name or "(no name)", f"{count:,}", *map(_spread, sizes.get(name, {}).values())]
                for name, count in summary["classes"].items()
            ],
        )
    if summary["box_sizes"]:
        print(f"\nSizes are least / median / greatest. A model would see these images at {summary['scale']:.0%} size.")
    left_out = sum(problem["left_out"] for problem in summary["problems"])
    warnings = len(summary["problems"]) - left_out
    print(f"\n{left_out:,} left out, {_count(warnings, 'warning')}:" if left_out or warnings else "\nNo problems.")


def _list_problems(problems: Sequence["Problem"], write: Callable[[str], None]) -> None:
    seen = Counter[tuple[str, str]]()
    for problem in problems:
        severity = "left out" if problem.left_out else "warning"
        seen[severity, problem.kind] += 1
        if seen[severity, problem.kind] <= _SHOWN_OF_A_KIND:
            write(f"{severity}: {problem}")
    for (severity, kind), count in seen.items():
        if count > _SHOWN_OF_A_KIND:
            write(
                f"{severity}: {count - _SHOWN_OF_A_KIND:,} more ({kind}); `flawline data check --json` lists them all"
            )


def _finish(problems: Sequence["Problem"]) -> None:
    if any(problem.left_out for problem in problems):
        raise typer.Exit(SOME_INPUT_FAILED)


def _spread(sizes: Sequence[float]) -> str:
    return " / ".join(f"{size:.0f}" for size in sizes)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
