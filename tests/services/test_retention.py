"""Pictures expire, those that are kept stay readable, and the store's growth is foreseen."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline import FlawlineError
from flawline.images import decode, encode_png
from flawline.preprocessing import Preprocessing
from flawline.v1.notes_pb2 import Labelled, Pin, Review
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result, View
from flawline_services.backends import Records, open_backends, open_records
from flawline_services.evidence import keep_evidence, move_to_store, read_evidence
from flawline_services.expired import ExpiredError
from flawline_services.index.queries import Batch
from flawline_services.retention import forecast, usage
from flawline_services.retention.sweeping import sweep
from flawline_services.store import StoreFullError
from tests.helpers import wait_for, worker_of
from tests.recorded import add_note, frame, pictures, plant_with, results_of, s3_and_database

DAYS = "retention: {ok_days: 7, ng_days: 365}\n"


@pytest.fixture(params=["one PC", "servers"])
def servers(request):
    return s3_and_database(request.getfixturevalue("cluster")) if request.param == "servers" else ""


def sweep_after(days, plant, records):
    return {key for keys in sweep(plant, records, datetime.now(UTC) + timedelta(days)) for key in keys}


def fate(picture, store):
    try:
        read_evidence(picture, store)
    except FlawlineError as error:
        assert "retention" in str(error)
        return "expired" if isinstance(error, ExpiredError) else "lost"
    return "kept"


def fates(records):
    return [fate(result.image, records.store) for result in results_of(records)]


def picture_bytes(store):
    return sum(size for area in ("evidence", "frames", "kept") for _, size in store.walk(area))


def record(records, verdicts):
    """One batch, without a model."""
    frames = [frame(bytes([n]) * 100) for n in range(len(verdicts))]
    views = [View(frame_id=each.frame_id, verdict=VERDICT_OK) for each in frames]
    keep_evidence(frames, views, Preprocessing(), records.store)
    results = [
        Result(result_id=view.frame_id, line="a", verdict=verdict, views=[view], image=view.image)
        for view, verdict in zip(views, verdicts, strict=True)
    ]
    for result in results:
        result.decided_at.GetCurrentTime()
    return records.index.record("a", Batch(results))


def test_each_verdict_has_its_days_and_holds_outlast_them(tmp_path, model, servers, bad):
    plant = plant_with(tmp_path, model.file, extra=DAYS + servers)
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([*map(frame, pictures([0] * 5)), frame(bad), frame(b"?")])
        results, store = results_of(backends), backends.store
        add_note(backends, results[2], pin=Pin())
        add_note(backends, results[3], labelled=Labelled())
        add_note(backends, results[4], review=Review(verdict=VERDICT_NG))
        assert not sweep_after(9999, plant.model_copy(update={"retention": type(plant.retention)()}), backends)
        assert not sweep_after(6.9, plant, backends)

        sweep_after(7.1, plant, backends)
        assert fates(backends) == ["expired"] * 2 + ["kept"] * 5
        kept = [result.image for result in results[2:]] + [results[5].annotated]
        assert picture_bytes(store) == sum(len(read_evidence(picture, store)) for picture in kept)
        assert not sweep_after(7.1, plant, backends)

        sweep_after(366, plant, backends)
        assert fates(backends) == ["expired", "expired", "kept", "kept", "expired", "expired", "kept"]
        add_note(backends, results[2], pin=Pin(removed=True))
        sweep_after(366, plant, backends)
        assert picture_bytes(store) == results[3].image.length + 1
        store.delete(store.keys("kept")[0])
        assert sorted(fates(backends)) == ["expired"] * 5 + ["kept", "lost"]
        assert results_of(backends) == results
        assert len(store.keys("results")) == 1
        assert {note.expiry.verdict for note in backends.notes.standing("expiry")} == {VERDICT_OK, VERDICT_NG}


def test_a_large_frame_stays_while_any_part_needs_it(tmp_path, model, good):
    plant = plant_with(tmp_path, model.file, extra=DAYS)
    first = frame(encode_png(decode(good)))
    with open_backends(plant) as backends:
        backends.submit("a", [first], only_copy=False)  # which hashes it
        move_to_store(first, backends.store)
        worker_of(plant, backends).commit([first, frame(None, object_key=first.object_key, sha256=first.sha256)])
        add_note(backends, second := results_of(backends)[1], pin=Pin())
        sweep_after(8, plant, backends)
        assert fates(backends) == ["kept", "kept"]
        add_note(backends, second, pin=Pin(removed=True))
        sweep_after(8, plant, backends)
        assert (fates(backends), picture_bytes(backends.store)) == (["expired", "expired"], 0)


def test_the_views_of_open_parts_and_late_views_are_spared(tmp_path, model, good):
    def line(wait_s):
        views = f"cameras: [{{name: top}}, {{name: side}}], parts: {{wait_s: {wait_s}}}"
        return plant_with(tmp_path, model.file, line=views, extra=DAYS)

    def whole(part_id):
        return [frame(good, part_id), frame(good, part_id, "side")]

    with open_backends(plant := line(3600)) as backends:
        worker_of(plant, backends).commit([*whole("done"), frame(good, "open")])
        assert not sweep_after(8, plant, backends)
        hasty = worker_of(line(0.001), backends)
        wait_for(lambda: hasty.commit([]) or len(results_of(backends)) == 2)
        worker_of(plant, backends).commit([frame(good, "open", "side"), *whole("next")])
        sweep_after(8, plant, backends)
        assert fates(backends) == ["expired", "kept", "expired"]
        (late,) = backends.notes.latest("late_view", None)
        assert read_evidence(late.late_view.image, backends.store) == good


def test_a_belts_frames_that_no_result_shows_go_with_the_ok_pictures(tmp_path, model):
    plant, now = plant_with(tmp_path, model.file, extra=DAYS), datetime.now(UTC)
    with open_records(plant) as records:
        record(records, [VERDICT_NG])
        before_the_index, stray, young = (f"frames/a/{now + timedelta(n):%Y-%m-%d/%H}/x.png" for n in (-1, 1, 3))
        shown = Result(result_id="1", line="a", verdict=VERDICT_NG, views=[View(image={"key": f"{stray}.png"})])
        shown.decided_at.FromDatetime(now + timedelta(1))
        records.index.record("a", Batch([shown]))
        for key in (before_the_index, stray, f"{stray}.png", young):
            records.store.put(key, b"pixels")
        list(usage.survey(records, now))
        assert not sweep_after(9, plant, records)  # frames may be waiting on the bus
        list(sweep(plant, records, now + timedelta(9), idle_belts=["a"]))
        assert records.store.keys("frames") == [before_the_index, f"{stray}.png", young]


class Interrupted:
    """A store whose writes fail from some point on, as by a crash or a quota."""

    def __init__(self, store, writes, error):
        self.store, self.left, self.error = store, itertools.count(writes, -1), error

    def __getattr__(self, name):
        if (name == "put" or (name == "delete" and self.error is SystemExit)) and next(self.left) <= 0:
            raise self.error("the store")
        return getattr(self.store, name)


def test_a_sweep_cut_short_anywhere_loses_nothing_and_the_next_finishes_it(tmp_path, model):
    plant = plant_with(tmp_path, model.file, extra=DAYS)

    @settings(max_examples=15)
    @given(
        st.lists(st.lists(st.sampled_from([VERDICT_OK, VERDICT_NG]), min_size=1, max_size=4), min_size=1, max_size=3),
        st.integers(0, 7),
        st.sampled_from([SystemExit, StoreFullError]),
    )
    def check(batches, writes, error):
        results = [result for verdicts in batches for result in record(records, verdicts)]
        for days, gone in ((8, {VERDICT_OK}), (366, {VERDICT_OK, VERDICT_NG})):
            with suppress(SystemExit):
                sweep_after(days, plant, Records(Interrupted(records.store, writes, error), records.index))
            assert all(fate(each.image, records.store) == "kept" for each in results if each.verdict not in gone)
            sweep_after(days, plant, records)
            expected = ["expired" if result.verdict in gone else "kept" for result in results]
            assert [fate(result.image, records.store) for result in results] == expected
        assert picture_bytes(records.store) == 0

    with open_records(plant) as records:
        check()


def test_a_sweep_touches_only_what_expires(tmp_path, model):
    class Watched:
        def __getattr__(self, name):
            return lambda key, *more: touched.append(key) or getattr(records.store, name)(key, *more)

    plant, touched = plant_with(tmp_path, model.file, extra=DAYS), []
    with open_records(plant) as records:
        for _ in range(5):
            record(records, [VERDICT_NG])
        (expiring,) = record(records, [VERDICT_OK])
        sweep_after(8, plant, Records(Watched(), records.index))
    assert [key for key in touched if not key.startswith("notes/")] == [
        f"{area}{expiring.image.key}" for area in ("kept/", "expired/", "")
    ]


@pytest.mark.parametrize(
    ("ok_days", "growth", "days_left"), [(None, 24_000, 8), (30, 24_000, 8), (5, 72_000 / 7, None)]
)
def test_the_forecast_allows_for_what_will_expire(tmp_path, model, servers, ok_days, growth, days_left):
    days = f"ok_days: {ok_days}, " if ok_days else ""
    plant = plant_with(tmp_path, model.file, extra=f"retention: {{{days}capacity_gb: 1}}\n{servers}")
    now = datetime(2030, 1, 3, tzinfo=UTC)
    with open_records(plant) as records:
        assert forecast(plant, records, now).summary == "The store has not been measured yet."
        first = Result(result_id="1", line="a", verdict=VERDICT_OK, views=[View(image={"key": "evidence/x"})])
        first.decided_at.FromDatetime(now - timedelta(2))
        records.index.record("a", Batch([first]))
        records.store.put("evidence/a/2030-01-01/08/1.zip", bytes(24_000))
        list(usage.survey(records, now - timedelta(hours=3)))
        records.store.put("frames/a/2030-01-02/22/2.png", bytes(24_000))
        usage.measure(plant, records, now)
        used = usage.used_bytes(records.index)
        assert used == 48_000 if servers else used > 48_000  # on one PC the index counts too
        retention = plant.retention.model_copy(update={"capacity_gb": (used + 200_000) / 1e9})
        ahead = forecast(plant.model_copy(update={"retention": retention}), records, now)
    assert (ahead.room_bytes, ahead.growth_bytes_a_day, ahead.days_left) == (200_000, pytest.approx(growth), days_left)
    assert ("It will be full on 2030-01-1" in ahead.summary) == bool(days_left)
