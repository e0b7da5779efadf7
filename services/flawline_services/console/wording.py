"""How the templates write times, figures and links."""

from datetime import datetime
from urllib.parse import quote

from google.protobuf.timestamp_pb2 import Timestamp
from jinja2 import Environment, PackageLoader, StrictUndefined

from flawline.drawing import class_colour
from flawline.v1.results_pb2 import Result
from flawline_services.complaint_report.record import note_in_words
from flawline_services.console.pictures import is_quick_to_preview
from flawline_services.messages import VERDICTS
from flawline_services.plant.shifts import Shifts
from flawline_services.summary import NOTHING, is_override, percent, yield_of


def templates_for(shifts: Shifts) -> Environment:
    def clock(moment: Timestamp | datetime | str | int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
        if isinstance(moment, Timestamp):
            moment = moment.ToMicroseconds()
        elif not isinstance(moment, int):
            moment = shifts.moment_us(datetime.fromisoformat(moment) if isinstance(moment, str) else moment)
        return f"{shifts.clock(moment):{pattern}}"

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"clock": clock, "percent": percent, "figure": figure, "lapse": lapse}
    templates.filters |= {"part_url": part_url, "colour": colour, "yield_of": yield_of, "in_words": note_in_words}
    templates.tests |= {"quick_to_preview": is_quick_to_preview, "overridden_by": is_override}
    templates.globals |= {"VERDICTS": VERDICTS, "NOTHING": NOTHING}
    return templates


def part_url(result: Result | str) -> str:
    return f"/parts/{quote(result if isinstance(result, str) else result.result_id, safe='')}"


def colour(label: str) -> str:
    return f"#{bytes(class_colour(label)).hex()}"


def figure(number: float | None) -> str:
    if number is None:
        return NOTHING
    return f"{number:,.0f}" if isinstance(number, int) or number >= 10 or not number else f"{number:.1f}"


def lapse(microseconds: float) -> str:
    for unit, length in (("days", 86400e6), ("h", 3600e6), ("min", 60e6), ("s", 1e6)):
        if microseconds >= 2 * length:
            return f"{microseconds / length:.0f} {unit}"
    return f"{max(microseconds, 0) / 1000:,.0f} ms"
