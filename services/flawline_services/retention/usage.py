"""The bytes in the store, measured by listing only the folders that have changed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, case, func, select

from flawline_services.backends import Records
from flawline_services.index import Index
from flawline_services.index.tables import usage
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.retention.progress import reach, reached

HOUR_S = 3600

_AREAS = ("evidence", "frames", "results")
_HOURLY = re.compile(rf"(kept/)?(?:{'|'.join(_AREAS)})/[^/]+/(\d{{4}}-\d\d-\d\d/\d\d)(?=/|$)")
_KEYS_A_STEP = 2000
_FOLDERS_A_STEP = 500


def measured_at(index: Index) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if (seconds := reached(index, "measuring")) else None


def used_bytes(index: Index) -> int:
    return _sum(index, usage.c.bytes)


def written_bytes(index: Index, since: datetime, of_results: bool) -> int:
    """From the start of that hour on, for results or else for pictures. Deleting them does not lower it."""
    is_results = usage.c.folder.startswith("results/")
    recent = usage.c.hour >= max(int(since.timestamp()) // HOUR_S, 1)
    return _sum(index, usage.c.most_bytes, recent, is_results if of_results else ~is_results)


def folders(index: Index, prefix: str, hours: range) -> list[tuple[int, str]]:
    """Those that hold something, oldest first, each after its hour."""
    query = select(usage.c.hour, usage.c.folder).where(usage.c.hour.between(hours.start, hours.stop - 1))
    with index.engine.connect() as connection:
        found = connection.execute(query.where(usage.c.bytes > 0).order_by(usage.c.hour))
        return [(hour, folder) for hour, folder in found if folder.startswith(prefix)]


def survey(records: Records, now: datetime) -> Iterator[None]:
    """List the whole store, which also finds models, labels and what people have deleted. Yields after each step."""
    with records.index.engine.connect() as connection:
        sizes = Counter(dict.fromkeys(connection.scalars(select(usage.c.folder)), 0))
    for count, (key, size) in enumerate(records.store.walk(""), 1):
        sizes[folder_of(key)] += size
        if count % _KEYS_A_STEP == 0:
            yield
    _save(records.index, sizes)
    for job in ("measuring", "survey"):
        reach(records.index, job, int(now.timestamp()))


def measure(plant: Plant, records: Records, now: datetime, changed: Iterable[str] = ()) -> None:
    """List what the lines have written since the last time, and the folders `changed`."""
    folders, since = set(changed), (measured_at(records.index) or now) - timedelta(minutes=1)  # for other clocks
    for hour in range(int(since.timestamp()) // HOUR_S, int(now.timestamp()) // HOUR_S + 1):
        name = f"{datetime.fromtimestamp(hour * HOUR_S, UTC):%Y-%m-%d/%H}"
        folders |= {f"{area}/{slug(line.name)}/{name}" for area in _AREAS for line in plant.lines}
    _save(records.index, {folder: sum(size for _, size in records.store.walk(folder)) for folder in folders})
    reach(records.index, "measuring", int(now.timestamp()))


def folder_of(key: str) -> str:
    if hourly := _HOURLY.match(key):
        return hourly[0]
    steps = key.split("/")
    return "/".join(steps[:3] if steps[0] == "frames" else steps[:2] if steps[0] == "kept" else steps[:1])


def _hour(folder: str) -> int:
    hourly = _HOURLY.match(folder)
    if not hourly or hourly[1]:  # what retention keeps was written once already
        return 0
    return int(datetime.strptime(hourly[2], "%Y-%m-%d/%H").replace(tzinfo=UTC).timestamp()) // HOUR_S


def _save(index: Index, sizes: Mapping[str, int]) -> None:
    insert = index.insert(usage)
    new = insert.excluded.bytes
    most = case((new > usage.c.most_bytes, new), else_=usage.c.most_bytes)
    upsert = insert.on_conflict_do_update(index_elements=["folder"], set_={"bytes": new, "most_bytes": most})
    rows = [{"folder": name, "hour": _hour(name), "bytes": size, "most_bytes": size} for name, size in sizes.items()]
    for start in range(0, len(rows), _FOLDERS_A_STEP):
        with index.engine.begin() as connection:
            connection.execute(upsert, rows[start : start + _FOLDERS_A_STEP])


def _sum(index: Index, column: ColumnElement[int], *where: ColumnElement[bool]) -> int:
    with index.engine.connect() as connection:
        return int(connection.scalar(select(func.sum(column)).where(*where)) or 0)
