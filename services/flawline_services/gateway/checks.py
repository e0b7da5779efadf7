"""What makes a request valid. Each refusal names the field."""

import grpc

from flawline.errors import suggest
from flawline.v1.inspection_pb2 import InspectRequest, ResultFilter
from flawline.v1.results_pb2 import Verdict
from flawline_services.plant import Camera, Line, Plant

MAX_TEXT = 256
MAX_POSITION = 2**63 - 1

_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)  # in seconds, as protobuf's timestamps allow


class RefusedError(Exception):
    def __init__(self, field: str, problem: str, code: grpc.StatusCode = grpc.StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(f"{field}: {problem}")
        self.code = code


def check_text(field: str, text: str, required: bool = False) -> None:
    if required and not text:
        raise RefusedError(field, "required")
    if len(text) > MAX_TEXT or any(character < " " for character in text):
        raise RefusedError(field, f"expected at most {MAX_TEXT} characters, and no control characters")


def find_line(plant: Plant, name: str) -> Line:
    check_text("line", name, required=True)
    lines = {line.name: line for line in plant.lines}
    if name not in lines:
        raise RefusedError("line", f'there is no line "{name}". {suggest(name, lines)}', grpc.StatusCode.NOT_FOUND)
    return lines[name]


def check_inspection(plant: Plant, request: InspectRequest) -> Camera | None:
    """Returns the camera that the image is from."""
    cameras = {camera.name: camera for camera in find_line(plant, request.line).cameras}
    check_text("idempotency_key", request.idempotency_key, required=True)
    check_text("part_id", request.part_id)
    check_text("camera", request.camera)
    if not request.image:
        raise RefusedError("image", "required")
    if not request.camera:
        return next(iter(cameras.values())) if len(cameras) == 1 else None
    if request.camera not in cameras:
        problem = f'the line has no camera "{request.camera}". {suggest(request.camera, cameras)}'
        raise RefusedError("camera", problem, grpc.StatusCode.NOT_FOUND)
    return cameras[request.camera]


def check_filter(wanted: ResultFilter) -> None:
    for field in ("line", "product", "part_id"):
        check_text(f"filter.{field}", getattr(wanted, field))
    if wanted.verdict not in Verdict.values():
        raise RefusedError("filter.verdict", f"{wanted.verdict} is not a verdict")
    for field, moment in (("since", wanted.since), ("until", wanted.until)):
        if moment.seconds not in _YEARS_1_TO_9999 or not 0 <= moment.nanos < 10**9:
            raise RefusedError(f"filter.{field}", "not a valid timestamp")


def page_start(token: str) -> int:
    if token and not (token.isascii() and token.isdecimal() and len(token) < len(str(MAX_POSITION))):
        raise RefusedError("page_token", "expected the next_page_token of the page before")
    return int(token or 0)
