"""The plant file's section on how a line tells its parts apart."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from flawline.belts.layout import CountLine, Layout
from flawline.video import is_video_name
from flawline_services.plant.sections import PlacedError, Section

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


Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]

_KEYS_OF_IDS, _KEYS_OF_BELTS = {"id_pattern", "wait_s"}, {"count_line", "every"}


def _count_line(points: Any) -> CountLine:
    try:
        start, end = TypeAdapter(list[tuple[Coordinate, Coordinate]]).validate_python(points)
    except ValueError:
        raise ValueError("expected two points in pixels, such as [[320, 0], [320, 480]]") from None
    if math.dist(start, end) < 1:
        raise ValueError("the two points are the same; put one on each side of the belt")
    return CountLine(start, end)


class Parts(Section):
    find: Literal["id", "background", "model"] = "id"

    count_line: Annotated[CountLine, PlainValidator(_count_line)] | None = None
    every: int | None = Field(None, ge=1, le=1000)  # None: by the belt's speed

    id_pattern: Annotated[re.Pattern[str], PlainValidator(_pattern)] | None = None  # searched in a file's path
    wait_s: float = Field(10, gt=0, le=86400)  # for the other views, on a line without a deadline

    @property
    def layout(self) -> Layout | None:
        """Of a line that follows parts along a belt."""
        return Layout(self.find, self.count_line, self.every) if self.find != "id" and self.count_line else None

    @model_validator(mode="after")
    def _keys_suit_the_way(self) -> Self:
        for key in sorted(self.model_fields_set & (_KEYS_OF_BELTS if self.find == "id" else _KEYS_OF_IDS)):
            needed = "find: background or find: model" if self.find == "id" else "find: id"
            raise PlacedError(f"this key goes with {needed}", key)
        if self.find != "id" and not self.count_line:
            raise ValueError('the key "count_line" is missing, such as [[320, 0], [320, 480]]')
        return self

    def check_cameras(self, cameras: Sequence["Camera"]) -> None:
        for position, camera in enumerate(cameras):
            if camera.source is None:
                continue
            if self.layout:
                if camera.watches_folder and isinstance(camera.source, Path) and not is_video_name(camera.source.name):
                    raise PlacedError("parts are followed only in a video file, RTSP or USB", "cameras", position)
                continue
            if not camera.watches_folder or camera.line_scan:
                raise PlacedError("parts are joined by id only from image files and gRPC requests", "cameras", position)
            if not self.id_pattern:
                raise PlacedError('the key "id_pattern" is missing, which finds the part id in a file name', "parts")
