"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure

from flawline.drawing import Colour, draw
from flawline.errors import ImageError
from flawline.evaluation import wording
from flawline.evaluation.metrics import Evaluation, Outcome
from flawline.files import printable
from flawline.images import encode_jpeg, load_pixels
from flawline.model import Model
from flawline.preprocessing import resize
from flawline.verdicts import Verdict

MISTAKES_SHOWN = 24

_PICTURE_PX = (400, 1400)
_RIGHT: Colour = (90, 220, 110)
_MISSED: Colour = (255, 110, 110)
_INVENTED: Colour = (255, 196, 0)


@dataclass(frozen=True)
class _Mistake:
    name: str
    outcome: Outcome
    picture: str | None
    wide: bool


def render_report(evaluation: Evaluation, model: Model, title: str, beta: float = 1.0) -> str:
    figures = evaluation.to_json(beta)
    wrong = [outcome for outcome in evaluation.outcomes if any(_gravity(outcome))]
    worst = sorted(wrong, key=_gravity, reverse=True)[:MISTAKES_SHOWN]
    templates = Environment(loader=PackageLoader("flawline.evaluation", "."), autoescape=True)
    return templates.get_template("report.html").render(
        title=printable(title),
        model=model,
        figures=figures,
        sentences=wording.sentences(figures),
        by_class=wording.class_table(figures),
        by_iou=wording.sweep_table(figures),
        curves=_data_uri("image/svg+xml", _curves(evaluation, figures["classes"])),
        confusion=evaluation.confusion().tolist(),
        mistakes=[_mistake(outcome, model) for outcome in worst],
        wrong=len(wrong),
    )


def _gravity(outcome: Outcome) -> tuple[bool, bool, bool, int]:
    skipped = outcome.judgement.verdict == Verdict.NOT_INSPECTED
    return outcome.escaped, outcome.overkilled, skipped, 2 * outcome.missed + outcome.invented


def _curves(evaluation: Evaluation, classes: dict[str, dict[str, float | None]]) -> bytes:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "recall", "ylabel": "precision", "xlim": (0, 1.01), "ylim": (0, 1.03)})
    curves = {}
    for class_id, (label, row) in enumerate(classes.items()):
        if row["labels"]:
            (curves[label],) = axes.plot(np.linspace(0, 1, 101), evaluation.table.curve(class_id))
            axes.plot(row["recall"] or 0, row["precision"] or 0, "o", color=curves[label].get_color())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(curves.values(), curves.keys(), loc="lower left", frameon=False).get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):  # the browser has the glyphs
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _mistake(outcome: Outcome, model: Model) -> _Mistake:
    missed = outcome.truth[np.setdiff1d(np.arange(len(outcome.truth)), outcome.claims)]
    found, names = outcome.rejecting, model.classes
    captions = [f"missed {names[class_id]}" for class_id in missed.class_ids]
    captions += [
        f"{names[class_id]} {score:.2f}" if claim < 0 else ""
        for class_id, score, claim in zip(found.class_ids, found.scores, outcome.claims, strict=True)
    ]
    colours = [_MISSED] * len(missed) + [_INVENTED if claim < 0 else _RIGHT for claim in outcome.claims]
    width, height = outcome.sample.size
    scale, picture = max(_PICTURE_PX[0] / max(width, height), 1), None
    with suppress(ImageError):
        pixels = resize(model.card.preprocessing.to_8_bits(load_pixels(outcome.sample.image)), scale)
        boxes = np.concatenate([missed.boxes, found.boxes]) * [scale, scale, scale, scale, 1]
        picture = _data_uri("image/jpeg", encode_jpeg(draw(pixels, boxes, captions, colours, _PICTURE_PX[1]), 80))
    return _Mistake(printable(outcome.sample.image.name), outcome, picture, wide=width > 2 * height)


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
