"""What makes a request valid. Each refusal names the field."""

import re
import time

from google.protobuf.timestamp_pb2 import Timestamp

from flawline.errors import suggest
from flawline.v1.inspection_pb2 import InspectRequest, ResultFilter
from flawline.v1.results_pb2 import Verdict
from flawline_services.access import Role
from flawline_services.gateway.guard import CALLER
from flawline_services.gateway.refusals import Code, RefusedError, blaming
from flawline_services.plant import Camera, Line, Plant

MAX_TEXT = 256
MAX_POSITION = 2**63 - 1
MAX_AHEAD_S = 1.0  # by which a client's clock may lead ours

_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)  # in seconds, as protobuf's timestamps allow


def check_text(field: str, text: str, required: bool = False) -> None:
    if required and not text:
        raise RefusedError(field, "required")
    if len(text) > MAX_TEXT or any(character < " " for character in text):
        raise RefusedError(field, f"expected at most {MAX_TEXT} characters, and no control characters")


def check_hash(field: str, text: str) -> None:
    if text and not re.fullmatch(r"sha256:[0-9a-f]{64}", text):
        raise RefusedError(field, 'expected a model\'s whole hash: "sha256:" and 64 hexadecimal digits')


def page_size(field: str, wanted: int, default: int, limit: int) -> int:
    if not 0 <= wanted <= limit:
        raise RefusedError(field, f"expected 0 to {limit}")
    return wanted or default


def page_start(token: str) -> int:
    if token and not (token.isascii() and token.isdecimal() and len(token) < len(str(MAX_POSITION))):
        raise RefusedError("page_token", "expected the next_page_token of the page before")
    return int(token or 0)


def check_line(field: str, name: str, required: bool = False) -> None:
    check_text(field, name, required)
    if not (user := CALLER.get()).may(Role.VIEWER, name):
        raise RefusedError(field, f"the token is limited to {', '.join(user.lines)}", Code.PERMISSION_DENIED)


def find_line(plant: Plant, name: str) -> Line:
    check_line("line", name, required=True)
    lines = {line.name: line for line in plant.lines if CALLER.get().may(Role.VIEWER, line.name)}
    if name not in lines:
        raise RefusedError("line", f'there is no line "{name}". {suggest(name, lines)}', Code.NOT_FOUND)
    return lines[name]


def check_product(plant: Plant, name: str, role: Role) -> None:
    check_text("product", name, required=True)
    if not (user := CALLER.get()).may_for_product(role, plant, name):
        lines = "a line" if role == Role.VIEWER else "every line"
        has = f"{user.role} on {', '.join(user.lines) or 'every line'}"
        raise RefusedError(
            "product", f"needs {role} on {lines} that makes it; the token has {has}", Code.PERMISSION_DENIED
        )
    with blaming("product", Code.NOT_FOUND):
        plant.product(name)


def check_inspection(line: Line, request: InspectRequest) -> Camera | None:
    """Returns the camera that the image is from."""
    if line.parts and line.parts.find != "id":
        problem = f'"{line.name}" follows parts along a belt, and takes no single images'
        raise RefusedError("line", problem, Code.FAILED_PRECONDITION)
    joins = bool(line.parts) and len(line.cameras) > 1
    check_text("idempotency_key", request.idempotency_key, required=True)
    check_text("part_id", request.part_id, required=joins)
    check_text("camera", request.camera, required=bool(line.parts) and len(line.cameras) > 1)
    check_text("lot", request.lot)
    if request.HasField("captured_at"):
        _check_capture(request.captured_at)
    if not request.image:
        raise RefusedError("image", "required")
    cameras = {camera.name: camera for camera in line.cameras}
    if not request.camera:
        return next(iter(cameras.values())) if len(cameras) == 1 else None
    if request.camera not in cameras:
        problem = f'the line has no camera "{request.camera}". {suggest(request.camera, cameras)}'
        raise RefusedError("camera", problem, Code.NOT_FOUND)
    return cameras[request.camera]


def check_filter(wanted: ResultFilter) -> None:
    check_line("filter.line", wanted.line)
    for field in ("product", "part_id", "lot"):
        check_text(f"filter.{field}", getattr(wanted, field))
    check_hash("filter.model", wanted.model)
    if wanted.verdict not in Verdict.values():
        raise RefusedError("filter.verdict", f"{wanted.verdict} is not a verdict")
    _check_moment("filter.since", wanted.since)
    _check_moment("filter.until", wanted.until)


def _check_moment(field: str, moment: Timestamp) -> None:
    if moment.seconds not in _YEARS_1_TO_9999 or not 0 <= moment.nanos < 10**9:
        raise RefusedError(field, "not a valid timestamp")


def _check_capture(moment: Timestamp) -> None:
    _check_moment("captured_at", moment)
    if moment.seconds <= 0:
        raise RefusedError("captured_at", "expected a time after 1970; leave it out if it is not known")
    if (ahead_s := moment.ToNanoseconds() / 1e9 - time.time()) > MAX_AHEAD_S:
        problem = f"it is {ahead_s:,.1f} s ahead of the gateway's clock. Send UTC, and synchronise the two clocks"
        raise RefusedError("captured_at", problem)
