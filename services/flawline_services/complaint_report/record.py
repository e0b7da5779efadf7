"""A complaint as JSON and in short phrases, which the page and the command line share."""

from datetime import UTC, datetime
from typing import Any

from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result
from flawline_services.complaints import Complaint
from flawline_services.messages import VERDICTS, to_json
from flawline_services.suspects import Step

_JUDGEMENT = ("verdict", "reason", "score", "model", "specification", "defects")


def report_json(complaint: Complaint, step: Step | None) -> dict[str, Any]:
    return {
        "result": to_json(complaint.result),
        "cause": complaint.cause.name.lower(),
        "explanation": complaint.explanation,
        "then": _judgement(complaint.then),
        "reproduced": complaint.reproduced,
        "today": _judgement(complaint.today),
        "version": complaint.version.number,
        "problem": complaint.problem or None,
        "pinned": complaint.pinned,
        "history": [{"at": note.at.ToJsonString(), "by": note.by, "what": what} for note, what in history(complaint)],
        "neighbours": step
        and {"judged": step.judged, "unreadable": step.unreadable, "left": step.left, "after": step.after},
        "suspects": step and [_part(each.result) | {"replayed": _judgement(each.replayed)} for each in step.found],
    }


def history(complaint: Complaint) -> list[tuple[Note, str]]:
    return [(note, what) for note in complaint.notes if (what := note_in_words(note))]


def reproduction(complaint: Complaint) -> str:
    if complaint.then is None:
        return f"The model that judged it cannot be tried again. {complaint.problem}"
    if complaint.reproduced:
        return "Replayed by the model that judged it, the pictures give what is on record."
    then = complaint.then
    return (
        f"Replayed by the model that judged it, the pictures give {VERDICTS[then.verdict]} at {then.score:.4f}, which "
        f"differs from the record ({complaint.result.score:.4f}). Another kind of processor can do that."
    )


def scope(wanted: ResultFilter) -> str:
    if wanted.lot:
        return f"of lot {wanted.lot}"
    return f"from {moment(wanted.since.seconds)} to {moment(wanted.until.seconds)}"


def findings(step: Step, version: int, wanted: ResultFilter | None) -> str:
    passed = f"other part{'' if step.judged == 1 else 's'} that passed{f' {scope(wanted)}' if wanted else ''}"
    sentences = [f"Version {version} would stop {len(step.found):,} of {step.judged:,} {passed}."]
    if step.unreadable:
        sentences.append(f"Another {step.unreadable:,} cannot be cleared: their pictures have expired or are lost.")
    if step.left:
        sentences.append(f"The list is not complete: {step.left:,} more have not been replayed.")
    return " ".join(sentences)


def moment(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def note_in_words(note: Note) -> str:
    """Empty for a note that is not about a part."""
    match note.WhichOneof("kind"):
        case "review":
            what, why = f"Reviewed as {VERDICTS[note.review.verdict]}", note.review.reason
        case "pin":
            what, why = "Pin taken back" if note.pin.removed else "Pinned as must catch", note.pin.reason
        case "labelled":
            what, why = "Labelled for retraining", ""
        case "late_view":
            what, why = f"A view from {note.late_view.camera} came after the verdict", note.late_view.reason
        case "disagreement":
            other = note.disagreement
            what, why = f"In shadow, {other.model[:19]} gave {VERDICTS[other.verdict]}", other.reason
        case _:
            return ""
    return f"{what}: {why}" if why else what


def _judgement(result: Result | None) -> dict[str, Any] | None:
    return result and {name: value for name, value in to_json(result).items() if name in _JUDGEMENT}


def _part(result: Result) -> dict[str, Any]:
    named = {name: getattr(result, name) for name in ("part_id", "result_id", "line", "lot")}
    return named | {"decided_at": result.decided_at.ToJsonString()}
