"""The plant file's section on the time of day: its shifts, and the zone that its clocks show."""

import re
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, PlainValidator, model_validator

from flawline.errors import FlawlineError, suggest
from flawline_services.plant.sections import Name, PlacedError, Section


def _time_of_day(text: Any) -> time:
    found = re.fullmatch(r"([01]?\d|2[0-3])[:.]([0-5]\d)(:00)?", str(text))
    if not found:
        raise ValueError("expected a time of day such as 06:00 or 22:30")
    return time(int(found[1]), int(found[2]))


def _zone(name: Any) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        like = sorted(zone for zone in available_timezones() if str(name).lower() in zone.lower())
        raise ValueError(f"expected a time zone such as {like[0] if like else 'Europe/Berlin'}") from None


class Shift(NamedTuple):
    name: str
    since_us: int
    until_us: int


class Shifts(Section):
    time_zone: Annotated[ZoneInfo, PlainValidator(_zone)] | None = None  # None: the machine's
    starts: dict[Name, Annotated[time, PlainValidator(_time_of_day)]] = Field({}, max_length=24)

    @model_validator(mode="after")
    def _starts_differ(self) -> Self:
        names = {start: name for name, start in self.starts.items()}
        for name, start in self.starts.items():
            if names[start] != name:
                raise PlacedError(f'"{names[start]}" starts at the same time', "starts", name)
        return self

    def clock(self, moment_us: int) -> datetime:
        """What the plant's clocks show."""
        return datetime.fromtimestamp(moment_us // 1_000_000, self.time_zone).replace(tzinfo=None)

    def moment_us(self, shown: datetime) -> int:
        """A time without a zone is the plant's."""
        return round(shown.replace(tzinfo=shown.tzinfo or self.time_zone).timestamp() * 1e6)

    def between(self, since_us: int, until_us: int) -> list[Shift]:
        """Each that overlaps the period. A shift lasts until the next starts; without any, a day is one."""
        first, last = self.clock(since_us).date() - timedelta(1), self.clock(until_us).date() + timedelta(1)
        starts = sorted((start, name) for name, start in self.starts.items()) or [(time(), "")]
        changes = [
            (name, self.moment_us(datetime.combine(date.fromordinal(day), start)))
            for day in range(first.toordinal(), last.toordinal() + 1)
            for start, name in starts
        ]
        shifts, since = [], changes[0][1]
        for (name, _), (_, until) in pairwise(changes):
            if until > since:  # the change to summer time may swallow a short one
                shifts.append(Shift(name, since, until))
                since = until
        return [shift for shift in shifts if shift.since_us < until_us and shift.until_us > since_us]

    def at(self, moment_us: int) -> Shift:
        return self.between(moment_us, moment_us + 1)[0]

    def windows(self, name: str, since_us: int, until_us: int) -> list[tuple[int, int]]:
        """The pieces of a period that belong to one shift."""
        if name not in self.starts:
            hint = suggest(name, self.starts) if self.starts else "Name the shifts under `shifts` in the plant file."
            raise FlawlineError(f'There is no shift "{name}". {hint}')
        own = (shift for shift in self.between(since_us, until_us) if shift.name == name)
        return [(max(shift.since_us, since_us), min(shift.until_us, until_us)) for shift in own]
