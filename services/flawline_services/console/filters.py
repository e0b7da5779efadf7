"""The filters of the Quality and Search pages, as a query string gives them."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field, model_validator

from flawline.errors import FlawlineError
from flawline.verdicts import Verdict
from flawline_services.console.visits import Position, Text, Visit
from flawline_services.index import searching
from flawline_services.index.selection import FOREVER, Selection, Window
from flawline_services.messages import VERDICT_NUMBERS


class Filters(BaseModel):
    serial: Text = ""
    line: Text = ""
    product: Text = ""
    lot: Text = ""
    model: Text = ""
    label: Text = Field("", alias="class")
    verdict: Verdict | None = None
    shift: Text = ""
    period: Literal["shift", "day", "week", "month", "year"] = "day"
    since: datetime | None = None
    until: datetime | None = None
    before: Position = 0

    @model_validator(mode="before")
    @classmethod
    def _empty_fields_are_unset(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value != ""}

    def window(self, visit: Visit) -> Window:
        """As typed."""
        if any(end and not 1971 <= end.year < 3000 for end in (self.since, self.until)):
            raise FlawlineError("Expected a time between the years 1971 and 2999.")
        moment_us = visit.site.plant.shifts.moment_us
        since, until = moment_us(self.since) if self.since else 0, moment_us(self.until) if self.until else FOREVER
        if since >= until:
            raise FlawlineError("The period ends before it begins.")
        return since, until

    def selection(self, visit: Visit, window: Window) -> Selection:
        if self.shift and window[1] - window[0] > 367 * 86400e6:
            raise FlawlineError("With a shift, name a period of at most a year.")
        return Selection(
            line=self.line,
            product=self.product,
            lot=self.lot,
            model=self.model,
            verdict=VERDICT_NUMBERS[self.verdict] if self.verdict else 0,
            label=self.label,
            part_id=resolve_serial(visit, self.serial)[0],
            lines=visit.viewer.lines,
            windows=visit.site.plant.shifts.windows(self.shift, *window) if self.shift else [window],
        )


def resolve_serial(visit: Visit, typed: str) -> tuple[str, list[str]]:
    """The serial that is meant, and others that begin like it. For a part that was a file, its name will do."""
    if not typed:
        return "", []
    folders = {f"{camera.name}/" for line in visit.lines for camera in line.cameras}
    index, lines = visit.site.index, visit.viewer.lines
    like = [
        each for start in ["", *sorted(folders)] for each in searching.serials_from(index, start + typed, 20, lines)
    ]
    files = [each for each in like if typed in (PurePosixPath(each).name, PurePosixPath(each).stem)]
    return files[0] if typed not in like and len(files) == 1 else typed, like


Asked = Annotated[Filters, Query()]
