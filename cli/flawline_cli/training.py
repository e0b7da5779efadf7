"""`flawline train`, `eval` and `export`."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import flawline
from flawline.evaluation import wording
from flawline.files import write_replacing
from flawline.modelfile import Precision
from flawline_cli.options import LabelledFolder, ModelPath
from flawline_cli.output import SOME_INPUT_FAILED, check_writable, print_json, print_table, say

if TYPE_CHECKING:
    from flawline.training.loop import Progress

Out = Annotated[Path, typer.Option(metavar="MODEL", help="The .flawline file to write.")]
PrecisionOption = Annotated[Precision | None, typer.Option(help="By default the fastest that is as accurate.")]

_START_AND_EXIT_S = 2.5  # Python's, with torch loaded


def train(
    folder: LabelledFolder,
    out: Out,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default fast, or anomaly if all parts are good.")
    ] = None,
    size: Annotated[
        Literal["small", "paper"] | None, typer.Option(help="By default paper on a GPU, else small.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a part of the recipe. May be repeated."),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", min=2, help="Cross-validate first, in the same time.")
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="For the whole command, export included.")] = 5,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32, help="Of the weights, crops and split.")] = 0,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default CUDA, if there is one.")] = None,
    precision: PrecisionOption = None,
    scale: Annotated[float | None, typer.Option(metavar="S", help="Shrink frames to this share of their size.")] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Train this long instead, for repeatable runs.")
    ] = None,
) -> None:
    """Train a model on labelled images, or on good parts alone. Ctrl-C keeps the best one so far."""
    check_writable(out)
    if malformed := [setting for setting in settings or () if "=" not in setting]:
        raise flawline.FlawlineError(f"--set {malformed[0]}: expected NAME=VALUE, such as kmeans=false.")
    with progress_bar() as progress:
        model = flawline.train(
            folder,
            minutes=max(minutes - _START_AND_EXIT_S / 60, minutes / 2),
            recipe=recipe,
            size=size,
            settings=dict(setting.split("=", 1) for setting in settings or ()),
            folds=folds,
            seed=seed,
            device=device,
            precision=precision,
            scale=scale,
            steps=steps,
            progress=progress,
        )
    save_and_describe(model, out)
    if folds:
        print(f"\nOver {folds} folds, as mean and standard deviation:")
        for name, key in (("mAP50", "map50"), ("mAP50-95", "map50_95")):
            print("{name} {mean:.3f} ± {spread:.3f}".format(name=name, **model.card.metrics["folds"][key]))


def export(model: ModelPath, folder: LabelledFolder, out: Out, precision: PrecisionOption = None) -> None:
    """Export a model again, for this machine, without training."""
    check_writable(out)
    save_and_describe(flawline.export(model, folder, precision=precision), out)


def evaluate(
    model: ModelPath,
    folder: LabelledFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report with pictures.")] = None,
    split: Annotated[Literal["train", "val", "test"] | None, typer.Option(help="By default test, or val.")] = None,
    beta: Annotated[
        float, typer.Option(metavar="B", min=0.01, max=100, help="Of F-beta; over 1, misses weigh more.")
    ] = 1.0,
) -> None:
    """Measure a model on labelled images."""
    if report:
        check_writable(report)
    loaded = flawline.load(model)
    evaluation = loaded.evaluate(folder, split)
    figures = evaluation.to_json(beta)
    if as_json:
        print_json({"model": loaded.hash, **figures})
    else:
        _print_figures(figures, sweep=True)
    if report:
        from flawline.evaluation.report import render_report

        write_replacing(report, render_report(evaluation, loaded, f"{model.name} on {folder}", beta).encode())
        say(f"Wrote {report}")
    if evaluation.left_out or any(counts["NOT_INSPECTED"] for counts in figures["verdicts"].values()):
        raise typer.Exit(SOME_INPUT_FAILED)


def save_and_describe(model: flawline.Model, out: Path) -> None:
    model.save(out)
    trials = [
        (f"{precision} mAP50 {trial['map50']:.3f}" if "map50" in trial else precision)
        + f" at {trial['images_per_second']:,.0f}/s"
        for precision, trial in model.card.metrics["precisions"].items()
    ]
    figures = model.card.metrics["validation"]
    print(f"Wrote {out} at {model.file.graph.precision} ({'; '.join(trials)}).")
    print(f"\nOn the {figures['images']} validation images, to which the thresholds were fitted:\n")
    _print_figures(figures)


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal, and a line for each tenth in a log."""
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("Training"), progress.BarColumn(), progress.TextColumn("{task.description}")
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2)
    task = bar.add_task("", total=1)
    tenths_said = 0

    def show(state: "Progress") -> None:
        nonlocal tenths_said
        minutes, seconds = divmod(round(state.seconds_left), 60)
        best = "" if state.best_map50 is None else f", mAP50 {state.best_map50:.3f}"
        loss = "" if math.isnan(state.loss) else f", loss {state.loss:.2f}"
        text = f"{state.done:4.0%}, {minutes}:{seconds:02} left{loss}{best}"
        if sys.stderr.isatty():
            bar.update(task, completed=state.done, description="exporting" if state.done == 1 else text)
            bar.start()
        elif int(state.done * 10) != tenths_said:
            tenths_said = int(state.done * 10)
            say(f"Training {text}")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _print_figures(figures: dict[str, Any], sweep: bool = False) -> None:
    tables = [wording.class_table(figures), *([wording.sweep_table(figures)] if sweep else [])]
    for heads, *rows in tables if wording.names_defects(figures) else ():
        print_table(heads, rows)
        print()
    print(*wording.sentences(figures), sep="\n")
