"""The tracker on invented frames, and finding parts on drawn belts."""

import itertools
from dataclasses import dataclass, field

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline.belts.drawn import DrawnBelt, Piece, Placed, journey
from flawline.belts.layout import CountLine, Layout, Position
from flawline.belts.motion import Odometer
from flawline.belts.parts import Job
from flawline.belts.picking import Picker
from flawline.belts.regions import outline_of
from flawline.belts.tracking import Tracker
from flawline.detections import Detections
from flawline.errors import ImageError
from flawline.specification import Specification, Zone
from flawline.verdicts import Limit, Threshold
from flawline.video import Picture
from tests.helpers import boxes

WIDTH, HEIGHT = SIZE = 400, 200
LINE = CountLine((200, 0), (200, HEIGHT))
PITS = Specification({"pit": Threshold(0.5, 0.3)})
WHOLE_PARTS = Specification({"defective": Threshold(0.5, 0.3), "good": Threshold(0.5, 0.5)}, good_classes=["good"])
JOB = Job("p")


@dataclass
class Scene:
    """Parts as left, top, right and bottom before the belt moves, and pits as x and y."""

    parts: list
    pits: list = field(default_factory=list)
    find: str = "background"
    specification: Specification = PITS

    def __post_init__(self):
        self.tracker, self.numbers = Tracker(Layout(self.find, LINE), lambda _: self.specification), itertools.count(1)

    def frame(self, travel, fault=""):
        shown = [(max(a + travel, 0), b, min(c + travel, WIDTH), d) for a, b, c, d in self.parts]
        shown = [box for box in shown if box[2] - box[0] > 3]
        pits = [(x + travel - 2, y - 2, x + travel + 2, y + 2) for x, y in self.pits if 2 < x + travel < WIDTH - 2]
        outlines, found = [outline_of(box) for box in shown], boxes(*pits)
        if self.find == "model":
            bad = [any(a <= pit[0] <= c and b <= pit[1] <= d for pit in pits) for a, b, c, d in shown]
            outlines, found = None, boxes(*((*box, 0.9, not is_bad) for box, is_bad in zip(shown, bad, strict=True)))
        number = next(self.numbers)
        return Position(number, number, (travel, 0), SIZE, True, outlines, fault), found

    def run(self, travels, job=JOB, fault=""):
        return [each for travel in travels for each in self.tracker.see(*self.frame(travel, fault), job)]


def verdicts(outcomes):
    return [outcome.judgement.verdict for outcome in outcomes]


def square(left, top=50, side=60):
    return left, top, left + side, top + side


def test_jitter_at_the_line_and_a_stopped_belt_count_nothing():
    scene = Scene([square(165)])
    assert scene.run([0, 0, 0, 8, 0, 0, 0] + [0] * 50) == []
    assert verdicts(scene.run([20, 0, 20, 0, 20])) == ["OK"]


@pytest.mark.parametrize("find", ["background", "model"])
def test_boxes_that_flash_up_on_each_side_of_the_line_are_no_part(find):
    scene = Scene([], find=find, specification=WHOLE_PARTS)
    for travel, flash in [(0, []), (40, [square(90)]), (80, [square(180, 130)])]:
        scene.parts = flash
        assert scene.run([travel]) == []
    scene.parts = []
    assert scene.run(range(120, 900, 40)) + scene.tracker.close() == []


@given(
    st.lists(st.tuples(st.integers(0, 150), st.booleans()), min_size=1, max_size=12),
    st.lists(st.integers(-70, 70), max_size=25),
    st.lists(st.sampled_from(["lost", "repeated", "late", "dropped", "", "", "", ""]), min_size=1),
    st.sampled_from(["background", "model"]),
)
def test_each_part_gets_one_verdict_whatever_the_belt_and_the_frames_do(row, wobble, mishaps, find):
    lefts = -70 - np.cumsum([60 + gap for gap, _ in row])
    pits = [(left + 30, 80) for left, (_, bad) in zip(lefts, row, strict=True) if bad]
    scene = Scene([square(left) for left in lefts], pits, find, WHOLE_PARTS if find == "model" else PITS)
    travels = np.cumsum([0, *[50] * 8, *wobble, *[50] * 100]).tolist()
    outcomes, late = [], []
    for step, travel in enumerate(travels):
        mishap = mishaps[step % len(mishaps)] if step % 2 else ""
        frame = scene.frame(travel, "dropped" * (mishap == "dropped"))
        arriving, late = {"lost": [], "late": [], "repeated": [frame, frame]}.get(mishap, [frame]) + late, []
        late += [frame] * (mishap == "late")
        outcomes += [each for frame in arriving for each in scene.tracker.see(*frame, JOB)]
    assert verdicts(outcomes + scene.tracker.close()) == ["NG" if bad else "OK" for _, bad in row]
    assert len({outcome.name for outcome in outcomes}) == len(row)


def test_parts_that_a_long_reversal_brings_back_are_not_judged_again():
    scene = Scene([square(-100 * i) for i in range(1, 9)])
    there = list(range(0, 1400, 50))
    assert verdicts(scene.run(there + there[::-1] + there)) == ["OK"] * 8


def test_parts_at_the_start_and_at_the_end_count_only_if_they_cross():
    scene = Scene([square(300), square(100), square(-120)])
    assert [outcome.name for outcome in scene.run(range(0, 250, 40))] == ["1.2"]
    assert scene.tracker.awaited() == 1
    assert scene.tracker.close() == []


def test_a_fault_closes_the_parts_on_their_way_without_passing_them():
    scene = Scene([square(0), square(0, 120)], [(30, 150)])
    scene.run([10, 40])
    assert verdicts(scene.tracker.close("the camera stopped")) == ["NOT_INSPECTED", "NG"]


@pytest.mark.parametrize("part", [(-700, 50, -50, 110), square(-100, top=0)], ids=["too long", "over the edge"])
def test_a_part_that_is_never_wholly_in_view_is_not_inspected(part):
    (outcome,) = Scene([part]).run(range(0, 1500, 40))
    assert (outcome.judgement.verdict, len(outcome.sights)) == ("NOT_INSPECTED", 1)
    assert "never wholly" in outcome.judgement.reason


@pytest.mark.parametrize("find", ["background", "model"])
def test_parts_that_pass_while_frames_are_dropped_leave_a_record(find):
    scene = Scene([square(-100)], find=find, specification=WHOLE_PARTS)
    (outcome,) = scene.run(range(0, 900, 50), fault="dropped")
    assert (outcome.judgement.verdict, outcome.judgement.reason[:7]) == ("NOT_INSPECTED", "dropped")


def test_a_defect_belongs_to_the_part_that_it_lies_on_or_to_none():
    scene = Scene([square(-70), square(-130), square(-190)], [(-74, 80), (-40, 170)])
    assert verdicts(scene.run(range(0, 700, 40))) == ["OK", "NG", "OK"]
    assert scene.tracker.belt.strays > 0


def test_zones_follow_the_part_and_a_defect_counts_once():
    zones = {"front": Zone([(40, 0), (60, 0), (60, 60), (40, 60)])}
    rules = Specification(PITS.thresholds, {"pit": [Limit(None, 1), Limit("front", 0)]}, zones)
    pits = [(-60, 70), (-120, 70), (-260, 70), (-255, 100)]
    outcomes = Scene([square(-70), square(-170), square(-270)], pits, specification=rules).run(range(0, 700, 30))
    assert [(each.judgement.verdict, len(each.judgement.defects)) for each in outcomes] == [
        ("OK", 1),
        ("NG", 1),
        ("NG", 2),
    ]
    assert len(outcomes[0].sights) > 3


def test_defects_that_different_frames_show_add_up():
    scene = Scene([square(0)], [(10, 60)], specification=Specification(PITS.thresholds, {"pit": [Limit(None, 1)]}))
    scene.run([10, 50])
    scene.pits = [(50, 100)]
    (outcome,) = scene.run([90, 130, 200])
    assert outcome.judgement.reason == "2 x pit, limit 1"
    assert {sight.judgement.verdict for sight in outcome.sights} == {"OK"}


def test_a_changeover_takes_effect_between_parts_and_a_promotion_never_mixes_models():
    scene = Scene([square(0), square(-80), square(-200)])
    scene.run([10, 40], Job("old", "L1", "a"))
    outcomes = sorted(scene.run(range(80, 600, 40), Job("new", "L2", "b")), key=lambda each: each.crossed_ns)
    assert [(each.job, each.judgement.verdict) for each in outcomes] == [
        (Job("old", "L1", "a"), "OK"),
        (Job("old", "L1", "a"), "NOT_INSPECTED"),
        (Job("new", "L2", "b"), "OK"),
    ]
    scene = Scene([square(0), square(-80)])
    scene.run([10, 40], Job("p", "", "a"))
    assert [each.job.rules for each in scene.run(range(80, 600, 40), Job("p", "", "b"))] == ["a", "b"]


def test_a_patch_that_stands_still_and_then_fades_is_no_part():
    scene = Scene([])
    for travel in range(0, 600, 20):
        scene.parts = [square(100 - travel)] * (travel < 200)
        assert scene.run([travel]) == []


def test_a_part_that_is_taken_off_the_belt_does_not_pass():
    scene = Scene([square(0)])
    scene.run([10, 25, 40])
    scene.parts = []
    assert verdicts(scene.run(range(80, 400, 40))) == ["NOT_INSPECTED"]


def piece(shape, side=48, level=200):
    radius = np.hypot(*np.indices((side, side)) - (side - 1) / 2) / side
    mask = {"square": radius < 1, "disc": radius <= 0.5, "ring": (radius > 0.28) & (radius <= 0.5)}[shape]
    return Piece(np.full((side, side), level, np.uint8), mask.astype(np.uint8))


def count(frames, line=LINE, every=None, live=False):
    """The outcomes, and the picks that they came from."""
    layout = Layout("background", line, every)
    tracker = Tracker(layout, lambda _: PITS)
    picks = list(Picker(layout, live).pick(each if isinstance(each, ImageError) else Picture(each) for each in frames))
    return [each for pick in picks for each in tracker.see(pick.position, Detections.empty(), JOB)], picks


def single_file(shape, gaps, **options):
    lefts = -np.cumsum([48 + gap for gap in gaps])
    return DrawnBelt([Placed(piece(shape), int(left), 70) for left in lefts], SIZE, **options), WIDTH - lefts[-1]


@pytest.mark.parametrize(
    ("shape", "turns", "speed", "texture"),
    [("square", 0, 13, 3), ("disc", 1, 30, 6), ("ring", 2, 4, 3), ("disc", 3, 9, 0)],
)
def test_touching_parts_are_counted_in_any_direction_through_stops_and_reversals(shape, turns, speed, texture):
    belt, length = single_file(shape, [10, 60, 25, 40, 0, 0, 90, 0, 500, 20] + [0] * 11, texture=texture)
    travels = journey(np.random.default_rng(turns), length, speed, speed / 600)
    line = CountLine((0, 200), (HEIGHT, 200)) if turns % 2 else LINE
    outcomes, _ = count((np.rot90(belt.frame(travel), turns).copy() for travel in travels), line)
    assert verdicts(outcomes) == ["OK"] * 21


def test_a_belt_that_is_full_from_the_first_frame_and_a_jump_in_the_light():
    """The parts cover most of the picture, and each takes the place of the next from one pick to another."""
    parts = [Placed(piece("square", 70), 330 - 80 * i, top) for i in range(16) for top in (18, 108)]
    belt, shading = DrawnBelt(parts, SIZE), np.linspace(0.75, 1, WIDTH)
    frames = ((belt.frame(t) * shading * (1.25 if t < 700 else 0.7)).astype(np.uint8) for t in range(0, 1400, 10))
    assert verdicts(count(frames)[0]) == ["OK"] * 26


def test_a_regular_row_after_the_light_has_changed_on_an_empty_belt():
    belt, length = single_file("square", [100] + [12] * 19, texture=0)
    frames = ((belt.frame(travel) * (0.7 if travel > 30 else 1)).astype(np.uint8) for travel in range(0, length, 6))
    assert verdicts(count(frames)[0]) == ["OK"] * 20


def test_the_odometer_follows_slats_and_does_not_creep_on_a_belt_that_stands():
    belt, rng = single_file("disc", [150] * 9)[0], np.random.default_rng(0)
    odometer, slats = Odometer(SIZE, LINE), (np.arange(WIDTH) % 50 < 10) * np.uint8(18)
    for travel in [*range(0, 1100, 11), *[1100] * 100]:
        frame = np.maximum(belt.frame(travel), 40 + np.roll(slats, travel))
        odometer.advance(Picture(cv2.add(frame, rng.integers(0, 8, frame.shape, np.uint8))))
    assert odometer.travel == pytest.approx((1100, 0), abs=20)


def test_frames_are_picked_by_speed_and_never_of_an_empty_or_stopped_belt():
    belt, _ = single_file("disc", [50] * 12 + [1500])
    travels = [*range(0, 600, 20), *[600] * 200, *range(600, 1000, 20), *range(1000, 2900, 40)]
    outcomes, picks = count(map(belt.frame, travels))
    numbers = np.array([pick.position.number for pick in picks if pick.picture])
    assert len(outcomes) == 12
    assert not any(42 < number < 230 or 268 < number < 290 for number in numbers)
    assert set(np.diff(numbers[(numbers > 233) & (numbers < 250)])) == {5}
    assert set(np.diff(numbers[(numbers > 252) & (numbers < 262)])) <= {2, 3}
    _, picks = count(map(belt.frame, range(0, 1000, 20)), every=3)
    assert set(np.diff([pick.position.number for pick in picks if 25 < pick.position.number < 49])) == {3}


@pytest.mark.parametrize(("lost", "expected"), [(3, 0), (30, 1)])
def test_a_few_damaged_frames_are_bridged_and_many_leave_a_record(lost, expected):
    belt, length = single_file("disc", [40] * 14)
    frames = [belt.frame(travel) for travel in range(0, length, 12)]
    frames[60 : 60 + lost] = [ImageError("the video frame is damaged")] * lost
    outcomes, _ = count(frames)
    assert sum("unseen" in outcome.judgement.reason for outcome in outcomes) == expected
    assert verdicts(outcomes).count("OK") == (12 if expected else 14)


def test_a_lamp_that_fails_is_on_record_once():
    belt, length = single_file("disc", [40] * 14)
    outcomes, _ = count(belt.frame(t) // (1 + 30 * (600 < t < 900)) for t in range(0, length, 12))
    assert sum("as bright as at the start; parts may" in outcome.judgement.reason for outcome in outcomes) == 1
    assert verdicts(outcomes)[-4:] == ["OK"] * 4
