"""A part's page, and its pictures."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse

from flawline.errors import FlawlineError
from flawline.images import suffix_of
from flawline.v1.results_pb2 import Result, View
from flawline_services.console.viewing import describe_view
from flawline_services.console.visits import Position, Visit, Visitor
from flawline_services.evidence import read_evidence
from flawline_services.index import searching
from flawline_services.index.selection import Selection

router = APIRouter(prefix="/parts/{result_id}")

MOST_ATTEMPTS = 50

_KEEP = {"cache-control": "private, max-age=3600", "vary": "cookie"}


@router.get("")
def part(visit: Visitor, result_id: str) -> Response:
    site, result = visit.site, visit.part(result_id)
    attempts = searching.newest(site.index, Selection(part_id=result.part_id, lines=visit.viewer.lines), MOST_ATTEMPTS)
    notes = site.backends.notes.on_parts([result.result_id])
    history = [(each.decided_at, each, None) for each in attempts] + [(note.at, None, note) for note in notes]
    return visit.page(
        "part.html",
        result=result,
        views=[describe_view(site, result, number) for number in range(len(result.views))],
        specification=site.specification(result),
        review=next((note for note in reversed(notes) if note.HasField("review")), None),
        history=sorted(history, key=lambda entry: entry[0].ToNanoseconds()),
    )


@router.get("/views/{number}/preview")
def preview(visit: Visitor, result_id: str, number: Position, plain: bool = False, live: bool = False) -> Response:
    with _view(visit, result_id, number) as (result, _):
        if content := visit.site.pictures.preview(result, number, plain, live):
            return Response(content, 200, _KEEP, "image/jpeg")
    return RedirectResponse("/static/no-picture.svg", headers=_KEEP)


@router.get("/views/{number}/tiles/{level}/{column}/{row}")
def tile(
    visit: Visitor, result_id: str, number: Position, level: Position, column: Position, row: Position
) -> Response:
    with _view(visit, result_id, number) as (result, view):
        content = visit.site.pictures.tile(result, view, level, column, row)
        return Response(content, 200, _KEEP, "image/jpeg" if level else "image/png")


@router.get("/views/{number}/pixels/{x}/{y}")
def pixel(visit: Visitor, result_id: str, number: Position, x: Position, y: Position) -> list[int]:
    with _view(visit, result_id, number) as (result, view):
        return visit.site.pictures.levels_at(result, view, x, y)


@router.get("/views/{number}/original")
def original(visit: Visitor, result_id: str, number: Position) -> Response:
    with _view(visit, result_id, number) as (result, view):
        if not view.image.key:
            raise IndexError
        content = read_evidence(view.image, visit.site.backends.store)
        saving = f'attachment; filename="{result.position:06}-{number + 1}{suffix_of(content)}"'
        return Response(content, 200, {"content-disposition": saving}, "application/octet-stream")


@contextmanager
def _view(visit: Visit, result_id: str, number: int) -> Iterator[tuple[Result, View]]:
    result = visit.part(result_id)
    try:
        yield result, result.views[number]
    except IndexError:
        raise HTTPException(404, "The part has no such picture.") from None
    except FlawlineError as error:
        raise HTTPException(404, str(error)) from None
