"""Review: queues of parts for a person to decide, and to correct for retraining."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, FiniteFloat

from flawline.data.dataset import Shape
from flawline.errors import FlawlineError
from flawline.v1.notes_pb2 import Note, Review
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_REVIEW, Result
from flawline.verdicts import ANOMALY, Verdict
from flawline_services.console.viewing import describe_view, good_view, labelled_outlines
from flawline_services.console.visits import Position, Text, Visit, Visitor
from flawline_services.console.wording import colour, part_url
from flawline_services.index import counting, searching
from flawline_services.index.selection import Selection
from flawline_services.label_queue import label_queue
from flawline_services.labels import label_part, labelled_shapes
from flawline_services.messages import VERDICT_NUMBERS
from flawline_services.summary import is_override

router = APIRouter()

Queue = Literal["waiting", "rejects", "labels"]

_SUGGESTED = 50
_RANDOM_EVERY = 5


class DrawnBox(BaseModel):
    label: Text
    points: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=4, max_length=4)]  # pixels of the frame

    def shape(self) -> Shape:
        if not self.label or self.label == ANOMALY:
            raise FlawlineError("Give each box the name of its defect.")
        corners = np.array(self.points)
        is_upright = np.abs(corners[1] - corners[0]).min() < 0.05
        return Shape(self.label, "box" if is_upright else "rotated", corners)


class Decision(BaseModel):
    verdict: Literal["OK", "NG"]
    reason: Text = ""
    labels: dict[Position, list[DrawnBox]] = {}  # by the view's number. No boxes: checked and good


@dataclass(frozen=True)
class Turn:
    """The part whose turn it is, and the links to the one after it."""

    result: Result | None
    if_decided: str = ""
    if_skipped: str = ""
    why: str = ""


@router.get("/review")
def queue(
    visit: Visitor,
    queue: Queue = "waiting",
    line: Text = "",
    product: Text = "",
    past: Position = 0,
    done: Position = 0,
) -> Response:
    index, selection = visit.site.index, Selection(line=line, product=product, lines=visit.viewer.lines)
    waiting, rejects = (replace(selection, verdict=verdict) for verdict in (VERDICT_REVIEW, VERDICT_NG))
    if queue == "labels":
        turn = _worth_labelling(visit, visit.product(product or next(iter(visit.products), "")), past, done)
    else:
        if queue == "waiting":
            result = searching.next_unreviewed(index, waiting, past)
        else:
            result = next(searching.newest_first(index, rejects, past, unreviewed=True, page=1), None)
        onward = visit.link(past=result.position) if result else ""
        turn = Turn(result, onward, onward)
    left = counting.count_parts(index, waiting) - counting.count_reviews(index, waiting).total()
    return _page(visit, turn, queue=queue, left=left, line=line, product=product, past=past)


@router.get("/parts/{result_id}/review")
def one_part(visit: Visitor, result_id: str) -> Response:
    result = visit.part(result_id)
    return _page(visit, Turn(result, part_url(result), part_url(result)), queue=None)


@router.post("/parts/{result_id}/review", status_code=204)
def decide(visit: Visitor, result_id: str, decision: Decision) -> None:
    backends, result = visit.site.backends, visit.part(result_id)
    by = visit.signature(visit.may_review(result), "the role operator")
    verdict = VERDICT_NUMBERS[Verdict(decision.verdict)]
    if _needs_reason(result, verdict) and not decision.reason:
        raise FlawlineError("An override needs a reason.")
    if any(number >= len(result.views) for number in decision.labels):
        raise FlawlineError(f"The part has only {len(result.views)} views.")
    shapes = {number: [box.shape() for box in boxes] for number, boxes in decision.labels.items()}
    if verdict == VERDICT_NG and _would_be_learnt_as_good(visit, result, shapes):
        raise FlawlineError("Draw a box around the defect, or this part would be learnt as a good one.")
    for number, drawn in shapes.items():
        label_part(backends, result, result.views[number], drawn, by)
    note = Note(by=by, line=result.line, product=result.product, result_id=result.result_id)
    note.review.CopyFrom(Review(verdict=verdict, reason=decision.reason))
    backends.notes.add(note)


def _needs_reason(result: Result, verdict: int) -> bool:
    """So does passing a part that was never inspected."""
    return is_override(result.verdict, verdict) or (verdict != VERDICT_NG and not result.HasField("score"))


def _would_be_learnt_as_good(visit: Visit, result: Result, new: dict[int, list[Shape]]) -> bool:
    labels = [new.get(number, earlier) for number, earlier in enumerate(_labelled(visit, result))]
    return not any(labels) and any(label is not None for label in labels)


def _labelled(visit: Visit, result: Result) -> list[Sequence[Shape] | None]:
    return [labelled_shapes(visit.site.backends, result, view) for view in result.views]


def _worth_labelling(visit: Visit, product: str, skipped: int, done: int) -> Turn:
    """The queue is made anew for each part, so its random end gets a turn now and then."""
    backends = visit.site.backends
    own = [each for each in label_queue(backends, product, _SUGGESTED) if visit.may_see(each.result)]
    if skipped >= len(own):
        return Turn(None)
    chosen = own[-1 if done % _RANDOM_EVERY == _RANDOM_EVERY - 1 else skipped]
    return Turn(chosen.result, visit.link(done=done + 1), visit.link(done=done + 1, past=skipped + 1), chosen.why)


def _page(visit: Visit, turn: Turn, **queue: Any) -> Response:
    site, result = visit.site, turn.result
    if not result:
        return visit.page("review.html", turn=turn, **queue)
    views, specification = [], site.specification(result)
    for number, shapes in enumerate(_labelled(visit, result)):
        good = good_view(visit, result.product, result.views[number].camera, result.line, but=result.position)
        view = describe_view(site, result, number)
        view["labelled"] = None if shapes is None else labelled_outlines(shapes)
        views.append(view | {"good": good and describe_view(site, *good) | {"serial": good[0].part_id}})
    classes = [label for label in (specification.thresholds if specification else ()) if label != ANOMALY]
    reviews = [note for note in site.backends.notes.on_parts([result.result_id]) if note.HasField("review")]
    return visit.page(
        "review.html",
        turn=turn,
        views=views,
        classes={label: colour(label) for label in classes},
        needs_reason=[each for each in (Verdict.OK, Verdict.NG) if _needs_reason(result, VERDICT_NUMBERS[each])],
        earlier=reviews[-1] if reviews else None,
        **queue,
    )
