"""A part that is being followed, and its one verdict from all the frames that saw it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from flawline.belts.layout import Edges, Point, edges_of, moved
from flawline.belts.regions import lies_on
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.specification import Specification
from flawline.verdicts import Defect, Judgement, Verdict

MOST_SIGHTS = 8  # that a part keeps: the worst

_WORST_FIRST = [Verdict.NG, Verdict.REVIEW, Verdict.OK, Verdict.NOT_INSPECTED]
_WANDER = 0.06  # of a part's size: how far one defect seems to move on it from frame to frame


@dataclass(frozen=True)
class Job:
    """What the line is making at a frame."""

    product: str = ""
    lot: str = ""
    rules: str = ""  # names the models and the specification


@dataclass(frozen=True, eq=False)
class Sight:
    """A part in one frame."""

    number: int
    outline: Floats  # (N, 2)
    judgement: Judgement

    @classmethod
    def judged(
        cls, number: int, outline: Floats, found: Detections | ImageError, specification: Specification, camera: str
    ) -> Self:
        """By what the model found on the part, with the zones laid from its top left corner."""
        own = found if isinstance(found, ImageError) else found[lies_on(found, outline)]
        return cls(number, outline, specification.judge(own, camera, edges_of(outline)[:2]))

    @property
    def region(self) -> Edges:
        return edges_of(self.outline)


@dataclass(eq=False)
class Part:
    name: str  # the frame that first showed it, and its number there
    box: Edges  # less the belt's travel, so that it stays as it is while the part rides along
    side: int  # of the count line that it comes from: 1 or -1
    job: Job
    seen: int = 0  # frames
    missed: int = 0  # frames in a row that should have shown it
    whole: bool = False  # it has been wholly in view
    found_late: bool = False  # when it had crossed the line already
    crossed_ns: int = 0  # when it crossed the count line, if it has
    done: bool = False  # it has its verdict, and is only remembered in case the belt brings it back
    gone: bool = False  # it has left the view since
    sights: list[Sight] = field(default_factory=list)  # the worst first

    @property
    def is_inspected(self) -> bool:
        return bool(self.sights) and self.sights[0].judgement.verdict != Verdict.NOT_INSPECTED

    def is_confirmed(self, is_last_chance: bool) -> bool:
        """One frame is proof enough only of a part that came the usual way, and that no other frame could show."""
        if self.found_late:
            return self.whole and self.seen > 1
        return self.seen > 1 or (is_last_chance and not self.missed)

    def add(self, sight: Sight) -> None:
        """A frame that could not judge the part is kept only while there is no other, as evidence of why."""
        if sight.judgement.verdict == Verdict.NOT_INSPECTED and self.is_inspected:
            return
        sights = [*self.sights, sight] if self.is_inspected else [sight]
        self.sights = worst_first(sights)[:MOST_SIGHTS]


@dataclass
class Belt:
    """All that a tracker remembers."""

    parts: list[Part] = field(default_factory=list)
    number: int = 0  # of the latest frame
    captured_ns: int = 0
    travel: Point = (0.0, 0.0)
    swept: float = 0.0  # how much belt has lately gone over the count line, with a sign for the direction
    heading: float = 0.0  # the same over a longer stretch, and only while parts were seen to move with it
    blind: float = 0.0  # the same since parts could last be looked for
    is_blind: bool = False  # that is on record
    strays: int = 0  # defects on no part, counted in each frame that showed them


@dataclass(frozen=True)
class Outcome:
    """A part's verdict or, without sights, word that parts may have gone by unseen."""

    name: str
    job: Job
    crossed_ns: int
    judgement: Judgement  # its defects are placed in the frame of the first sight
    sights: Sequence[Sight] = ()


def worst_first(sights: Sequence[Sight]) -> list[Sight]:
    return sorted(sights, key=lambda each: (_WORST_FIRST.index(each.judgement.verdict), -(each.judgement.score or 0)))


def judge_sights(sights: Sequence[Sight], specification: Specification) -> Judgement:
    """Never milder than the worst of them, which comes first. A defect that several show counts once."""
    worst = sights[0]
    defects = list(worst.judgement.defects)
    slack = _WANDER * math.dist(worst.region[:2], worst.region[2:])
    for sight in sights[1:]:
        x, y = ((a - b) / 2 for a, b in zip(_doubled_centre(worst.region), _doubled_centre(sight.region), strict=True))
        unpaired = list(range(len(defects)))
        for defect in (moved_defect(each, x, y) for each in sight.judgement.defects):
            same = [i for i in unpaired if defects[i].label == defect.label and _gap(defects[i], defect) <= slack]
            if not same:
                defects.append(defect)
                continue
            i = min(same, key=lambda i: math.dist(defects[i].box, defect.box))
            unpaired.remove(i)
            defects[i] = max(defects[i], defect, key=lambda each: each.score)
    if defects == list(worst.judgement.defects):
        return worst.judgement
    defects.sort(key=lambda defect: -defect.score)
    rulings = specification.decide(defects), (worst.judgement.verdict, worst.judgement.reason)
    verdict, reason = min(rulings, key=lambda ruling: _WORST_FIRST.index(ruling[0]))
    return Judgement(verdict, reason, max(sight.judgement.score or 0 for sight in sights), tuple(defects))


def _doubled_centre(box: Sequence[float]) -> Point:
    return box[0] + box[2], box[1] + box[3]


def moved_defect(defect: Defect, x: float, y: float) -> Defect:
    left, top, right, bottom = defect.box
    box = tuple(round(edge, 1) for edge in moved((left, top, right, bottom), x, y))
    return replace(defect, box=box, polygon=tuple((round(i + x, 1), round(j + y, 1)) for i, j in defect.polygon))


def _gap(one: Defect, other: Defect) -> float:
    return max(max(one.box[i], other.box[i]) - min(one.box[i + 2], other.box[i + 2]) for i in (0, 1))
