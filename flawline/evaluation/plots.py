"""Pictures of an evaluation's figures."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from flawline.evaluation.bounds import upper_bound
from flawline.evaluation.metrics import Evaluation

_RED, _BLUE, _GREY = "#c81e1e", "#1f6fb2", "#59636e"


def precision_and_recall(evaluation: Evaluation, classes: dict[str, dict[str, float | None]]) -> Figure:
    figure, axes = _empty(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.03))
    curves = {}
    for class_id, (label, row) in enumerate(classes.items()):
        if row["labels"]:
            (curves[label],) = axes.plot(np.linspace(0, 1, 101), evaluation.table.curve(class_id))
            axes.plot(row["recall"] or 0, row["precision"] or 0, "o", color=curves[label].get_color())
    for text in axes.legend(curves.values(), curves.keys(), loc="lower left", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def trade_off(evaluation: Evaluation, confidence: float = 0.95, budget: float | None = None) -> Figure:
    """Escapes and overkill at each threshold on a part's score, shaded up to their bounds."""
    figure, axes = _empty(xlabel="threshold on a part's score", xlim=(0, 1))
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.4)
    axes.set(ylim=(0, 1.1), yticks=[0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    steps = np.linspace(0, 1, 1001)
    for bad, colour, name in ((True, _RED, "bad parts below it"), (False, _BLUE, "good parts that reach it")):
        if parts := len(scores := np.sort(evaluation.scores(bad))):
            below = np.searchsorted(scores, steps)
            mistakes = below if bad else parts - below
            axes.plot(steps, mistakes / parts, color=colour, label=f"{name} (of {parts:,})")
            highest = [upper_bound(count, parts, confidence) for count in mistakes]
            axes.fill_between(steps, mistakes / parts, highest, color=colour, alpha=0.15, linewidth=0)
    for name, style in (("review", ":"), ("ng", "-")):
        places = sorted({getattr(threshold, name) for threshold in evaluation.thresholds.values()})
        axes.vlines(places, 0, 1.1, "black", style, linewidth=1, label=f"{name.upper()} threshold")
    if budget:
        axes.axhline(budget, color=_GREY, linestyle="--", linewidth=1, label="budget")
    axes.set_title(f"Shaded up to the bound at {100 * confidence:g}% confidence", color=_GREY, size="medium")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def encode(figure: Figure, kind: str) -> bytes:
    """As svg or png."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):  # the browser has the glyphs
        figure.savefig(buffer, format=kind, dpi=150, metadata={"Date": None})
    return buffer.getvalue()


def _empty(**settings: object) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots(subplot_kw=settings)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
