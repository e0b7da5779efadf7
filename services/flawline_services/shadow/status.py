"""How a shadow model has done so far, and whether that is enough to promote it."""

from dataclasses import dataclass

from flawline.v1.notes_pb2 import Note, ShadowCount
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK
from flawline_services.backends import Records
from flawline_services.notes import Notes
from flawline_services.plant.promotion import AutoPromote
from flawline_services.registry import Registry

EXAMPLES = 500  # the most disagreements that are recorded for a model and a pair of verdicts; the rest are counted

_PAIRS_OF_VERDICTS = 9


@dataclass(frozen=True)
class ShadowStatus:
    model: str
    parts: int  # that it has judged
    passes_more: int
    rejects_more: int
    disagreements: list[Note]  # newest first
    rightly_passed: int  # like the next two, by people's reviews and pins
    rightly_rejected: int
    wrongly_passed: int

    def objection(self, rule: AutoPromote) -> str:
        """Why only a person may promote it. Empty if nothing speaks against it."""
        if self.wrongly_passed:
            return f"it would pass {_parts(self.wrongly_passed)} that a person has found bad"
        for count, share, what in (
            (self.passes_more - self.rightly_passed, rule.max_newly_passed, "pass {} that the live model stopped"),
            (self.rejects_more - self.rightly_rejected, rule.max_newly_rejected, "stop {} that the live model passed"),
        ):
            if count > (allowed := int(share * max(self.parts, rule.after_parts))):
                return f"it would {what.format(_parts(count))} and no review bears it out; the limit is {allowed:,}"
        return ""

    def summary(self, rule: AutoPromote | None = None) -> str:
        counts = (
            f"In shadow it has judged {_parts(self.parts)}. It would pass {self.passes_more:,} that the live model "
            f"stopped, and stop {self.rejects_more:,} that it passed."
        )
        if not rule:
            return counts
        if objection := self.objection(rule):
            return f"{counts} It is not promoted automatically, since {objection}."
        return f"{counts} It is promoted automatically after {_parts(rule.after_parts)}."


def shadow_status(records: Records, product: str) -> ShadowStatus | None:
    """None if the product has no model in shadow."""
    history = Registry(records.store, product).history()
    return status_of(records.notes, product, history[-1].shadow) if history and history[-1].shadow else None


def status_of(notes: Notes, product: str, model: str) -> ShadowStatus:
    count, disagreements = latest_count(notes, product, model) or ShadowCount(), disagreements_of(notes, product, model)
    found_to_be: dict[str, int] = {}
    pins: dict[str, bool] = {}
    for note in notes.on_parts([note.result_id for note in disagreements]):
        if note.HasField("review"):
            found_to_be[note.result_id] = note.review.verdict
        elif note.HasField("pin"):
            pins[note.result_id] = not note.pin.removed
    found_to_be |= {result_id: VERDICT_NG for result_id, is_pinned in pins.items() if is_pinned}
    passed = [found_to_be.get(note.result_id) for note in disagreements if note.disagreement.verdict == VERDICT_OK]
    stopped = [found_to_be.get(n.result_id) for n in disagreements if n.disagreement.live_verdict == VERDICT_OK]
    return ShadowStatus(
        model,
        count.parts,
        count.passes_more,
        count.rejects_more,
        disagreements,
        rightly_passed=passed.count(VERDICT_OK),
        rightly_rejected=stopped.count(VERDICT_NG),
        wrongly_passed=passed.count(VERDICT_NG),
    )


def latest_count(notes: Notes, product: str, model: str) -> ShadowCount | None:
    counts = (note.shadow_count for note in notes.standing("shadow_count", product=product))
    return next((count for count in counts if count.model == model), None)


def disagreements_of(notes: Notes, product: str, model: str) -> list[Note]:
    latest = notes.latest("disagreement", _PAIRS_OF_VERDICTS * EXAMPLES, product=product)
    return [note for note in latest if note.disagreement.model == model]


def _parts(count: int) -> str:
    return f"{count:,} part{'' if count == 1 else 's'}"
