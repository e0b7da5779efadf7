"""Parts with several views: the tracker on invented frames, and then whole plants."""

import threading
from collections import Counter

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline.specification import Specification
from flawline.v1.frames_pb2 import Frame
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_OK
from flawline.v1.stages_pb2 import Findings, Setup, TrackerState, TrackResponse
from flawline.verdicts import Limit, Threshold
from flawline_services.backends import open_backends
from flawline_services.evidence import read_evidence
from flawline_services.plant import Line, load_plant
from flawline_services.running import running_plant
from flawline_services.tracking.joining import Joiner
from flawline_services.tracking.views import view_of
from tests.helpers import boxes, recorded, run_until_idle, wait_for, worker_of

CAMERAS = ("top", "side", "end")
ONE_PIT_ALLOWED = Specification({"pit": Threshold(0.5, 0.5)}, {"pit": [Limit(allowed=1)]})


def at(seconds):
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))


class Bench:
    def __init__(self, **settings):
        self.line = Line(name="a", product="p", cameras=[{"name": name} for name in CAMERAS], parts={}, **settings)
        self.state, self.results, self.notes = TrackerState(), [], []

    def feed(self, now, *frames):
        """Each frame is a part id, a camera, its moment of capture and its number of pits."""
        response = TrackResponse(state=self.state)
        joiner = Joiner(self.line, lambda _: ONE_PIT_ALLOWED, at(now), response)
        joiner.close_overdue()
        for part_id, camera, captured, pits in frames:
            frame = Frame(frame_id=f"{part_id}/{camera}/{captured}", camera=camera, captured_at=at(captured))
            judged = ONE_PIT_ALLOWED.judge(boxes(*[(0, 0, 5, 5)] * pits), camera)
            joiner.add(part_id, "", view_of(frame, Findings(), judged), Setup())
        joiner.give_up(caught_up=True)
        self.state = response.state
        self.results += response.results
        self.notes += response.notes
        return [(result.verdict, result.reason) for result in response.results]


def test_a_part_passes_only_with_every_view():
    bench = Bench()
    assert bench.feed(1, ("1", "top", 1, 0), ("1", "end", 1, 0), ("2", "top", 1, 0)) == []
    assert bench.feed(2, ("1", "side", 1, 1)) == [(VERDICT_OK, "the defects are within the specification")]
    assert bench.feed(12) == [(VERDICT_NOT_INSPECTED, "no view from side, end")]


def test_one_bad_view_rejects_and_defects_add_up_across_views():
    bench = Bench(deadline_ms=500)
    assert bench.feed(1, ("1", "top", 1, 1), ("1", "side", 1, 1), ("1", "end", 1, 0)) == [
        (VERDICT_NG, "2 x pit, limit 1")
    ]
    assert bench.feed(2, ("2", "top", 2, 0), ("2", "side", 2, 2)) == []
    assert bench.feed(2.6) == [(VERDICT_NG, "side: 2 x pit, limit 1")]


def test_a_view_after_the_deadline_is_noted_and_changes_nothing():
    bench = Bench(deadline_ms=500)
    bench.feed(1, ("1", "top", 1, 0), ("1", "side", 1, 0))
    assert bench.feed(1.6, ("1", "end", 1.1, 2)) == [(VERDICT_NOT_INSPECTED, "no view from end")]
    (note,) = bench.notes
    assert (note.result_id, note.late_view.verdict) == (bench.results[0].result_id, VERDICT_NG)


def test_a_late_view_does_not_complete_the_next_attempt():
    bench = Bench()
    bench.feed(1, ("1", "top", 1, 0), ("1", "side", 1, 0))
    bench.feed(5, ("1", "top", 5, 0), ("1", "side", 5, 0), ("1", "end", 1.2, 0))
    bench.feed(20)
    assert [result.verdict for result in bench.results] == [VERDICT_NOT_INSPECTED] * 2


@st.composite
def deliveries(draw):
    """Up to six parts' frames, some lost and some sent twice, in any order, cut into batches with pauses between."""
    sent = [(str(part), camera) for part in range(draw(st.integers(1, 6))) for camera in CAMERAS]
    copies = [frame for frame in sent for _ in range(draw(st.sampled_from([0, 1, 1, 1, 1, 2])))]
    return [(*frame, draw(st.sampled_from([None, None, 0, 0.2, 11]))) for frame in draw(st.permutations(copies))]


@settings(max_examples=30)
@given(deliveries(), st.sampled_from(["", "deadline_ms: 5000,"]))
def test_whatever_happens_to_frames_a_part_has_one_verdict_and_no_ok_lacks_a_view(
    tmp_path_factory, model_path, good, delivered, deadline
):
    """Through the real worker and index, which are what drop a repeat. Only the clock is invented."""
    path = tmp_path_factory.mktemp("joined") / "plant.yaml"
    path.write_text(
        f"products: {{p: {{model: {model_path}}}}}\n"
        f"lines: [{{name: a, product: p, {deadline} parts: {{}},"
        " cameras: [{name: top}, {name: side}, {name: end}]}]"
    )
    plant, now, batch = load_plant(path), 1000.0, []
    with open_backends(plant) as backends, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Timestamp, "GetCurrentTime", lambda moment: moment.CopyFrom(at(now)))
        worker = worker_of(plant, backends)
        for part, camera, pause in delivered:
            captured = at(1000 + int(part) / 10)
            batch.append(
                Frame(frame_id=part + camera, line="a", part_id=part, camera=camera, image=good, captured_at=captured)
            )
            if pause is not None:
                worker.commit(batch)
                now, batch = now + pause, []
                worker.commit([])
        worker.commit(batch)
        now += 11
        worker.commit([])
        late = [note.late_view.frame_id for note in backends.notes.latest("late_view", None)]
    results = recorded(plant)
    assert Counter(result["part_id"] for result in results) == Counter({part for part, _, _ in delivered})
    kept = [view["frame_id"] for result in results for view in result["views"]]
    assert sorted(kept + late) == sorted({part + camera for part, camera, _ in delivered})
    for result in results:
        assert (result["verdict"] == "OK") == (len(result["views"]) == 3 and not result["late"])


@pytest.fixture
def two_cameras(tmp_path, model_path, request):
    for camera in ("top", "side"):
        (tmp_path / camera).mkdir()
    servers = request.getfixturevalue("cluster").partition("ray:")[0] if getattr(request, "param", "") else ""
    (tmp_path / "plant.yaml").write_text(
        f"products: {{flange: {{model: {model_path}}}}}\ngateway: {{listen: 127.0.0.1:0}}\n{servers}"
        "lines:\n- name: a\n  product: flange\n"
        "  parts: {id_pattern: '(?P<lot>L\\d)-(?P<part>SN\\d+)', wait_s: 3}\n"
        "  cameras: [{name: top, source: top}, {name: side, source: side}]\n"
    )
    return load_plant(tmp_path / "plant.yaml")


@pytest.mark.parametrize("two_cameras", ["", "servers"], indirect=True)
def test_folders_are_joined_by_the_id_in_their_file_names(two_cameras, tmp_path, good, bad):
    files = {"top/L1-SN1": good, "side/L1-SN1": good, "top/L1-SN2": good, "side/L1-SN2": bad, "top/L2-SN3": good}
    for name, content in (files | {"top/no-read": good}).items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    results = {result["part_id"]: result for result in run_until_idle(two_cameras)}
    assert {part: (result["verdict"], result["lot"]) for part, result in results.items()} == {
        "SN1": ("OK", "L1"),
        "SN2": ("NG", "L1"),
        "SN3": ("NOT_INSPECTED", "L2"),
        "top/no-read.jpg": ("NOT_INSPECTED", ""),
    }
    assert (results["SN2"]["camera"], results["SN3"]["reason"]) == ("side", "no view from side")
    with open_backends(two_cameras) as backends:
        (rejected,) = backends.index.find([results["SN2"]["result_id"]])
        assert [read_evidence(view.image, backends.store) for view in rejected.views] == [bad, good]

    for camera in ("top", "side"):
        (tmp_path / camera / "L1-SN2-reworked.jpg").write_bytes(good)
    again = run_until_idle(two_cameras)[4:]
    assert [(result["part_id"], result["attempt"], result["verdict"]) for result in again] == [("SN2", 2, "OK")]


def test_an_open_part_outlasts_a_restart(two_cameras, tmp_path, good):
    (tmp_path / "top/L1-SN1.jpg").write_bytes(good)
    line = two_cameras.lines[0]
    patient = line.model_copy(update={"parts": line.parts.model_copy(update={"wait_s": 600})})
    plant = two_cameras.model_copy(update={"lines": [patient]})
    with running_plant(plant, threading.Event()) as running:
        wait_for(lambda: running.backends.index.checkpoint("a").state.open_parts)
    (tmp_path / "side/L1-SN1.jpg").write_bytes(good)
    assert [(result["verdict"], len(result["views"])) for result in run_until_idle(plant)] == [("OK", 2)]
