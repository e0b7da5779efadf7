"""The gate's findings as one HTML file that needs nothing else."""

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader

from flawline import geometry
from flawline.drawing import Colour, class_colour, draw
from flawline.errors import FlawlineError
from flawline.evaluation.wording import figure
from flawline.images import decode, encode_jpeg
from flawline.preprocessing import Preprocessing, resize
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result, View
from flawline_services import messages
from flawline_services.evidence import read_evidence
from flawline_services.labels import Label
from flawline_services.replaying import is_caught
from flawline_services.store import Store
from flawline_trainers.gate.bench import Bench
from flawline_trainers.gate.comparison import Comparison

CHANGES_SHOWN = 30

_PICTURE_PX = (360, 900)
_LABELLED: Colour = (90, 220, 110)


@dataclass(frozen=True)
class _Change:
    name: str
    kind: str
    worse: bool
    gravity: int
    results: tuple[Result, Result]  # the live model's and the candidate's
    image: Callable[[], bytes]
    view: View  # the one to show
    label: Label | None = None


def render_page(bench: Bench, comparison: Comparison, store: Store, data_version: str) -> bytes:
    changes = [*_pinned_changes(comparison, store), *_test_changes(bench, comparison)]
    gravest = sorted(changes, key=lambda change: (not change.worse, -change.gravity))[:CHANGES_SHOWN]
    templates = Environment(loader=PackageLoader("flawline_trainers.gate", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        product=bench.product,
        gate=comparison,
        data_version=data_version,
        figure=figure,
        verdicts=messages.VERDICTS,
        changes=[(change, _pictures(change, bench.card.preprocessing)) for change in gravest],
        changed=len(changes),
    )
    return page.encode()


def _pinned_changes(comparison: Comparison, store: Store) -> Iterator[_Change]:
    """With those that both models miss, since they stop the candidate."""
    for part, (before, after) in comparison.pinned:
        if isinstance(before, Result) and isinstance(after, Result) and not (is_caught(before) and is_caught(after)):
            view = (after if is_caught(after) else before).views[0]
            image = partial(read_evidence, view.image, store)
            yield _Change(part.part_id, "pinned part", not is_caught(after), 3, (before, after), image, view)


def _test_changes(bench: Bench, comparison: Comparison) -> Iterator[_Change]:
    for part, before, after in zip(bench.parts, comparison.live.results, comparison.candidate.results, strict=True):
        if before.verdict != after.verdict:
            stricter = _strictness(after) > _strictness(before)
            view = (after if stricter else before).views[0]
            label, kind = part.labels[view.frame_id], "bad part" if part.bad else "good part"
            name = label.part_id or label.source or label.sha256[:12]
            gravity = 2 * (part.bad and VERDICT_OK in (before.verdict, after.verdict)) + (not part.bad)
            image = partial(bench.labels.image, label)
            yield _Change(name, kind, stricter != part.bad, gravity, (before, after), image, view, label)


def _strictness(result: Result) -> int:
    return {VERDICT_OK: 0, VERDICT_NG: 2}.get(result.verdict, 1)


def _pictures(change: _Change, preprocessing: Preprocessing) -> list[str]:
    """The view as it was labelled, and as each model saw it."""
    with suppress(FlawlineError):
        pixels = preprocessing.to_8_bits(decode(change.image()), change.view.bit_depth or None)
        scale = max(_PICTURE_PX[0] / max(pixels.shape[:2]), 1)
        pixels = resize(pixels, scale)

        def picture(outlines: Sequence[object], captions: Sequence[str], colours: Sequence[Colour]) -> str:
            boxes = np.reshape([geometry.enclosing_box(np.array(each) * scale) for each in outlines], (-1, 5))
            jpeg = encode_jpeg(draw(pixels, boxes, captions, colours, _PICTURE_PX[1]), 80)
            return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"

        shapes = change.label.shapes if change.label else ()
        drawn = [picture([each.points for each in shapes], [each.label for each in shapes], [_LABELLED] * len(shapes))]
        for result in change.results:
            views = [view for view in result.views if view.frame_id == change.view.frame_id]
            found = [defect for view in views for defect in messages.defects_of(view)]
            captions = [f"{each.label} {each.score:.2f}" for each in found]
            drawn.append(
                picture([each.polygon for each in found], captions, [class_colour(each.label) for each in found])
            )
        return drawn
    return []
