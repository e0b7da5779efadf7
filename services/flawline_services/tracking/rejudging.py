"""Judging a recorded part of a belt again."""

from collections.abc import Sequence

from flawline.belts.parts import Sight, judge_sights, worst_first
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.specification import Specification
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, Result, View
from flawline.verdicts import Judgement, Verdict
from flawline_services.belt_messages import pronounce, unpack_sight


def judge_belt_part(result: Result, found: Sequence[Detections | ImageError], specification: Specification) -> None:
    """By what was found in the whole frame of each of its views. One that the tracker doubted can only become NG."""
    doubts = [result.reason] if result.verdict == VERDICT_NOT_INSPECTED and not result.late else []
    doubts += [str(each) for each in found if isinstance(each, ImageError)]
    views = {}
    for view, in_frame in zip(result.views, found, strict=True):
        sight = unpack_sight(view)
        if view.verdict != VERDICT_NOT_INSPECTED:
            sight = Sight.judged(view.sequence, sight.outline, in_frame, specification, view.camera)
        views[sight] = View.FromString(view.SerializeToString())
        pronounce(views[sight], sight.judgement, view.camera)
    sights = worst_first(list(views))
    judgement = judge_sights(sights, specification)
    if doubts and judgement.verdict != Verdict.NG:
        judgement = Judgement(Verdict.NOT_INSPECTED, doubts[0])
    del result.views[:]
    result.views.extend(views[sight] for sight in sights)
    pronounce(result, judgement, result.camera)
