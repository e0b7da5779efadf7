"""A complaint: from a returned part's serial to its cause, its pin, and the other parts that may be bad."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BeforeValidator

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.results_pb2 import Result
from flawline_services.complaint_report import render_report
from flawline_services.complaint_report.record import reproduction
from flawline_services.complaints import Complaint, investigate, pin, pinned, unpin
from flawline_services.console.filters import resolve_serial
from flawline_services.console.viewing import describe_view, outlines
from flawline_services.console.visits import Position, Text, Visit, Visitor
from flawline_services.console.wording import part_url
from flawline_services.index import searching
from flawline_services.index.selection import Selection
from flawline_services.suspects import Step, neighbours, suspects

router = APIRouter()

MOST_LISTED = 100
REPORT_S = 30.0  # that a report spends on the other parts

# Either side of the part. 0: its lot, if it has one.
Hours = Annotated[float, BeforeValidator(lambda text: text or 0), Query(ge=0, le=24 * 366)]


@router.get("/complaints")
def find(visit: Visitor, serial: Text = "") -> Response:
    site, lines = visit.site, visit.viewer.lines
    meant, similar = resolve_serial(visit, serial)
    attempts = searching.newest(site.index, Selection(part_id=meant, lines=lines), MOST_LISTED) if meant else []
    if len(attempts) == 1:
        return RedirectResponse(f"{part_url(attempts[0])}/complaint", 303)
    pins = [result for product in visit.products for result in pinned(site.backends, product) if visit.may_see(result)]
    return visit.page(
        "complaints.html",
        serial=serial,
        attempts=attempts,
        similar=similar,
        pins=sorted(pins, key=lambda result: -result.position)[:MOST_LISTED],
        pin_count=len(pins),
    )


@router.get("/parts/{result_id}/complaint")
def complaint(visit: Visitor, result_id: str, version: Text = "", hours: Hours = 0) -> Response:
    """The replays take their time, so the page asks for them once it is there."""
    site, result = visit.site, visit.part(result_id)
    pins = [note for note in site.backends.notes.on_parts([result.result_id]) if note.HasField("pin")]
    return visit.page(
        "complaint.html",
        result=result,
        views=[describe_view(site, result, number) for number in range(len(result.views))],
        pin=pins[-1] if pins and not pins[-1].pin.removed else None,
        versions=site.versions(result.product),
        version=version,
        hours=hours,
    )


@router.get("/parts/{result_id}/complaint/replay")
def replay(visit: Visitor, result_id: str, version: Text = "") -> dict[str, Any]:
    found = _investigate(visit, result_id, version)
    by_frame = {view.frame_id: outlines(view.defects) for view in (found.today.views if found.today else ())}
    today = [by_frame.get(view.frame_id, []) for view in found.result.views]
    html = visit.render("replay.html", complaint=found, reproduction=reproduction(found))
    return {"html": html, "version": found.version.number, "today": today}


@router.get("/parts/{result_id}/complaint/suspects")
def more_suspects(visit: Visitor, result_id: str, version: Text = "", hours: Hours = 0, after: Position = 0) -> Any:
    found = _investigate(visit, result_id, version)
    step = _suspects(visit, found, _others(visit, found.result, hours), after, seconds=1.5)
    figures = {name: getattr(step, name) for name in ("judged", "unreadable", "after", "left")}
    return figures | {"found": len(step.found), "html": visit.render("suspects.html", suspects=step.found)}


@router.get("/parts/{result_id}/complaint/report")
def report(visit: Visitor, result_id: str, version: Text = "", hours: Hours = 0) -> Response:
    found = _investigate(visit, result_id, version)
    others = _others(visit, found.result, hours)
    page = render_report(visit.site.backends, found, _suspects(visit, found, others, 0, REPORT_S), others)
    saving = f'attachment; filename="complaint-{found.result.position}.html"'
    return HTMLResponse(page, 200, {"content-disposition": saving})


@router.post("/parts/{result_id}/pin")
def pin_part(visit: Visitor, result_id: str, reason: Annotated[Text, Form()]) -> Response:
    result = visit.part(result_id)
    pin(visit.site.backends, result, visit.engineer_of(result.product), reason)
    return _back_to(visit, result)


@router.post("/parts/{result_id}/unpin")
def unpin_part(visit: Visitor, result_id: str) -> Response:
    result = visit.part(result_id)
    unpin(visit.site.backends, result, visit.engineer_of(result.product))
    return _back_to(visit, result)


def _investigate(visit: Visit, result_id: str, version: str) -> Complaint:
    return investigate(visit.site.plant, visit.site.backends, visit.site.replayer, visit.part(result_id), version)


def _others(visit: Visit, result: Result, hours: float) -> ResultFilter:
    wanted = neighbours(result, hours or None)
    if visit.viewer.lines:
        wanted.line = result.line
    return wanted


def _suspects(visit: Visit, found: Complaint, others: ResultFilter, after: int, seconds: float) -> Step:
    site = visit.site
    return suspects(site.backends, site.replayer, others, found.setup, after, seconds, found.result.result_id)


def _back_to(visit: Visit, result: Result) -> Response:
    return RedirectResponse(visit.link(f"{part_url(result)}/complaint"), 303)
