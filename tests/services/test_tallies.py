"""The index's tallies and searches give what reading every result would, on both databases."""

import json
import random
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline import FlawlineError
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Box, Result
from flawline_services.index import counting, open_index, places, searching, tables
from flawline_services.index.queries import Batch
from flawline_services.index.selection import Selection
from flawline_services.plant import load_plant
from flawline_services.plant.shifts import Shifts
from flawline_services.summary import Summary, percent, summarise
from tests.helpers import flawline

START = int(datetime(2026, 3, 28, tzinfo=UTC).timestamp())  # summer time begins in Berlin a day later
SHIFTS = "shifts: {time_zone: Europe/Berlin, starts: {early: 06:00, late: '13:50', night: 22:00}}\n"


def part(number, seconds, verdict=1, defects=(), **fields):
    """`defects` are a class, a camera and a place in a frame of 320 px."""
    result = Result(result_id=f"id{number}", part_id=f"SN{number}", verdict=verdict, **{"line": "a"} | fields)
    result.decided_at.seconds = START + seconds
    for camera in ("top", "side"):
        result.views.add(camera=camera, width=320, height=320)
    for label, camera, x, y in defects:
        result.defects.add(label=label, camera=camera, box={"left": x, "top": y, "right": x + 2, "bottom": y + 2})
    return result


def review(result, verdict, second):
    about = {"line": result.line, "result_id": result.result_id, "at": {"seconds": second}}
    return Note(note_id=f"{result.result_id} {second}", review={"verdict": verdict}, **about)


def some_past():
    """The lines' clocks disagree, so time and position are not in one order."""
    rng, results = random.Random(0), []
    for number in range(400):
        defects = [(rng.choice("ppq"), rng.choice(["top", "side"]), 5, 5) for _ in range(rng.choice([0, 0, 1, 3]))]
        named = {"line": rng.choice("aab"), "lot": f"L{number // 90}", "model": rng.choice("mmmn"), "product": "flange"}
        results.append(part(number, 30 * number + rng.randrange(900), rng.choice([1, 1, 1, 2, 3, 4]), defects, **named))
    notes = [review(rng.choice(results), rng.choice([1, 2]), second) for second in range(150)]
    return results, notes


moments = st.integers(0, 13_000) | st.integers(0, 220).map(lambda minute: 60 * minute)
selections = st.builds(
    Selection,
    line=st.sampled_from(["", "", "b"]),
    lot=st.sampled_from(["", "", "L2"]),
    model=st.sampled_from(["", "", "n"]),
    verdict=st.sampled_from([0, 0, 2, 3]),
    label=st.sampled_from(["", "", "q"]),
    part_id=st.sampled_from([""] * 9 + ["SN7"]),
    lines=st.sampled_from([(), (), ("a",)]),
    windows=st.sets(moments, min_size=2, max_size=22)
    .map(lambda seconds: [(START + second) * 10**6 for second in sorted(seconds)])
    .map(lambda ends: list(zip(ends[::2], ends[1::2], strict=False))),
)


def is_selected(result, asked):
    named = ("line", "lot", "model", "verdict", "part_id")
    return (
        all(getattr(asked, name) in ("", 0, getattr(result, name)) for name in named)
        and result.line in (asked.lines or "ab")
        and asked.label in ["", *(defect.label for defect in result.defects)]
        and any(since <= result.decided_at.ToMicroseconds() < until for since, until in asked.windows)
    )


def test_any_selection_gives_what_reading_every_result_gives(plant, monkeypatch):
    for name, value in {"_JUST_READ": 2, "_GAP": 3, "_FEWEST_TALLIES": 2}.items():
        monkeypatch.setattr(searching, name, value)
    results, notes = some_past()
    reviewed = {note.result_id: note.review.verdict for note in notes}

    @settings(max_examples=40)
    @given(selections, st.integers(1, 12))
    def holds(asked, count):
        found = [result for result in results if is_selected(result, asked)]
        labels = [[each.label for each in result.defects if asked.label in ("", each.label)] for result in found]
        assert summarise(index, asked) == Summary(
            Counter(result.verdict for result in found),
            Counter(label for own in labels for label in own),
            Counter(label for own in labels for label in set(own)),
            Counter((result.verdict, reviewed[result.result_id]) for result in found if result.result_id in reviewed),
        )
        assert list(searching.in_order(index, asked, page=count)) == found
        assert list(searching.newest_first(index, asked, page=count)) == found[::-1]
        between = [result for result in found[::-1] if 100 < result.position < 300]
        assert searching.newest(index, asked, count, before=300, after=100) == between[:count]
        unreviewed = [result for result in found if result.result_id not in reviewed]
        assert list(searching.newest_first(index, asked, unreviewed=True))[::-1] == unreviewed
        if asked.verdict and len(asked.windows) == 1:
            assert searching.next_unreviewed(index, asked) == next(iter(unreviewed), None)

    with closing(open_index(plant)) as index:
        for start in range(0, len(results), 50):
            index.record("a", Batch(results[start : start + 50]))
        index.add_notes(notes[100:])
        index.add_notes(notes[:100])
        holds()


def test_places_add_up_and_stay_short(plant):
    on_a_belt = part(0, 0, 2, [("p", "top", 299, 149)])
    on_a_belt.views[0].region.CopyFrom(Box(left=200, top=100, right=320, bottom=200))
    with closing(open_index(plant)) as index:
        index.record("a", Batch([on_a_belt]))
        for number in range(1, 5):
            index.record("a", Batch([part(number, 1, 2, [("p", "top", 15, 25)] * 700 + [("p", "top", 400, -9)])]))
        (count,) = counting.count_classes(index, Selection())
        with index.engine.connect() as connection:
            assert max(len(row.places) for row in connection.execute(tables.hours.select())) <= places.LONGEST
    cells = {(row, column): count.places[row, column] for row, column in zip(*count.places.nonzero(), strict=True)}
    assert (count.parts, count.defects, cells) == (5, 2805, {(16, 26): 1, (2, 1): 2800, (0, 31): 4})


def test_an_older_or_a_rebuilt_index_gets_the_same_tallies(tmp_path, write_plant):
    plant, (results, notes) = load_plant(write_plant()), some_past()
    with closing(open_index(plant)) as index:
        index.record("a", Batch(results, notes=notes))
        expected = summarise(index, Selection())
        kept = {"results", "commit_order", "lines", "frames", "notes", "pulses", "files"}
        with index.engine.begin() as connection:
            tables.metadata.drop_all(connection, [t for name, t in tables.metadata.tables.items() if name not in kept])
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '2'")
    with closing(open_index(plant)) as index:
        assert summarise(index, Selection()) == expected
    with closing(open_index(plant.model_copy(update={"data": tmp_path / "rebuilt"}))) as index:
        for batch in (Batch([], notes=notes), Batch(results[200:]), Batch(results[:200])):
            index.restore(batch)
        assert summarise(index, Selection()) == expected


@given(st.sets(st.integers(0, 95), min_size=1, max_size=5), st.integers(0, 365))
def test_shifts_cover_all_time_once_through_changes_of_the_clock(quarters, day):
    starts = {str(quarter): f"{quarter // 4}:{15 * (quarter % 4):02}" for quarter in quarters}
    shifts = Shifts(time_zone="Europe/Berlin", starts=starts)
    for since in ((START + 86400 * days) * 10**6 for days in (day, 0, 210)):
        found = shifts.between(since, until := since + 3 * 86400 * 10**6)
        assert found[0].since_us <= since
        assert found[-1].until_us >= until
        assert all(one.since_us < one.until_us == other.since_us for one, other in pairwise(found))


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{time_zone: berlin}", "such as Europe/Berlin"),
        ("{time_zone: ../x}", "expected a time zone"),
        ("{starts: {early: 6 am}}", "such as 06:00"),
        ("{starts: {early: 6:00, late: 06:00}}", "same time"),
    ],
)
def test_a_mistake_in_the_shifts_is_named(write_plant, section, cause):
    with pytest.raises(FlawlineError, match=cause):
        load_plant(write_plant(f"shifts: {section}\n"))


def test_a_yield_is_not_rounded_to_all_or_none():
    assert list(map(percent, [1, 0.99996, 0.975, 0.00004, 0])) == ["100%", "99.996%", "97.5%", "0.004%", "0%"]


def test_the_summary_reconciles_the_short_night_shift(write_plant):
    hour, path = 3600, write_plant(SHIFTS)
    night = [
        part(1, 21 * hour, lot="L1"),
        part(2, 22 * hour, 2, [("pit", "top", 5, 5), ("pit", "side", 9, 9)], lot="L1"),
        part(3, 23 * hour, 3, [("stain", "top", 5, 5)]),
        part(4, 28 * hour - 1, 4),
    ]
    with closing(open_index(load_plant(path))) as index:
        index.record("a", Batch([part(0, 21 * hour - 1), *night, part(5, 28 * hour)], notes=[review(night[1], 1, 1)]))
    shift = "--shift", "night", "--until", "2026-03-29T12:00"
    assert flawline("results", path, "--summary", *shift).stdout.splitlines()[:5] == [
        "Decided from 2026-03-28 22:00 CET until 2026-03-29 06:00 CEST",
        "4 seen = 1 OK + 1 NG + 1 REVIEW + 1 NOT_INSPECTED",
        "Yield: 25.0%, and 50.0% after review",
        "Overrides: 1 NG to OK",
        "Reviewed: 1, with 1 waiting",
    ]
    summary = json.loads(flawline("results", path, "--summary", "--json", "--lot", "L1", "--class", "pit").stdout)
    assert (summary["seen"], summary["overrides"], summary["classes"]) == (1, 1, {"pit": {"defects": 2, "parts": 1}})
    assert 'Did you mean "night"' in flawline("results", path, "--shift", "nigth", status=2).stderr
