"""A video of a belt from end to end, in this process: one verdict for each part, and the annotated video."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from flawline import geometry
from flawline.belts.layout import Edges, Layout, Point, moved
from flawline.belts.parts import Job, Outcome, moved_defect
from flawline.belts.picking import Pick, Picker
from flawline.belts.tracking import Tracker
from flawline.detections import Detections
from flawline.drawing import VERDICT_COLOURS, Colour, class_colour, draw, text_width, write_text
from flawline.errors import ImageError
from flawline.images import Pixels
from flawline.model import Model
from flawline.specification import Specification
from flawline.threads import map_ordered
from flawline.verdicts import Defect, Verdict
from flawline.video import Picture, encode_frame, frame_rate, read_pictures, writing_video

_FOLLOWED, _LINE = (255, 255, 255), (0, 214, 255)
_LONGEST_SIDE = 1920


class BeltInspection:
    def __init__(self, model: Model, layout: Layout, specification: Specification, remember: bool = False) -> None:
        """With `remember`, `write_video` can draw what happened."""
        self._model, self._layout, self._remember = model, layout, remember
        self.tracker = Tracker(layout, lambda _: specification)
        self.short_of_the_line = 0  # parts, when the video ended
        self._trail: list[Point] = []
        self._boxes: dict[int, dict[str, Edges]] = {}  # by frame, the parts near the view, less the belt's travel
        self._outcomes: dict[str, tuple[int, Verdict, list[Defect]]] = {}  # the frame, and defects from the corner

    def outcomes(self, pictures: Iterable[Picture | ImageError]) -> Iterator[Outcome]:
        picks = Picker(self._layout).pick(pictures, self._trail if self._remember else None)
        for pick, found in map_ordered(self._detect, picks):
            self.short_of_the_line = 0 if pick.position.fault else self.tracker.awaited()
            outcomes = self.tracker.see(pick.position, found, Job())
            if self._remember:
                self._note(pick.position.number, outcomes)
            yield from outcomes

    def write_video(self, source: Path, target: Path) -> None:
        """Between inspected frames, the boxes move with the belt."""
        if len(self._boxes) < 2:  # it had no picture
            return
        looks = sorted(self._boxes)
        counts, due = dict.fromkeys(Verdict, 0), sorted(self._outcomes.values(), key=lambda each: -each[0])
        with writing_video(target, frame_rate(source)) as write:
            for number, (picture, travel) in enumerate(zip(read_pictures(source), self._trail, strict=False), 1):
                after = bisect.bisect_left(looks, number)
                boxes = self._boxes[looks[max(after - 1, 0)]] | self._boxes[looks[min(after, len(looks) - 1)]]
                while due and due[-1][0] <= number:
                    counts[due.pop()[1]] += 1
                if isinstance(picture, Picture):
                    placed = {name: moved(box, *travel) for name, box in boxes.items()}
                    write(self._drawn(picture.pixels, number, placed, counts))

    def _detect(self, pick: Pick) -> tuple[Pick, Detections | ImageError]:
        """From the bytes that a plant would judge and keep."""
        if pick.picture is None:
            return pick, Detections.empty()
        (found,) = self._model.detect_many([encode_frame(pick.picture.pixels)])
        return replace(pick, picture=None), found

    def _note(self, number: int, outcomes: list[Outcome]) -> None:
        self._boxes[number] = {part.name: part.box for part in self.tracker.belt.parts if not part.gone}
        for outcome in outcomes:
            left, top = outcome.sights[0].region[:2] if outcome.sights else (0, 0)
            defects = [moved_defect(defect, -left, -top) for defect in outcome.judgement.defects]
            self._outcomes[outcome.name] = self._crossing(number, outcome.name), outcome.judgement.verdict, defects

    def _crossing(self, number: int, name: str) -> int:
        """The frame in which a part crossed the line, which the tracker only learns of at frame `number`."""
        number, box = min(number, len(self._trail)), self._boxes[number].get(name)
        if box is None:
            return number

        def side(frame: int) -> bool:
            return self._layout.count_line.distance(moved(box, *self._trail[frame - 1])) > 0

        return next((frame for frame in range(number, 1, -1) if side(frame - 1) != side(number)), number)

    def _drawn(self, pixels: Pixels, number: int, parts: dict[str, Edges], counts: dict[Verdict, int]) -> Pixels:
        height, width = pixels.shape[:2]
        marks: list[tuple[Edges, str, Colour]] = []
        for name, box in parts.items():
            if box[2] <= 0 or box[3] <= 0 or box[0] >= width or box[1] >= height:
                continue
            decided, verdict, defects = self._outcomes.get(name, (np.inf, Verdict.OK, []))
            if number < decided:
                marks.append((box, name, _FOLLOWED))
                continue
            marks.append((box, f"{name} {verdict}", _lighter(VERDICT_COLOURS[verdict])))
            for defect in defects:
                left, top, right, bottom = defect.box
                marks.append((moved((left, top, right, bottom), *box[:2]), defect.label, class_colour(defect.label)))
        edges, captions, colours = zip(*marks, strict=True) if marks else ((), (), ())
        picture = draw(pixels, geometry.from_xyxy(edges), captions, colours, _LONGEST_SIDE)
        line, size = self._layout.count_line, max(min(picture.shape[:2]) // 28, 11)
        ends = (np.array([line.start, line.end]) * picture.shape[1] / width).round().astype(np.int32)
        cv2.polylines(picture, [ends], False, _LINE, 2)
        tally = "   ".join([f"Parts {sum(counts.values())}", *(f"{name} {n}" for name, n in counts.items() if n)])
        picture[: size * 3 // 2, : text_width(tally, size) + size * 2] //= 4
        write_text(picture, tally, (size // 2, size * 9 // 8), _FOLLOWED, size)
        return picture


def _lighter(colour: Colour) -> Colour:
    """For black captions to stand on."""
    red, green, blue = ((2 * level + 255) // 3 for level in colour)
    return red, green, blue
