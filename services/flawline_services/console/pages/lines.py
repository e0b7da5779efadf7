"""Lines: what is happening now."""

from fastapi import APIRouter, Response

from flawline_services.console.visits import Text, Visit, Visitor

router = APIRouter()


@router.get("/")
def lines(visit: Visitor, line: Text = "") -> Response:
    return _answer(visit, "lines.html", line)


@router.get("/board")
def board(visit: Visitor, line: Text = "") -> Response:
    return _answer(visit, "board.html", line)


def _answer(visit: Visit, template: str, only: str) -> Response:
    now = visit.site.board.now()
    shown = [now.lines[line.name] for line in visit.lines if only in ("", line.name)]
    products = {"", *(line.product for line in shown)}
    plant_wide = [alarm for alarm in now.alarms if not alarm.line and alarm.product in products]
    return visit.page(template, now=now, lines=shown, plant_wide=plant_wide)
