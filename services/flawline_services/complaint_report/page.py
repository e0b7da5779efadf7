"""A complaint as one HTML file that needs nothing else."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from flawline.errors import FlawlineError
from flawline.files import printable
from flawline.images import decode, encode_jpeg
from flawline.preprocessing import Preprocessing, resize
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import Result, View
from flawline_services.backends import Records
from flawline_services.complaint_report import record
from flawline_services.complaints import Complaint
from flawline_services.evidence import read_evidence
from flawline_services.messages import VERDICTS
from flawline_services.shelf import Shelf
from flawline_services.suspects import Step

SUSPECTS_PICTURED = 24

_VIEW_PX = 2048
_SUSPECT_PX = 480


@dataclass(frozen=True)
class _Picture:
    uri: str = ""
    size: tuple[int, int] = (0, 0)  # of the frame, in whose pixels the page draws the defects over it
    problem: str = ""


def render_report(
    records: Records, complaint: Complaint, step: Step | None = None, wanted: ResultFilter | None = None
) -> str:
    """`wanted` says which parts `step` has gone through."""
    result, preprocessing = complaint.result, Preprocessing()
    with suppress(FlawlineError):
        preprocessing = Shelf(records.store).card(result.product, result.model).preprocessing

    def picture(view: View, longest: int) -> _Picture:
        if not view.image.key:
            return _Picture(problem="The camera delivered no picture.")
        try:
            pixels = preprocessing.to_8_bits(decode(read_evidence(view.image, records.store)), view.bit_depth or None)
        except FlawlineError as error:
            return _Picture(problem=str(error))
        jpeg = encode_jpeg(resize(pixels, min(longest / max(pixels.shape[:2]), 1)), 90)
        return _Picture(f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}", pixels.shape[1::-1])

    today = {view.frame_id: view for view in (complaint.today or Result()).views}
    then = {view.frame_id: view for view in complaint.then.views} if complaint.then and complaint.reproduced else {}
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"verdict": VERDICTS.get, "moment": lambda at: record.moment(at.seconds), "text": printable}
    return templates.get_template("report.html").render(
        complaint=complaint,
        result=result,
        views=[
            (then.get(view.frame_id, view), today.get(view.frame_id), picture(view, _VIEW_PX)) for view in result.views
        ],
        reproduction=record.reproduction(complaint),
        history=record.history(complaint),
        step=step,
        findings=step and record.findings(step, complaint.version.number, wanted),
        pictured=[
            (each, picture(each.replayed.views[0], _SUSPECT_PX))
            for each in (step.found if step else [])[:SUSPECTS_PICTURED]
        ],
        written=record.moment(int(datetime.now(UTC).timestamp())),
    )
