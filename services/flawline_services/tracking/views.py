"""From judged frames to the result of their part."""

from collections.abc import Sequence

from flawline.specification import Specification
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_OK, VERDICT_REVIEW, Result, View
from flawline.v1.stages_pb2 import Findings, Setup
from flawline.verdicts import Judgement, Verdict
from flawline_services import messages

_WORST_FIRST = [VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_REVIEW, VERDICT_OK]


def view_of(frame: Frame, findings: Findings, judgement: Judgement) -> View:
    view = View(
        frame_id=frame.frame_id,
        camera=frame.camera,
        source=frame.source,
        sequence=frame.sequence,
        captured_at=frame.captured_at,
        bit_depth=frame.bit_depth,
        shared_rows=frame.seam.shared_rows,
        width=findings.frame_width,
        height=findings.frame_height,
        brightness=findings.brightness,
        sharpness=findings.sharpness,
        verdict=messages.VERDICT_NUMBERS[judgement.verdict],
        reason=judgement.reason,
        score=judgement.score,
    )
    messages.add_defects(view.defects, judgement.defects, frame.camera)
    messages.add_defects(view.faint, judgement.faint, frame.camera)
    return view


def worst_first(views: Sequence[View]) -> list[View]:
    return sorted(views, key=lambda view: (_WORST_FIRST.index(view.verdict), -view.score))


def result_of(result_id: str, part_id: str, lot: str, views: Sequence[View], setup: Setup) -> Result:
    """With the verdict and the defects of the first view."""
    first = views[0]
    return Result(
        result_id=result_id,
        part_id=part_id,
        lot=lot,
        product=setup.product,
        model=setup.model,
        anomaly_model=setup.anomaly_model,
        specification=setup.specification,
        views=views,
        camera=first.camera,
        source=first.source,
        sequence=first.sequence,
        captured_at=first.captured_at,
        verdict=first.verdict,
        reason=first.reason,
        score=first.score if first.HasField("score") else None,
        defects=first.defects,
    )


def judge_together(result: Result, specification: Specification, missing: Sequence[str] = ()) -> None:
    """For a part's views from different cameras, whose defects add up. Only NG can do without some view."""
    views, unseen = result.views, [view for view in result.views if view.verdict == VERDICT_NOT_INSPECTED]
    defects = sorted((defect for view in views for defect in view.defects), key=lambda defect: -defect.score)
    verdict, reason = specification.decide(list(map(messages.unpack_defect, defects)))
    if len(views) > 1 and verdict != Verdict.OK and reason == views[0].reason:
        reason = f"{views[0].camera}: {reason}"
    result.score = max(view.score for view in views)
    if verdict != Verdict.NG and (unseen or missing):
        lacks = [f"no view from {', '.join(missing)}"] if missing else []
        lacks += [f"{view.camera}: {view.reason}" for view in unseen]
        verdict, reason = Verdict.NOT_INSPECTED, "; ".join(lacks)
        result.ClearField("score")
    result.verdict, result.reason = messages.VERDICT_NUMBERS[verdict], reason
    result.missing_cameras[:] = missing
    result.ClearField("defects")
    result.defects.extend(defects)
    result.captured_at.CopyFrom(min((view.captured_at for view in views), key=lambda at: at.ToNanoseconds()))
