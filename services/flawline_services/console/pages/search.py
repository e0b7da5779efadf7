"""Search: parts by serial, lot, time, verdict, class and model."""

from fastapi import APIRouter, Response

from flawline_services.console.filters import Asked, resolve_serial
from flawline_services.console.visits import Visitor, spreadsheet
from flawline_services.index import counting, searching
from flawline_services.spreadsheets import result_rows

router = APIRouter()

PAGE = 50


@router.get("/search")
def search(visit: Visitor, filters: Asked) -> Response:
    site, index, lines = visit.site, visit.site.index, visit.viewer.lines
    selection = filters.selection(visit, filters.window(visit))
    found = searching.newest(index, selection, PAGE + 1, filters.before)
    is_tallied = not filters.serial and not any(end and end.second for end in (filters.since, filters.until))
    versions = [(product, version) for product in visit.products for version in site.versions(product)]
    classes = {label for _, version in versions for label in version.metrics.get("classes", ())}
    return visit.page(
        "search.html",
        filters=filters,
        found=found[:PAGE],
        has_more=len(found) > PAGE,
        total=counting.count_parts(index, selection) if is_tallied else None,
        reviews=searching.reviews_of(index, found),
        similar=[] if found else resolve_serial(visit, filters.serial)[1],
        classes=sorted(classes.union(() if lines else searching.known_classes(index))),
        models=[(version.model, f"{product}, version {version.number}") for product, version in versions],
    )


@router.get("/search.csv")
def export(visit: Visitor, filters: Asked) -> Response:
    selection = filters.selection(visit, filters.window(visit))
    return spreadsheet("results", result_rows(searching.in_order(visit.site.index, selection)))
