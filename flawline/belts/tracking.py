"""Following parts from frame to frame, and giving each one verdict as it crosses the count line."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flawline.belts import regions
from flawline.belts.layout import Edges, Layout, Position, edges_of, moved
from flawline.belts.matching import match_parts
from flawline.belts.parts import Belt, Job, Outcome, Part, Sight, judge_sights
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.geometry import Floats
from flawline.specification import Specification
from flawline.verdicts import Judgement, Verdict

MEMORY = 6  # lengths of the view: how far a belt may run back without its parts being judged again
MOST_PARTS = 2000  # that are remembered

_PAST_THE_LINE = 0.1  # of a part's length, for its centre. Jitter does not reach so far.
_MODEL_MARGIN = 0.008  # of the view: a model's box stops about so short of the picture's edge on a part that is cut
_LOOSE = 0.07  # of the view: how far a part may stray, by slipping or where the belt's travel was misjudged
_SIGHTINGS = {"model": 2, "background": 3}  # after which something that vanishes was a part, and not a glint
_LONGEST_BLIND = 0.5  # of the view


@dataclass
class Tracker:
    layout: Layout
    specification: Callable[[Job], Specification]
    camera: str = ""
    belt: Belt = field(default_factory=Belt)

    def see(self, position: Position, found: Detections | ImageError, job: Job) -> list[Outcome]:
        """Take the next frame, with what the model found in it. One that is repeated or overtaken is ignored."""
        belt, length = self.belt, self.layout.count_line.view_length(position.size)
        if position.number <= belt.number:
            return []
        if not belt.number:
            belt.travel, belt.heading = position.travel, self.layout.count_line.across(*position.travel)
            belt.heading = min(max(belt.heading, -length), length)
        across = self.layout.count_line.across(*np.subtract(position.travel, belt.travel).tolist())
        belt.number, belt.captured_ns, belt.travel = position.number, position.captured_ns, position.travel
        belt.swept, belt.blind = min(max(belt.swept + across, -length), length), belt.blind + across
        found = ImageError(position.fault) if position.fault else found
        if position.ends:
            return [*self.close(position.fault), *self._unseen(position.fault, job)]

        outcomes, outlines = [], self._outlines(position, found, job)
        if outlines is not None:
            across, belt.blind = belt.blind, 0
            shown = self._follow(position, outlines, job, across)
            self._judge(shown, position, found, job)
            belt.is_blind = False
        elif position.picked and abs(belt.blind) > _LONGEST_BLIND * length and not belt.is_blind:
            outcomes, belt.is_blind = self._unseen(str(found), job), True
        outcomes += self._count(position)
        near = [part for part in belt.parts if abs(self.layout.count_line.distance(self.place(part))) < MEMORY * length]
        belt.parts = [*(part for part in near if part.done)][-MOST_PARTS:] + [part for part in near if not part.done]
        return outcomes

    def close(self, fault: str = "") -> list[Outcome]:
        """Parts short of the line get no verdict, unless a `fault` means that they may cross it unseen."""
        line, outcomes = self.layout.count_line, []
        for part in self.belt.parts:
            box = self.place(part)
            if not self._is_awaited(part) or not line.is_level_with(box):
                continue
            if line.distance(box) * part.side < 0:
                if part.is_confirmed(is_last_chance=True):
                    outcomes.append(self._finish(part))
            elif fault and part.seen > 1:
                outcomes.append(self._finish(part, f"{fault}, before the part had reached the count line"))
        self.belt = Belt(number=self.belt.number, travel=self.belt.travel, strays=self.belt.strays)
        return outcomes

    def awaited(self) -> int:
        """How many parts are on their way to the line."""
        coming = (part for part in filter(self._is_awaited, self.belt.parts) if part.seen > 1)
        return sum(part.side * self.layout.count_line.distance(self.place(part)) >= 0 for part in coming)

    def place(self, part: Part) -> Edges:
        """In the latest frame."""
        return moved(part.box, *self.belt.travel)

    def _is_awaited(self, part: Part) -> bool:
        """One that was first seen beyond the line has had its verdict, perhaps before a restart."""
        return not part.done and part.side * self.belt.heading <= 0

    def _outlines(self, position: Position, found: Detections | ImageError, job: Job) -> Sequence[Floats] | None:
        """None if the frame tells nothing of where parts are."""
        if self.layout.find == "background" or not position.picked:
            return position.outlines
        if isinstance(found, ImageError):
            return [] if str(found).startswith("the frame is blank") else None  # as an empty belt is to most models
        return regions.parts_among(found, self.specification(job))

    def _unseen(self, fault: str, job: Job) -> list[Outcome]:
        judgement = Judgement(Verdict.NOT_INSPECTED, f"{fault}; parts may have gone by unseen")
        return [Outcome(f"{self.belt.number}.0", job, self.belt.captured_ns, judgement)] if fault else []

    def _margin(self, position: Position) -> float:
        return _MODEL_MARGIN * max(position.size) if self.layout.find == "model" else 1

    def _follow(self, position: Position, outlines: Sequence[Floats], job: Job, across: float) -> dict[Part, Floats]:
        """Returns the parts that the frame shows, with their outlines. The belt has moved `across` since the last."""
        line, belt, back = self.layout.count_line, self.belt, np.negative(position.travel).tolist()
        boxes, length = [edges_of(outline) for outline in outlines], line.view_length(position.size)
        places, margin = {part: self.place(part) for part in belt.parts}, self._margin(position)
        match = match_parts(places, boxes, position.size, 0.1 * abs(across) + 0.005 * length, _LOOSE * length)
        if any(part.whole for part in match.found):
            belt.heading = min(max(belt.heading + across, -(MEMORY - 1) * length), (MEMORY - 1) * length)

        shown = {part: regions.outline_of(regions.visible(places[part], position.size)) for part in match.hidden}
        for part, j in match.found.items():
            cut = regions.cut_edges(boxes[j], position.size, margin)
            has_grown = any(cut) and regions.area(boxes[j]) > 1.5 * regions.area(part.box)
            lag = line.distance(places[part]) - line.distance(boxes[j])
            has_stood, has_changed = abs(lag - across) < abs(across) / 4, not regions.alike(part.box, boxes[j])
            if not any(cut) and (has_stood or (has_changed and part.whole)):
                part.seen = 0  # a part keeps its shape and moves with the belt, and this one has yet to show that
            if part.whole and (has_grown or j in match.hidden.values()):
                shown[part] = regions.outline_of(regions.visible(places[part], position.size))
            else:
                part.box, shown[part] = moved(regions.completed(boxes[j], places[part], cut), *back), outlines[j]
        for count, j in enumerate(match.new, 1):
            distance = line.distance(boxes[j])
            late = distance * across > 0 and 0 < distance / (belt.swept or math.inf) < 1
            side = -1 if (distance > 0) == late else 1
            belt.parts.append(Part(f"{position.number}.{count}", moved(boxes[j], *back), side, job, found_late=late))
            shown[belt.parts[-1]] = outlines[j]
        for part in shown:
            part.seen, part.missed, part.gone = part.seen + 1, 0, False
        for part in places.keys() - shown.keys():
            in_view = regions.area(regions.visible(places[part], position.size))
            part.gone = part.gone or not in_view
            part.missed += in_view > 0.9 * regions.area(part.box) and part.job.product == job.product
        belt.parts = [part for part in belt.parts if part not in match.pieces and not self._is_void(part)]
        return shown

    def _is_void(self, part: Part) -> bool:
        """It was a false alarm, or was taken off, or has gone back out and will be seen anew."""
        if part.done or not part.gone:
            is_false = not part.done and part.seen < _SIGHTINGS[self.layout.find]
            return part.missed > 1 and (part.gone or is_false)
        return part.side * self.layout.count_line.distance(self.place(part)) > 0 and self._is_awaited(part)

    def _judge(self, shown: dict[Part, Floats], position: Position, found: Detections | ImageError, job: Job) -> None:
        specification, margin = self.specification(job), self._margin(position)
        if isinstance(found, Detections) and self.layout.find == "background":
            strays = found[found.scores >= regions.review_thresholds(found, specification)]
            for outline in shown.values():
                strays = strays[~regions.lies_on(strays, outline)] if len(strays) else strays
            self.belt.strays += len(strays)
        for part, outline in shown.items():
            is_whole = not any(regions.cut_edges(edges_of(outline), position.size, margin))
            was_whole, part.whole = part.whole, part.whole or is_whole
            if part.done or (part.is_inspected and part.job.rules != job.rules) or (was_whole and not is_whole):
                continue
            on_it = found if is_whole else ImageError("the part was never wholly inside an inspected frame")
            if part.job.product == job.product:
                part.job = replace(part.job, rules=job.rules)
            else:
                on_it = ImageError("the line changed over before the part was inspected")
            part.add(Sight.judged(position.number, outline.astype(float).round(1), on_it, specification, self.camera))

    def _count(self, position: Position) -> list[Outcome]:
        """A part that is over the line and not yet inspected may still be, until it leaves the view."""
        line, outcomes = self.layout.count_line, []
        for part in filter(self._is_awaited, self.belt.parts):
            box = self.place(part)
            if -part.side * line.distance(box) < _PAST_THE_LINE * line.depth(box) or not line.is_level_with(box):
                continue
            part.crossed_ns = part.crossed_ns or position.captured_ns
            is_leaving = regions.area(regions.visible(box, position.size)) < regions.area(box) / 2
            if part.is_confirmed(is_leaving) and (part.is_inspected or is_leaving):
                outcomes.append(self._finish(part, "the part vanished before the count line" * (part.missed > 1)))
        return outcomes

    def _finish(self, part: Part, doubt: str = "") -> Outcome:
        judgement = judge_sights(part.sights, self.specification(part.job))
        if doubt and judgement.verdict != Verdict.NG:
            judgement = Judgement(Verdict.NOT_INSPECTED, doubt)
        sights, part.sights, part.done = part.sights, [], True
        return Outcome(part.name, part.job, part.crossed_ns or self.belt.captured_ns, judgement, sights)
