"""The account of a shift, a lot or any other selection of results."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flawline.v1.results_pb2 import VERDICT_NOT_INSPECTED, VERDICT_OK, VERDICT_REVIEW
from flawline_services.index import Index, counting, searching
from flawline_services.index.deriving import MINUTE_US
from flawline_services.index.selection import Selection, Window
from flawline_services.messages import VERDICTS

NOTHING = "\N{EN DASH}"

_UNDECIDED = VERDICT_REVIEW, VERDICT_NOT_INSPECTED


@dataclass
class Summary:
    verdicts: Counter[int] = field(default_factory=Counter)  # parts, as recorded
    defects: Counter[str] = field(default_factory=Counter)  # by class
    parts: Counter[str] = field(default_factory=Counter)  # that have a defect of the class
    reviews: Counter[tuple[int, int]] = field(default_factory=Counter)  # by recorded verdict and the reviewer's

    @property
    def overrides(self) -> int:
        return sum(count for (verdict, review), count in self.reviews.items() if is_override(verdict, review))

    @property
    def awaiting_review(self) -> int:
        decided = sum(count for (verdict, _), count in self.reviews.items() if verdict == VERDICT_REVIEW)
        return self.verdicts[VERDICT_REVIEW] - decided

    @property
    def yield_after_review(self) -> float | None:
        verdicts = self.verdicts.copy()
        for (verdict, review), count in self.reviews.items():
            verdicts[verdict] -= count
            verdicts[review] += count
        return yield_of(verdicts)

    @property
    def classes(self) -> list[str]:
        """The most frequent first."""
        return sorted(self.defects, key=lambda label: (-self.defects[label], label))

    def add_classes(self, counts: Sequence[counting.ClassCount]) -> None:
        for count in counts:
            self.defects[count.label] += count.defects
            self.parts[count.label] += count.parts

    def to_json(self) -> dict[str, Any]:
        return {
            "seen": self.verdicts.total(),
            "verdicts": {name: self.verdicts[number] for number, name in VERDICTS.items()},
            "yield": yield_of(self.verdicts),
            "yield_after_review": self.yield_after_review,
            "classes": {label: {"defects": self.defects[label], "parts": self.parts[label]} for label in self.classes},
            "overrides": self.overrides,
            "awaiting_review": self.awaiting_review,
            "reviews": [
                {"verdict": VERDICTS[verdict], "review": VERDICTS[review], "parts": count}
                for (verdict, review), count in sorted(self.reviews.items())
            ],
        }


def is_override(verdict: int, review: int) -> bool:
    """Deciding a part that the line left open overrides nothing."""
    return verdict != review and verdict not in _UNDECIDED


def yield_of(verdicts: Mapping[int, int]) -> float | None:
    """The share of all parts seen that are OK."""
    seen = sum(verdicts.values())
    return verdicts.get(VERDICT_OK, 0) / seen if seen else None


def percent(share: float | None) -> str:
    """Only all parts read as 100%, and only none as 0%."""
    if share is None:
        return NOTHING
    gap = min(share, 1 - share)
    decimals = max(1, math.ceil(-math.log10(100 * gap))) if gap > 1e-9 else 0
    return f"{share:.{decimals}%}"


def control_limits(centre: float, parts: int) -> tuple[float, float]:
    """Of a p-chart: three standard errors of a share among so many parts."""
    reach = 3 * math.sqrt(centre * (1 - centre) / parts)
    return max(centre - reach, 0), min(centre + reach, 1)


def summarise(index: Index, selection: Selection) -> Summary:
    """Whole minutes come from the tallies, and the rest from the results themselves."""
    summary = Summary(reviews=counting.count_reviews(index, selection))
    if selection.part_id:
        untallied = [selection]
    else:
        whole, ragged = _split_at_minutes(selection.windows)
        tallied, untallied = replace(selection, windows=whole), [replace(selection, windows=[end]) for end in ragged]
        summary.verdicts = sum(counting.count_by_window(index, tallied), Counter())
        summary.add_classes(counting.count_classes(index, tallied))
    for each in untallied:
        for result in searching.newest_first(index, each):
            labels = [defect.label for defect in result.defects if selection.label in ("", defect.label)]
            summary.verdicts[result.verdict] += 1
            summary.defects.update(labels)
            summary.parts.update(set(labels))
    return summary


def _split_at_minutes(windows: Sequence[Window]) -> tuple[list[Window], list[Window]]:
    whole, ragged = [], []
    for since, until in windows:
        first = min(since + -since % MINUTE_US, until)
        last = max(until - until % MINUTE_US, first)
        whole += [(first, last)] if first < last else []
        ragged += [(start, stop) for start, stop in ((since, first), (last, until)) if start < stop]
    return whole, ragged
