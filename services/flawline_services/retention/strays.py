"""Large frames of a belt that no part's result shows. They were stored only to cross the bus."""

from collections.abc import Collection, Iterator
from itertools import islice

from flawline.v1.inspection_pb2 import ResultFilter
from flawline_services.backends import Records
from flawline_services.names import slug
from flawline_services.retention import usage
from flawline_services.retention.ledger import Ledger
from flawline_services.retention.progress import reach, reached

_KEYS_A_STEP = 200


def sweep_strays(records: Records, line: str, before_us: int, awaited: Collection[str]) -> Iterator[Collection[str]]:
    """The ledger must have caught up since the line last had no frame waiting. Yields the keys that it deletes."""
    index, job, last_hour = records.index, f"strays of {line}", before_us // 10**6 // usage.HOUR_S - 1
    # Of the time before its first result, a new index cannot say what is needed.
    first_hour = next((each.decided_at.seconds // usage.HOUR_S for each in index.page(ResultFilter(), 0, 1)), None)
    if first_hour is None:
        return
    hours = range(max(first_hour, reached(index, job)) + 1, last_hour + 1)
    for hour, folder in usage.folders(index, f"frames/{slug(line)}/", hours):
        keys = iter(records.store.keys(folder))
        while some := set(islice(keys, _KEYS_A_STEP)):
            for key in (strays := some.difference(Ledger(index).needs(some), awaited)):
                records.store.delete(key)
            yield strays
        reach(index, job, hour)
