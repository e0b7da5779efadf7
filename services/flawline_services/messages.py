"""Between the library's types, the contracts' messages, and JSON."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import json_format
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from flawline.detections import Detections
from flawline.errors import FlawlineError, ImageError
from flawline.preprocessing import Prepared
from flawline.v1 import results_pb2
from flawline.v1.results_pb2 import Box, Evidence, Result, View
from flawline.v1.stages_pb2 import Findings, PreparedFrame
from flawline.verdicts import Defect, Verdict, result_json

FORMAT_VERSION = 2  # of a result as JSON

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


def add_defects(
    to: RepeatedCompositeFieldContainer[results_pb2.Defect], defects: Iterable[Defect], camera: str
) -> None:
    """In their place: a message that is built apart has to be copied there, which takes twice as long."""
    for defect in defects:
        packed = to.add(label=defect.label, score=defect.score, camera=camera or defect.camera)
        box, add_point = packed.box, packed.polygon.add
        box.left, box.top, box.right, box.bottom = defect.box
        for x, y in defect.polygon:
            add_point(x=x, y=y)
        if defect.length_mm is not None and defect.area_mm2 is not None:
            packed.length_mm, packed.area_mm2 = defect.length_mm, defect.area_mm2
        if defect.zones:
            packed.zones[:], packed.inside[:] = defect.zones, defect.inside


def unpack_defect(defect: results_pb2.Defect) -> Defect:
    return Defect(**_defect_json(defect))


def defects_of(judged: Result | View) -> list[Defect]:
    return [unpack_defect(defect) for defect in judged.defects]


def add_only_view(result: Result) -> Result:
    """Brings a result of format version 1, which was one frame, up to date."""
    view = result.views.add(frame_id=result.result_id)
    shared = (
        "camera",
        "source",
        "sequence",
        "captured_at",
        "verdict",
        "reason",
        "score",
        "defects",
        "image",
        "annotated",
    )
    view.MergeFrom(View(**{field.name: value for field, value in result.ListFields() if field.name in shared}))
    return result


def to_json(result: Result) -> dict[str, Any]:
    """Every field: the store's record of a result, and a line of `flawline results --json`."""
    score = result.score if result.HasField("score") else None
    verdict, views = VERDICTS[result.verdict], [_view_json(view) for view in result.views[:]]
    stage_ms = result.stage_ms
    as_its_view = views and result.defects[:] == result.views[0].defects[:]
    defects = views[0]["defects"] if as_its_view else [_defect_json(defect) for defect in result.defects]
    return result_json(result.source, result.part_id, result.model, verdict, result.reason, score, defects) | {
        "format_version": FORMAT_VERSION,
        "result_id": result.result_id,
        "position": result.position,
        "line": result.line,
        "product": result.product,
        "lot": result.lot,
        "camera": result.camera,
        "attempt": result.attempt,
        "sequence": result.sequence,
        "specification": result.specification,
        "anomaly_model": result.anomaly_model,
        "captured_at": result.captured_at.ToJsonString(),
        "decided_at": result.decided_at.ToJsonString(),
        "deadline_at": result.deadline_at.ToJsonString() if result.HasField("deadline_at") else None,
        "late": result.late,
        "missing_cameras": list(result.missing_cameras),
        "stage_ms": {stage: round(stage_ms[stage], 2) for stage in sorted(stage_ms)},
        "image": _evidence_json(result.image),
        "annotated": _evidence_json(result.annotated),
        "views": views,
    }


def from_json(fields: dict[str, Any]) -> Result:
    described = _as_protobuf_json(fields)
    if (version := described.pop("format_version", 1)) > FORMAT_VERSION:
        raise FlawlineError(f"The store has results of format version {version}; upgrade Flawline.")
    result = json_format.ParseDict(described, Result())
    return add_only_view(result) if version == 1 else result


def _defect_json(defect: results_pb2.Defect) -> dict[str, Any]:
    """As `Defect.to_json` gives it."""
    polygon = tuple([(point.x, point.y) for point in defect.polygon[:]])
    fields = {"label": defect.label, "score": defect.score, "box": _edges(defect.box), "polygon": polygon}
    if defect.HasField("length_mm"):
        fields |= {"length_mm": defect.length_mm, "area_mm2": defect.area_mm2}
    if zones := defect.zones:
        fields |= {name: tuple(names) for name, names in (("zones", zones), ("inside", defect.inside)) if names}
    if camera := defect.camera:
        fields["camera"] = camera
    return fields


def _view_json(view: View) -> dict[str, Any]:
    return {
        "frame_id": view.frame_id,
        "camera": view.camera,
        "source": view.source,
        "sequence": view.sequence,
        "captured_at": view.captured_at.ToJsonString(),
        "verdict": VERDICTS[view.verdict],
        "reason": view.reason,
        "score": view.score if view.HasField("score") else None,
        "defects": [_defect_json(defect) for defect in view.defects[:]],
        "faint": [_defect_json(defect) for defect in view.faint[:]],
        "image": _evidence_json(view.image),
        "annotated": _evidence_json(view.annotated),
        "width": view.width,
        "height": view.height,
        "bit_depth": view.bit_depth,
        "shared_rows": view.shared_rows,
        "region": _edges(view.region) if view.HasField("region") else None,
        "outline": [(point.x, point.y) for point in view.outline[:]],
        "brightness": round(view.brightness, 2),
        "sharpness": round(view.sharpness, 4),
    }


def _as_protobuf_json(value: Any, name: str = "") -> Any:
    """Ours differs in how it writes verdicts, boxes and points."""
    if name == "verdict":
        return f"VERDICT_{value}"
    if name in ("box", "region") and value:
        return dict(zip(("left", "top", "right", "bottom"), value, strict=True))
    if name in ("polygon", "outline"):
        return [{"x": x, "y": y} for x, y in value]
    if isinstance(value, dict):
        return {key: _as_protobuf_json(item, key) for key, item in value.items()}
    return [_as_protobuf_json(item) for item in value] if isinstance(value, list) else value


def _edges(box: Box) -> tuple[float, ...]:
    return box.left, box.top, box.right, box.bottom


def _evidence_json(evidence: Evidence) -> dict[str, Any] | None:
    if not evidence.key:
        return None
    length = evidence.length if evidence.HasField("length") else None
    return {"key": evidence.key, "offset": evidence.offset, "length": length, "sha256": evidence.sha256}
