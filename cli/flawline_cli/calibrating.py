"""`flawline calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import flawline
from flawline.evaluation import wording
from flawline.files import write_replacing
from flawline_cli.options import LabelledFolder, ModelPath
from flawline_cli.output import SOME_INPUT_FAILED, check_writable, print_json, say

if TYPE_CHECKING:
    from flawline.evaluation.metrics import Evaluation


def calibrate(
    model: ModelPath,
    folder: LabelledFolder,
    max_escape: Annotated[
        str | None, typer.Option(metavar="RATE", help="The share of bad parts that may pass as OK: 1% or 0.01.")
    ] = None,
    max_overkill: Annotated[
        str | None, typer.Option(metavar="RATE", help="The share of good parts that may be NG: 2% or 0.02.")
    ] = None,
    confidence: Annotated[str, typer.Option(metavar="SHARE", help="Of the bound.")] = "95%",
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="By default NAME.calibrated.flawline, beside the model.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="The trade-off, as PNG or SVG. By default beside --out.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Write a new version of a model, with thresholds set from a budget of escapes or of overkill."""
    from flawline.evaluation import plots
    from flawline.evaluation.calibration import Target, UnsupportedTargetError

    target, loaded = Target.parse(max_escape, max_overkill, confidence), flawline.load(model)
    out = out or _unused_name(model)
    picture = plot or out.with_suffix(".png")
    if picture.suffix.lower() not in (".png", ".svg") or picture.resolve() in (out.resolve(), model.resolve()):
        raise flawline.FlawlineError(f"--plot {picture}: expected a file of its own, ending in .png or .svg.")
    if out.exists() and out.samefile(model):
        raise flawline.FlawlineError(f"--out {out} is the model itself, which results name. Give a new file's name.")
    check_writable(out)
    check_writable(picture)

    def draw(evaluation: "Evaluation") -> None:
        figure = plots.trade_off(evaluation, target.confidence, target.rate)
        write_replacing(picture, plots.encode(figure, picture.suffix[1:].lower()))
        say(f"Plotted the trade-off in {picture}")

    try:
        calibration = flawline.calibrate(
            loaded, folder, max_escape=max_escape, max_overkill=max_overkill, confidence=confidence
        )
    except UnsupportedTargetError as error:
        draw(error.evaluation)
        if as_json:
            print_json({"supported": False, "parts_needed": error.parts_needed, "reason": str(error)})
        raise flawline.FlawlineError(f"{error} No model was written.") from None
    calibration.model.save(out)
    draw(calibration.evaluation)
    figures = calibration.evaluation.to_json()
    if as_json:
        print_json({"supported": True, "file": str(out), "plot": str(picture), **calibration.to_json()})
    else:
        print(f"Wrote {out}: {target}.")
        print(f"{'REVIEW' if target.kind == 'escape' else 'NG'} starts at a score of {calibration.threshold:g}.")
        print(f"\nOn the {figures['images']} images that set it:", *wording.mistakes(figures), sep="\n")
    if any(counts["NOT_INSPECTED"] for counts in figures["verdicts"].values()):
        raise typer.Exit(SOME_INPUT_FAILED)


def _unused_name(model: Path) -> Path:
    """An earlier calibration may be on a line by now."""
    stem, number = model.stem.partition(".calibrated")[0], 1
    while (name := model.with_name(f"{stem}.calibrated{f'-{number}' if number > 1 else ''}.flawline")).exists():
        number += 1
    return name
