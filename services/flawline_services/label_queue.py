"""Which parts are worth labelling next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from flawline.errors import FlawlineError
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, VERDICT_REVIEW, Result
from flawline.verdicts import ANOMALY
from flawline_services.backends import Records
from flawline_services.index.searching import newest
from flawline_services.index.selection import Selection
from flawline_services.messages import VERDICTS
from flawline_services.names import identity

MAX_COUNT = 1000
RECENT = 400  # parts of each verdict that are chosen from
RANDOM_SHARE = 0.2


@dataclass(frozen=True)
class Suggestion:
    result: Result
    why: str


def label_queue(backends: Records, product: str, count: int) -> list[Suggestion]:
    """Doubtful parts first. The last fifth are OK parts picked at random, as only those show what escapes."""
    if not 1 <= count <= MAX_COUNT:
        raise FlawlineError(f"{count} parts were asked for; expected 1 to {MAX_COUNT:,}.")
    disputes = dict(_disputes(backends, product))
    recent = (
        newest(backends.index, Selection(product=product, verdict=verdict), RECENT)
        for verdict in (VERDICT_REVIEW, VERDICT_NG, VERDICT_OK)
    )
    results = _to_be_labelled(backends, [*backends.index.find(disputes), *chain(*recent)])

    passed = [result for result in results if result.verdict == VERDICT_OK and result.result_id not in disputes]
    passed.sort(key=lambda result: identity(result.result_id))  # at random, and the same when asked again
    sampled = passed[: math.ceil(count * RANDOM_SHARE) if count > 1 else 0]
    queue = {result.result_id: Suggestion(result, "") for result in sampled}
    for result, why in _by_doubt(results, disputes):
        queue.setdefault(result.result_id, Suggestion(result, why))
    doubtful = list(queue.values())[len(sampled) : count]
    why = f"picked at random: {len(sampled)} of {len(passed):,} recent OK parts"
    return doubtful + [Suggestion(result, why) for result in sampled]


def _by_doubt(results: list[Result], disputes: dict[str, str]) -> Iterator[tuple[Result, str]]:
    """A part may come more than once."""
    strongest_first = sorted(results, key=lambda result: -result.score)
    for result in strongest_first:
        if result.result_id in disputes:
            yield result, disputes[result.result_id]
    for result in strongest_first:
        if any(defect.label == ANOMALY for defect in result.defects):
            yield result, "anomalous: unlike the good parts, and no known defect"
        elif result.verdict == VERDICT_REVIEW:
            yield result, f"uncertain: {result.reason}"
    barely_ok = (result for result in strongest_first if result.verdict == VERDICT_OK)
    barely_ng = (result for result in reversed(strongest_first) if result.verdict == VERDICT_NG)
    for result in filter(None, chain(*zip_longest(barely_ok, barely_ng))):
        end = "highest" if result.verdict == VERDICT_OK else "lowest"
        yield result, f"among the {end} scores of the {VERDICTS[result.verdict]} parts: {result.score:.2f}"


def _disputes(backends: Records, product: str) -> Iterator[tuple[str, str]]:
    """By result id, who says otherwise. A later entry outranks an earlier one."""
    for note in backends.notes.latest("disagreement", RECENT, product=product):
        yield note.result_id, f"the shadow model says {VERDICTS[note.disagreement.verdict]}"
    reviews = {note.result_id: note for note in backends.notes.latest("review", RECENT, product=product)[::-1]}
    for result in backends.index.find(reviews):
        if (note := reviews[result.result_id]).review.verdict != result.verdict:
            yield result.result_id, f"{note.by} changed the verdict to {VERDICTS[note.review.verdict]}"
    for note in backends.notes.standing("pin", product=product)[:RECENT]:
        if not note.pin.removed:
            yield note.result_id, "pinned as a part that must be caught"


def _to_be_labelled(backends: Records, results: list[Result]) -> list[Result]:
    """Those that were inspected, still have their picture, and have no label."""
    by_id = {result.result_id: result for result in results if result.image.key and result.HasField("score")}
    notes = backends.notes.on_parts(by_id)
    labelled = {note.result_id for note in notes if note.HasField("labelled")}
    held = {note.result_id for note in notes if note.HasField("pin") and not note.pin.removed}
    expired = {(note.line, note.expiry.verdict): note.expiry.position for note in backends.notes.standing("expiry")}
    return [
        result
        for result_id, result in by_id.items()
        if result_id not in labelled
        and (result_id in held or result.position > expired.get((result.line, result.verdict), 0))
    ]
