"""Between the library's types, the contracts' messages, and JSON."""

from typing import Any

import numpy as np

from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.preprocessing import Prepared
from flawline.v1 import results_pb2
from flawline.v1.results_pb2 import Evidence, Result
from flawline.v1.stages_pb2 import Findings, PreparedFrame
from flawline.verdicts import Defect, Judgement, Verdict, result_json

VERDICT_NUMBERS = {verdict: results_pb2.Verdict.Value(f"VERDICT_{verdict}") for verdict in Verdict}
VERDICTS: dict[int, Verdict] = {number: verdict for verdict, number in VERDICT_NUMBERS.items()}


def pack_prepared(frame: Prepared) -> PreparedFrame:
    height, width, channels = np.atleast_3d(frame.image).shape
    return PreparedFrame(
        pixels=frame.image.tobytes(),
        width=width,
        height=height,
        channels=channels,
        frame_width=frame.frame_size[0],
        frame_height=frame.frame_size[1],
    )


def unpack_prepared(frame: PreparedFrame) -> Prepared | ImageError:
    if frame.fault:
        return ImageError(frame.fault)
    image = np.frombuffer(frame.pixels, np.uint8).reshape(frame.height, frame.width, frame.channels)
    return Prepared(image, (frame.frame_width, frame.frame_height))


def pack_findings(found: Detections | ImageError) -> Findings:
    if isinstance(found, ImageError):
        return Findings(fault=str(found))
    return Findings(
        boxes=found.boxes.ravel().tolist(), scores=found.scores.tolist(), class_ids=found.class_ids.tolist()
    )


def unpack_findings(found: Findings) -> Detections | ImageError:
    if found.fault:
        return ImageError(found.fault)
    return Detections(np.reshape(found.boxes[:], (-1, 5)), np.array(found.scores[:]), np.array(found.class_ids[:], int))


def set_judgement(result: Result, judgement: Judgement) -> None:
    result.verdict, result.reason = VERDICT_NUMBERS[judgement.verdict], judgement.reason
    if judgement.score is not None:
        result.score = judgement.score
    for defect in judgement.defects:
        message = result.defects.add(label=defect.label, score=defect.score)
        message.box.left, message.box.top, message.box.right, message.box.bottom = defect.box
        for x, y in defect.polygon:
            message.polygon.add(x=x, y=y)


def defects_of(result: Result) -> list[Defect]:
    return [
        Defect(
            defect.label,
            defect.score,
            ((box := defect.box).left, box.top, box.right, box.bottom),
            tuple((point.x, point.y) for point in defect.polygon),
        )
        for defect in result.defects
    ]


def to_json(result: Result) -> dict[str, Any]:
    """Every field: the store's record of a result, and a line of `flawline results --json`."""
    score = result.score if result.HasField("score") else None
    verdict = VERDICTS[result.verdict]
    return result_json(
        result.source, result.part_id, result.model, verdict, result.reason, score, defects_of(result)
    ) | {
        "result_id": result.result_id,
        "position": result.position,
        "line": result.line,
        "product": result.product,
        "camera": result.camera,
        "attempt": result.attempt,
        "sequence": result.sequence,
        "captured_at": result.captured_at.ToJsonString(),
        "decided_at": result.decided_at.ToJsonString(),
        "image": _evidence_json(result.image),
        "annotated": _evidence_json(result.annotated),
    }


def _evidence_json(evidence: Evidence) -> dict[str, Any] | None:
    if not evidence.key:
        return None
    length = evidence.length if evidence.HasField("length") else None
    return {"key": evidence.key, "offset": evidence.offset, "length": length, "sha256": evidence.sha256}
