"""What the viewer in the browser is told about a part's views."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from flawline.data.dataset import Shape
from flawline.data.shapes import four_corners
from flawline.errors import FlawlineError
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, VERDICT_OK, Defect, Result
from flawline_services.console.pictures import TILE
from flawline_services.console.site import Site
from flawline_services.console.visits import Visit
from flawline_services.console.wording import colour, part_url
from flawline_services.index import searching
from flawline_services.index.selection import Selection


def describe_view(site: Site, result: Result, number: int) -> dict[str, Any]:
    view, specification = result.views[number], site.specification(result)
    try:
        (width, height), problem = site.pictures.size(view), ""
    except FlawlineError as error:
        (width, height), problem = (0, 0), f"No picture can be shown: {error}"
    part, zones = view.region, specification.zones if specification else {}
    return {
        "url": f"{part_url(result)}/views/{number}",
        "camera": view.camera,
        "problem": problem,
        "inspected": view.verdict != VERDICT_NOT_INSPECTED,
        "width": width,
        "height": height,
        "tile": TILE,
        "region": [part.left, part.top, part.right or width, part.bottom or height],
        "defects": outlines(view.defects),
        "faint": outlines(view.faint),
        "zones": [
            {"label": name, "points": np.add(zone.outline, (part.left, part.top)).tolist(), "colour": "#ffffff"}
            for name, zone in zones.items()
            if zone.camera in (None, view.camera)
        ],
    }


def outlines(defects: Iterable[Defect]) -> list[dict[str, Any]]:
    return [
        _outline(defect.label, [(corner.x, corner.y) for corner in defect.polygon]) | {"score": defect.score}
        for defect in defects
    ]


def labelled_outlines(shapes: Iterable[Shape]) -> list[dict[str, Any]]:
    return [_outline(shape.label, four_corners(shape).tolist()) for shape in shapes]


def good_view(visit: Visit, product: str, camera: str, line: str = "", but: int = 0) -> tuple[Result, int] | None:
    """The same camera's view of the cleanest recent part that passed, and that nobody has since rejected."""
    index = visit.site.index
    passed = searching.newest(index, Selection(line, product, verdict=VERDICT_OK, lines=visit.viewer.lines), 12)
    reviews = searching.reviews_of(index, passed)
    views = (
        (result, number)
        for result in sorted(passed, key=lambda result: result.score)
        if result.position != but and reviews.get(result.position, VERDICT_OK) == VERDICT_OK
        for number, view in enumerate(result.views)
        if view.camera == camera and view.image.key
    )
    return next(views, None)


def _outline(label: str, points: object) -> dict[str, Any]:
    return {"label": label, "points": points, "colour": colour(label)}
