"""One model's time in shadow: which parts it judges, and what goes on record."""

import time
from collections import Counter
from itertools import groupby

from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Disagreement, Note, ShadowCount
from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, VERDICT_OK, Result
from flawline.v1.stages_pb2 import Setup
from flawline_services.backends import Records
from flawline_services.names import identity
from flawline_services.replaying import Judge
from flawline_services.shadow.status import EXAMPLES, disagreements_of, latest_count
from flawline_services.shelf import setup_of

MAX_BEHIND = 5000  # results; older ones are skipped

_STEP = 32
_SAVE_EVERY_S = (1.0, 60.0)  # a tenth of the trial's age, within these bounds


class Trial:
    def __init__(self, records: Records, product: str, live: str, shadow: str, after: int) -> None:
        """It resumes from its last count on record, or else starts past the position `after`."""
        self._records, self._product, self.live = records, product, live
        self.count = latest_count(records.notes, product, shadow) or ShadowCount(model=shadow, position=after)
        recorded = (note.disagreement for note in disagreements_of(records.notes, product, shadow))
        self._examples = Counter((each.live_verdict, each.verdict) for each in recorded)
        self._unsaved: list[Note] = []
        self._saved_parts = self.count.parts
        self._began = self._saved_at = time.monotonic()

    def step(self, judge: Judge) -> bool:
        """Judge the product's next few parts. Returns whether there were any."""
        last = self._records.index.last_position()
        after = max(self.count.position, last - MAX_BEHIND)
        page = self._records.index.page(ResultFilter(product=self._product, model=self.live), after, _STEP)
        compared: list[tuple[Result, Result | FlawlineError]] = []
        for setup, run in groupby((each for each in page if each.verdict != VERDICT_NOT_INSPECTED), setup_of):
            results, shadow = list(run), Setup()
            shadow.CopyFrom(setup)
            shadow.model = self.count.model
            compared += zip(results, judge.judge_many(results, shadow), strict=True)
        for result, replayed in compared:
            if isinstance(replayed, Result):
                self._compare(result, replayed)
        self.count.position = page[-1].position if page else last
        return bool(page)

    def is_due(self) -> bool:
        now, (least, most) = time.monotonic(), _SAVE_EVERY_S
        return now - self._saved_at >= min(max((now - self._began) / 10, least), most)

    def save(self) -> None:
        """The count and its disagreements together, so that after a crash no part is counted twice."""
        if self.count.parts != self._saved_parts:
            self._records.notes.add(*self._unsaved, Note(product=self._product, shadow_count=self.count))
        self._unsaved, self._saved_parts, self._saved_at = [], self.count.parts, time.monotonic()

    def _compare(self, live: Result, shadow: Result) -> None:
        self.count.parts += 1
        if shadow.verdict == live.verdict:
            return
        self.count.passes_more += shadow.verdict == VERDICT_OK
        self.count.rejects_more += live.verdict == VERDICT_OK
        self._examples[live.verdict, shadow.verdict] += 1
        if self._examples[live.verdict, shadow.verdict] <= EXAMPLES:
            disagreement = Disagreement(
                model=shadow.model,
                live_verdict=live.verdict,
                verdict=shadow.verdict,
                reason=shadow.reason,
                defects=shadow.defects,
            )
            note = Note(line=live.line, product=live.product, result_id=live.result_id, disagreement=disagreement)
            note.note_id = identity("disagreement", shadow.model, live.result_id)
            self._unsaved.append(note)
