"""`flawline results --summary`."""

from datetime import UTC, datetime

from flawline_cli.output import print_json, print_table
from flawline_services.index.selection import FOREVER, Selection
from flawline_services.messages import VERDICTS
from flawline_services.plant.shifts import Shifts
from flawline_services.summary import Summary, is_override, percent, yield_of


def print_summary(summary: Summary, wanted: Selection, shifts: Shifts, as_json: bool) -> None:
    since, until = (
        datetime.fromtimestamp(end / 1e6, UTC).astimezone(shifts.time_zone) if 0 < end < FOREVER else None
        for end in ((wanted.windows[0][0], wanted.windows[-1][1]) if wanted.windows else (0, 0))
    )
    if as_json:
        print_json({"since": since and since.isoformat(), "until": until and until.isoformat()} | summary.to_json())
        return
    if ends := [f"{word} {end:%Y-%m-%d %H:%M %Z}" for word, end in (("from", since), ("until", until)) if end]:
        print("Decided", *ends)
    verdicts = " + ".join(f"{summary.verdicts[number]:,} {name}" for number, name in VERDICTS.items())
    print(f"{summary.verdicts.total():,} seen = {verdicts}")
    if not summary.verdicts:
        return
    after = f", and {percent(summary.yield_after_review)} after review" if summary.reviews else ""
    print(f"Yield: {percent(yield_of(summary.verdicts))}{after}")
    overrides = [
        f"{count:,} {VERDICTS[verdict]} to {VERDICTS[review]}"
        for (verdict, review), count in sorted(summary.reviews.items())
        if is_override(verdict, review)
    ]
    print(f"Overrides: {', '.join(overrides) or 'none'}")
    print(f"Reviewed: {summary.reviews.total():,}, with {summary.awaiting_review:,} waiting")
    if summary.defects:
        print()
        rows = ((label, f"{summary.defects[label]:,}", f"{summary.parts[label]:,}") for label in summary.classes)
        print_table(["class", "defects", "parts"], rows)
