"""Between the types of flawline.belts and the contracts' messages."""

from collections.abc import Mapping

import numpy as np

from flawline.belts.layout import Position
from flawline.belts.parts import Belt, Job, Part, Sight
from flawline.v1.belts_pb2 import BeltPosition, BeltState, FollowedPart, Outline
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import Result, View
from flawline.v1.stages_pb2 import Setup
from flawline.verdicts import Judgement
from flawline_services import messages

_OF_A_PART = ("name", "side", "seen", "missed", "whole", "found_late", "crossed_ns", "done", "gone")
_OF_A_BELT = ("swept", "heading", "blind", "is_blind", "strays")


def pack_position(position: Position, run: str, step: int) -> BeltPosition:
    return BeltPosition(
        run=run,
        step=step,
        travel_x=position.travel[0],
        travel_y=position.travel[1],
        width=position.size[0],
        height=position.size[1],
        picked=position.picked,
        searched=position.outlines is not None,
        outlines=[Outline(points=outline.ravel().tolist()) for outline in position.outlines or ()],
        ends=position.ends,
    )


def unpack_position(frame: Frame) -> Position:
    belt = frame.belt
    return Position(
        frame.sequence,
        frame.captured_at.ToNanoseconds(),
        (belt.travel_x, belt.travel_y),
        (belt.width, belt.height),
        belt.picked,
        [np.reshape(outline.points[:], (-1, 2)) for outline in belt.outlines] if belt.searched else None,
        frame.fault if belt.picked or belt.ends else "",
        belt.ends,
    )


def job_of(setup: Setup, lot: str) -> Job:
    return Job(setup.product, lot, f"{setup.model} {setup.anomaly_model} {setup.specification}")


def setup_for(job: Job) -> Setup:
    model, anomaly_model, specification = job.rules.split(" ")
    return Setup(product=job.product, model=model, anomaly_model=anomaly_model, specification=specification)


def unpack_sight(view: View) -> Sight:
    score, faint = view.score if view.HasField("score") else None, tuple(map(messages.unpack_defect, view.faint))
    judgement = Judgement(messages.VERDICTS[view.verdict], view.reason, score, (*messages.defects_of(view),), faint)
    return Sight(view.sequence, np.array([(point.x, point.y) for point in view.outline]), judgement)


def unpack_belt(state: BeltState) -> tuple[Belt, dict[Sight, View]]:
    """With the view behind each sight, which points at its evidence."""
    belt = Belt([], state.sequence, state.captured_at.ToNanoseconds(), (state.last.travel_x, state.last.travel_y))
    vars(belt).update({name: getattr(state, name) for name in _OF_A_BELT})
    views: dict[Sight, View] = {}
    for part in state.parts:
        own = {unpack_sight(view): view for view in part.views}
        (left, top, right, bottom), job = part.box, Job(part.product, part.lot, part.rules)
        fields = {name: getattr(part, name) for name in _OF_A_PART}
        belt.parts.append(Part(box=(left, top, right, bottom), job=job, sights=list(own), **fields))
        views |= own
    return belt, views


def pack_belt(belt: Belt, views: Mapping[Sight, View]) -> BeltState:
    state = BeltState(sequence=belt.number, **{name: getattr(belt, name) for name in _OF_A_BELT})
    state.captured_at.FromNanoseconds(belt.captured_ns)
    for part in belt.parts:
        fields = {name: getattr(part, name) for name in _OF_A_PART} | ({} if part.done else vars(part.job))
        state.parts.append(FollowedPart(box=part.box, views=[views[sight] for sight in part.sights], **fields))
    return state


def pronounce(judged: Result | View, judgement: Judgement, camera: str) -> None:
    judged.verdict, judged.reason = messages.VERDICT_NUMBERS[judgement.verdict], judgement.reason
    judged.ClearField("score")
    if judgement.score is not None:
        judged.score = judgement.score
    del judged.defects[:]
    messages.add_defects(judged.defects, judgement.defects, camera)
    if isinstance(judged, View):
        del judged.faint[:]
        messages.add_defects(judged.faint, judgement.faint, camera)
