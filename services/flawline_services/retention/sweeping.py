"""Deleting the pictures whose days are up. Every step can be repeated, so a crash loses nothing that is kept."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from flawline.v1.notes_pb2 import Expiry, Note
from flawline.v1.results_pb2 import VERDICT_OK, Verdict
from flawline_services.backends import Records
from flawline_services.complaints import is_pinned
from flawline_services.expired import KEPT, kept_key, receipt_key
from flawline_services.messages import VERDICT_NUMBERS
from flawline_services.plant import Plant
from flawline_services.retention.ledger import Ledger, Need
from flawline_services.retention.strays import sweep_strays
from flawline_services.store import Store, StoreFullError
from flawline_services.tracking import open_views


def sweep(plant: Plant, records: Records, now: datetime, idle_belts: Collection[str] = ()) -> Iterator[Collection[str]]:
    """Yields after each small step, with the keys that it has changed.

    `idle_belts` are the lines with a belt that have just had no frame waiting on the bus.
    """
    cutoffs: dict[int, int] = {
        VERDICT_NUMBERS[verdict]: round((now - timedelta(days)).timestamp() * 1e6)
        for verdict, days in plant.retention.days.items()
    }
    if not cutoffs:
        return
    # In this order: a part that is not open by then has its result on record, and so gets into the ledger.
    ledger, awaited = Ledger(records.index), _of_open_parts(plant, records)
    for _ in ledger.catch_up():
        yield ()
    reached: dict[Verdict.ValueType, int] = {}
    for verdict, cutoff in cutoffs.items():
        for keys in ledger.older(verdict, cutoff):
            notes, done = ledger.notes_on(keys), list[Need]()
            for key, needs in ledger.needs(keys - awaited).items():
                over = {need for need in needs if _is_over(need, notes.get(need.position, ()), cutoffs)}
                with suppress(StoreFullError):  # deleting other objects makes room, and the next sweep comes back
                    _release(records.store, key, over, set(needs) - over)
                    done += over
            ledger.forget(done)
            for need in done:
                reached[need.verdict] = max(reached.get(need.verdict, 0), need.position)
            yield {key for need in done for key in (need.key, kept_key(need.key, 0))}
    for line in idle_belts if VERDICT_OK in cutoffs else ():
        yield from sweep_strays(records, line, cutoffs[VERDICT_OK], awaited)
    with suppress(StoreFullError):
        records.notes.add(*(Note(expiry=Expiry(verdict=each, position=last)) for each, last in reached.items()))


def _of_open_parts(plant: Plant, records: Records) -> set[str]:
    """A belt may stand over the weekend with parts under its camera."""
    views = [view for line in plant.lines for view in open_views(records.index.checkpoint(line.name).state)]
    return {picture.key for view in views for picture in (view.image, view.annotated)}


def _is_over(need: Need, notes: Sequence[Note], cutoffs: dict[int, int]) -> bool:
    """A part that a person gave another verdict is kept for the longer of the two."""
    if is_pinned(notes) or any(note.HasField("labelled") for note in notes):
        return False
    verdicts = {need.verdict, *(note.review.verdict for note in notes if note.HasField("review"))}
    return all(need.decided_us < cutoffs.get(verdict, 0) for verdict in verdicts)


def _release(store: Store, key: str, over: Collection[Need], others: Collection[Need]) -> None:
    needed = {need.offset: need.length for need in others}
    if all(need.offset in needed for need in over):
        return
    kept, wanted = set(store.keys(f"{KEPT}/{key}")), {kept_key(key, offset): offset for offset in needed}
    for copy in sorted(wanted.keys() - kept):
        with suppress(KeyError):  # it is gone already
            store.put(copy, store.get(key, wanted[copy], needed[wanted[copy]]))
    _delete(store, key, " ".join(map(str, sorted(needed))).encode())
    for copy in sorted(kept - wanted.keys()):
        _delete(store, copy, b"")


def _delete(store: Store, key: str, receipt: bytes) -> None:
    try:
        store.put(receipt_key(key), receipt)
    except StoreFullError:  # past a bucket's quota, not even an empty receipt fits until something has gone
        store.delete(key)
        raise
    store.delete(key)
