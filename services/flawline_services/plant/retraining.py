"""The plant file's section on when and how a product is retrained."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from flawline_services.plant.sections import Section


def _cron(text: str) -> str:
    expected = 'expected minute, hour, day, month and weekday, such as "0 2 * * *" for 02:00 each night'
    if len(text.split()) != 5:
        raise ValueError(expected)
    try:
        next(CronSim(text, datetime.now()))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {expected}") from None
    except StopIteration:
        raise ValueError("that day never comes") from None
    return text


def _time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected the name of a time zone, such as Europe/Berlin") from None


class Retraining(Section):
    schedule: Annotated[str, AfterValidator(_cron)] | None = None  # None: only by `flawline retrain`
    time_zone: Annotated[str, AfterValidator(_time_zone)] | None = None  # None: the machine's
    minutes: float = Field(5, gt=0, le=7 * 24 * 60)
    min_new_labels: int = Field(20, ge=1)  # images
    workers: int = Field(2, ge=1, le=256)  # like the two below, for Ray Train
    cpus_per_worker: int = Field(1, ge=1, le=256)
    gpu: bool = False

    def next_run(self, after: datetime) -> datetime | None:
        """`after` has a time zone."""
        if not self.schedule:
            return None
        local = (
            after.astimezone(ZoneInfo(self.time_zone)) if self.time_zone else after.astimezone().replace(tzinfo=None)
        )
        return next(CronSim(self.schedule, local)).astimezone()
