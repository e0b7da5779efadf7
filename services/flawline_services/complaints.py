"""A part that came back: what the line made of it, why it got through, and whether it would today."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePosixPath

from sqlalchemy import select

from flawline.errors import FlawlineError
from flawline.files import printable
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note, Pin
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_OK, VERDICT_REVIEW, Defect, Result
from flawline.v1.stages_pb2 import Setup
from flawline_services.backends import Records
from flawline_services.evidence import read_evidence
from flawline_services.index.tables import results
from flawline_services.messages import VERDICTS
from flawline_services.plant import Plant
from flawline_services.registry import Registry, Version
from flawline_services.replaying import Judge, is_caught, is_reproduced
from flawline_services.shelf import Shelf, setup_of, stock_shelf

MAX_ATTEMPTS = 100

_NEAR = 0.5  # of its threshold. Good parts score above zero too, so a fainter finding explains nothing.
_IDS_A_QUERY = 1000


class Cause(StrEnum):
    OVERRIDDEN = "Overridden"
    NOT_INSPECTED = "Not inspected"
    NOT_EJECTED = "Rejected, but not ejected"
    NOT_REVIEWED = "Not held for its review"
    ALLOWED = "Allowed by a rule"
    BELOW_THRESHOLD = "Below the threshold"
    MISSED = "Missed by the model"
    NOT_SEEN = "Not visible, or missed"


@dataclass(frozen=True)
class Complaint:
    result: Result
    notes: list[Note]  # oldest first
    then: Result | None  # replayed by the setup that judged it
    today: Result | None  # replayed by `setup`
    problem: str  # why a replay is lacking
    setup: Setup  # today's specification, with the live model or the one asked for
    version: Version  # of that model
    cause: Cause
    explanation: str

    @property
    def reproduced(self) -> bool:
        return self.then is not None and is_reproduced(self.result, self.then)

    @property
    def pinned(self) -> bool:
        return is_pinned(self.notes)

    @property
    def outlook(self) -> str:
        model = f"Version {self.version.number}"
        if self.today is None:
            return f"{model} cannot be tried on it{f'. {self.problem}' if self.then else '.'}"
        verdict = f"{VERDICTS[self.today.verdict]}: {self.today.reason}"
        if is_caught(self.today):
            return f"{model} catches it, as {verdict}."
        if self.today.verdict == VERDICT_OK:
            return f"{model} passes it: {self.today.reason}. If the defect shows, label it and retrain."
        return f"{model} gives {verdict}."


def attempts_at(records: Records, serial: str, line: str = "") -> list[Result]:
    """Oldest first. The serial is a part's id, a result's id, or the name of the file that was the part."""

    def with_id(part_id: str) -> list[Result]:
        return records.index.latest(ResultFilter(part_id=part_id, line=line), MAX_ATTEMPTS)

    if (serial + line).isprintable() and (typed := serial.strip()):
        if found := with_id(serial) or with_id(typed) or records.index.find([typed]):
            return found
        part_ids = _files_named(records, typed, line)
        if len(part_ids) == 1:
            return with_id(part_ids[0])
        if part_ids:
            raise FlawlineError(
                f'Several parts are files named "{typed}". Give one id in full: {", ".join(part_ids[:10])}'
            )
    raise FlawlineError(
        f'No part "{printable(serial)}" is on record{printable(f" on {line}") if line else ""}. Expected its id as '
        "`flawline results` shows it. If that is right, no camera saw the part."
    )


def investigate(plant: Plant, records: Records, judge: Judge, result: Result, version: str = "") -> Complaint:
    registry, notes = Registry(records.store, result.product), records.notes.on_parts([result.result_id])
    setup = stock_shelf(plant, result.product, records.store) if result.product in plant.products else setup_of(result)
    wanted = registry.version(version or registry.history()[-1].model)
    setup.model = wanted.model
    then = _replay(judge, result, setup_of(result))
    today = then if setup == setup_of(result) else _replay(judge, result, setup)
    problem = next((str(each) for each in (today, then) if isinstance(each, FlawlineError)), "")
    old, new = (each if isinstance(each, Result) else None for each in (then, today))
    cause, explanation = _cause(result, notes) or _why_passed(Shelf(records.store), result, old, new)
    return Complaint(result, notes, old, new, problem, setup, wanted, cause, explanation)


def pin(records: Records, result: Result, by: str, reason: str) -> None:
    """Every later model must catch this part to pass the gate, and retention spares its pictures."""
    seen = [view for view in result.views if view.verdict != VERDICT_NOT_INSPECTED and view.image.key]
    if not seen:
        raise FlawlineError(f"{result.part_id} cannot be pinned: no model could catch it ({result.reason}).")
    try:
        for view in seen:
            read_evidence(view.image, records.store)
    except FlawlineError as error:
        raise FlawlineError(f"{result.part_id} cannot be pinned, since the gate needs its pictures. {error}") from None
    _note(records, result, by, Pin(reason=reason))


def unpin(records: Records, result: Result, by: str) -> None:
    _note(records, result, by, Pin(removed=True))


def pinned(records: Records, product: str) -> list[Result]:
    ids = [note.result_id for note in records.notes.standing("pin", product=product) if not note.pin.removed]
    pages = (ids[start : start + _IDS_A_QUERY] for start in range(0, len(ids), _IDS_A_QUERY))
    return [result for page in pages for result in records.index.find(page)]


def is_pinned(notes: Sequence[Note]) -> bool:
    """By a part's notes, oldest first."""
    return next((not note.pin.removed for note in reversed(notes) if note.HasField("pin")), False)


def _files_named(records: Records, name: str, line: str) -> list[str]:
    """The ids of the parts that are such a file, with or without its suffix."""
    part_id = results.c.part_id
    is_like = part_id.endswith(f"/{name}", autoescape=True) | part_id.contains(f"/{name}.", autoescape=True)
    query = select(part_id, results.c.line).where(is_like).distinct().limit(_IDS_A_QUERY)
    with records.index.engine.connect() as connection:
        paths = {each: PurePosixPath(each) for each, its_line in connection.execute(query) if line in ("", its_line)}
    return sorted(each for each, path in paths.items() if name in (path.name, path.stem))


def _note(records: Records, result: Result, by: str, pin: Pin) -> None:
    records.notes.add(Note(by=by, line=result.line, product=result.product, result_id=result.result_id, pin=pin))


def _replay(judge: Judge, result: Result, setup: Setup) -> Result | FlawlineError:
    """The rest of a complaint is worth having even if a model is lost."""
    try:
        return judge.judge_many([result], setup)[0]
    except FlawlineError as error:
        return error


def _cause(result: Result, notes: Sequence[Note]) -> tuple[Cause, str] | None:
    """For a part that the line did not pass."""
    if result.verdict == VERDICT_OK:
        return None
    said = f"The line gave {VERDICTS[result.verdict]} ({result.reason})"
    reviews = [note for note in notes if note.HasField("review")]
    # A review made after the part came back must not hide the one that let it go.
    if passed := next((note for note in reversed(reviews) if note.review.verdict == VERDICT_OK), None):
        why = f": {passed.review.reason}" if passed.review.reason else "."
        return Cause.OVERRIDDEN, f"{said}, and {passed.by} passed it on {passed.at.ToDatetime():%Y-%m-%d}{why}"
    if result.verdict == VERDICT_NOT_INSPECTED:
        return Cause.NOT_INSPECTED, f"{said}. Such a part must not pass: check that the PLC rejects unless told OK."
    if result.verdict == VERDICT_REVIEW and not any(note.review.verdict == VERDICT_NG for note in reviews):
        return Cause.NOT_REVIEWED, f"{said}, and nobody has passed it. Check where parts wait for their review."
    return Cause.NOT_EJECTED, f"{said}, and nobody has passed it. Check the ejector, the reject bin and rework."


def _why_passed(shelf: Shelf, result: Result, then: Result | None, today: Result | None) -> tuple[Cause, str]:
    if result.defects:
        return Cause.ALLOWED, f"The model found {_found(result.defects[0])}, which the specification allowed."
    caught = today.defects if today and is_caught(today) else []
    found_in = {view.frame_id: view.defects for view in (today or Result()).views}
    faint = [  # where we know the defect's place, a faint finding elsewhere is chance
        defect
        for view in (then or result).views
        for defect in view.faint
        if not caught or any(_overlap(defect, other) for other in found_in[view.frame_id])
    ]
    try:
        thresholds = shelf.specification(setup_of(result)).thresholds
    except FlawlineError:
        faint = []
    for defect in sorted(faint, key=lambda defect: -defect.score / thresholds[defect.label].review):
        if defect.score >= _NEAR * (threshold := thresholds[defect.label].review):
            return Cause.BELOW_THRESHOLD, f"The model found {_found(defect)}, under its threshold of {threshold:.2f}."
    if caught:
        return Cause.MISSED, f"The pictures show {_found(caught[0])}, which the model of the time did not find."
    return Cause.NOT_SEEN, (
        "Nothing on record came near a threshold. If the defect shows in the pictures, the model missed it. If "
        "not, it is hidden from the cameras or their light, or arose after inspection."
    )


def _found(defect: Defect) -> str:
    size = f", {defect.length_mm:.1f} mm long" if defect.HasField("length_mm") else ""
    zones = f", in zone {', '.join(defect.zones)}" if defect.zones else ""
    return f"{defect.label} (score {defect.score:.2f}{size}{zones})"


def _overlap(one: Defect, other: Defect) -> bool:
    a, b = one.box, other.box
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom
