"""The plant file's section on how a line tells its parts apart."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PlainValidator

from flawline.errors import suggest
from flawline_services.plant.sections import Name, PlacedError, Section

if TYPE_CHECKING:
    from flawline_services.plant.schema import Camera


def _pattern(text: Any) -> re.Pattern[str]:
    example = r"such as '^(SN\d+)_'"
    try:
        pattern = re.compile(str(text))
    except re.error as error:
        raise ValueError(f"expected a regular expression, {example}: {error.msg}") from None
    if "part" not in pattern.groupindex and (pattern.groups != 1 or pattern.groupindex):
        raise ValueError(f"expected one pair of brackets around the part id, {example}, or a group (?P<part>...)")
    return pattern


class Parts(Section):
    find: Literal["id"] = "id"

    id_pattern: Annotated[re.Pattern[str], PlainValidator(_pattern)] | None = None  # searched in a file's path
    views: list[Name] | None = Field(None, min_length=1)  # None: all of the line's cameras
    wait_s: float = Field(10, gt=0, le=86400)  # for the other views, on a line without a deadline

    def check_cameras(self, cameras: Sequence["Camera"]) -> None:
        names = [camera.name for camera in cameras]
        for position, view in enumerate(self.views or ()):
            if view not in names:
                raise PlacedError(f'there is no camera "{view}". {suggest(view, names)}', "parts", "views", position)
        for position, camera in enumerate(cameras):
            if camera.source is None:
                continue
            if not camera.watches_folder or camera.line_scan:
                raise PlacedError("parts are joined by id only from image files and gRPC requests", "cameras", position)
            if not self.id_pattern:
                raise PlacedError('the key "id_pattern" is missing, which finds the part id in a file name', "parts")
