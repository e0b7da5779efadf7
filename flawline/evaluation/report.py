"""An evaluation as one HTML file that needs nothing else."""

import base64
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from flawline.drawing import Colour, draw
from flawline.errors import ImageError
from flawline.evaluation import plots, wording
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
    outcome: Outcome
    picture: str | None

    @property
    def name(self) -> str:
        return printable(self.outcome.sample.image.name)

    @property
    def wide(self) -> bool:
        return self.outcome.sample.size[0] > 2 * self.outcome.sample.size[1]


def render_report(evaluation: Evaluation, model: Model, title: str, beta: float = 1.0) -> str:
    figures = evaluation.to_json(beta)
    boxes = wording.names_defects(figures)
    wrong = [outcome for outcome in evaluation.outcomes if any(_gravity(outcome)[: 4 if boxes else 3])]
    worst = sorted(wrong, key=_gravity, reverse=True)[:MISTAKES_SHOWN]
    templates = Environment(loader=PackageLoader("flawline.evaluation", "."), autoescape=True)
    return templates.get_template("report.html").render(
        title=printable(title),
        model=model,
        figures=figures,
        sentences=wording.sentences(figures),
        by_class=wording.class_table(figures),
        by_iou=wording.sweep_table(figures),
        boxes=boxes,
        curves=boxes and _svg(plots.precision_and_recall(evaluation, figures["classes"])),
        trade_off=_svg(plots.trade_off(evaluation)),
        confusion=evaluation.confusion().tolist(),
        mistakes=[(_mistake if boxes else _heat_mistake)(outcome, model) for outcome in worst],
        wrong=len(wrong),
    )


def _gravity(outcome: Outcome) -> tuple[bool, bool, bool, int]:
    skipped = outcome.judgement.verdict == Verdict.NOT_INSPECTED
    return outcome.escaped, outcome.overkilled, skipped, 2 * outcome.missed + outcome.invented


def _svg(figure: Figure) -> str:
    return _data_uri("image/svg+xml", plots.encode(figure, "svg"))


def _heat_mistake(outcome: Outcome, model: Model) -> _Mistake:
    picture = None
    with suppress(ImageError):
        pixels, labels = model.inspect(outcome.sample.image).annotated(_PICTURE_PX[1]), len(outcome.truth)
        boxes = outcome.truth.scaled(*np.divide(pixels.shape[1::-1], outcome.sample.size)).boxes
        picture = _data_uri("image/jpeg", encode_jpeg(draw(pixels, boxes, ["label"] * labels, [_MISSED] * labels), 80))
    return _Mistake(outcome, picture)


def _mistake(outcome: Outcome, model: Model) -> _Mistake:
    missed = outcome.truth[np.setdiff1d(np.arange(len(outcome.truth)), outcome.claims)]
    found, names = outcome.rejecting, model.classes
    captions = [f"missed {names[class_id]}" for class_id in missed.class_ids]
    captions += [
        f"{names[class_id]} {score:.2f}" if claim < 0 else ""
        for class_id, score, claim in zip(found.class_ids, found.scores, outcome.claims, strict=True)
    ]
    colours = [_MISSED] * len(missed) + [_INVENTED if claim < 0 else _RIGHT for claim in outcome.claims]
    scale, picture = max(_PICTURE_PX[0] / max(outcome.sample.size), 1), None
    with suppress(ImageError):
        pixels = resize(model.card.preprocessing.to_8_bits(load_pixels(outcome.sample.image)), scale)
        boxes = np.concatenate([missed.boxes, found.boxes]) * [scale, scale, scale, scale, 1]
        picture = _data_uri("image/jpeg", encode_jpeg(draw(pixels, boxes, captions, colours, _PICTURE_PX[1]), 80))
    return _Mistake(outcome, picture)


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
