"""When the store will be full, if the lines go on as in the past week."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from rich.filesize import decimal

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.verdicts import Verdict
from flawline_services.backends import Records
from flawline_services.index import Index
from flawline_services.messages import VERDICTS
from flawline_services.plant import Plant
from flawline_services.retention import usage
from flawline_services.store.folder import FolderStore

WEEK_DAYS = 7

_HORIZON_DAYS = 3650
_SAMPLE = 1000  # results
_LEAST_HISTORY = timedelta(hours=1)
_LOW = 0.05  # of the store. With less room, a busy day could fill it whatever the trend.


@dataclass(frozen=True)
class Forecast:
    used_bytes: int
    room_bytes: int | None  # None on S3 without a stated capacity
    growth_bytes_a_day: float  # over the coming week, less what will expire
    days_left: int | None  # None if it does not fill within ten years, or there is too little to go by
    full_on: date | None
    measured_at: datetime | None  # None until `flawline run` has measured the store

    @property
    def is_low(self) -> bool:
        return self.room_bytes is not None and self.room_bytes <= _LOW * (self.used_bytes + self.room_bytes)

    @property
    def summary(self) -> str:
        if not self.measured_at:
            return "The store has not been measured yet."
        room = "" if self.room_bytes is None else f", has room for {decimal(self.room_bytes)} more"
        holds = f"The store holds {decimal(self.used_bytes)}{room}"
        if self.room_bytes == 0:
            return f"The store holds {decimal(self.used_bytes)} and is full."
        trend = f"{holds} and grows by {decimal(round(self.growth_bytes_a_day))} a day."
        if self.room_bytes is None:
            return f"{trend} State retention.capacity_gb to learn when it fills."
        return f"{trend} It will be full on {self.full_on}." if self.full_on else trend


def forecast(plant: Plant, records: Records, now: datetime | None = None) -> Forecast:
    """From the last measurement, with a few small queries."""
    now, index, used = now or datetime.now(UTC), records.index, usage.used_bytes(records.index)
    rooms = [] if plant.s3 else [FolderStore(plant.data).free_bytes()]
    rooms += [capacity - used] if (capacity := plant.retention.capacity_bytes) else []
    room = max(min(rooms), 0) if rooms else None
    began = next((first.decided_at.ToDatetime(UTC) for first in index.page(ResultFilter(), 0, 1)), now)
    week_ago = (now - timedelta(WEEK_DAYS)).replace(minute=0, second=0, microsecond=0)
    added_after = _projection(plant, index, max(began, week_ago), now)
    days_left = 0 if room == 0 else None
    if room and now - began >= _LEAST_HISTORY and added_after(_HORIZON_DAYS) >= room:
        days_left = bisect_left(range(1, _HORIZON_DAYS + 1), float(room), key=added_after)
    full_on = None if days_left is None else (now + timedelta(days_left)).astimezone().date()
    return Forecast(used, room, added_after(WEEK_DAYS) / WEEK_DAYS, days_left, full_on, usage.measured_at(index))


def _projection(plant: Plant, index: Index, since: datetime, now: datetime) -> Callable[[int], float]:
    """The bytes more after some days. A verdict's pictures stop growing once they fill their days at today's rate."""
    watched_days = max(now - since, _LEAST_HISTORY) / timedelta(1)
    results, pictures = (usage.written_bytes(index, since, of_results) / watched_days for of_results in (True, False))
    if not (plant.s3 or plant.database):
        results *= 2  # the index is on the same disk, and about as large
    shares, headroom = _shares(index), {}
    for verdict, days in plant.retention.days.items():
        headroom[verdict] = max(pictures * days - usage.written_bytes(index, now - timedelta(days), False), 0)

    def added_after(days: int) -> float:
        gross = pictures * days
        return results * days + sum(share * min(gross, headroom.get(each, gross)) for each, share in shares.items())

    return added_after


def _shares(index: Index) -> dict[Verdict, float]:
    """Of the latest pictures, by their part's verdict."""
    counts = Counter[Verdict]()
    for result in index.latest(ResultFilter(), _SAMPLE):
        counts[VERDICTS[result.verdict]] += sum(
            bool(view.image.key) + bool(view.annotated.key) for view in result.views
        )
    return {verdict: count / counts.total() for verdict, count in counts.items() if count}
