"""Belts in a plant, and through `flawline inspect`."""

import json
import threading
import time

import av
import numpy as np
import pytest

from flawline import FlawlineError
from flawline.belts.drawn import DrawnBelt, Piece, Placed
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.stages_pb2 import TrackerState, TrackRequest
from flawline.video import Picture, read_video, writing_video
from flawline_services import messages
from flawline_services.backends import open_backends
from flawline_services.evidence import read_evidence
from flawline_services.ingest import live
from flawline_services.ingest.feed import Feed
from flawline_services.ingest.recording import video_parcels
from flawline_services.plant import load_plant
from flawline_services.replaying import Replayer, is_reproduced
from flawline_services.shelf import stock_shelf
from flawline_services.stages import Stages
from flawline_services.tracking import has_overdue
from tests.helpers import flawline, json_lines, judgement, recorded, run_until_idle, worker_of

DEFECTS = [0, 3, 0, 0, 2, 0]
VERDICTS = ["NG" if count else "OK" for count in DEFECTS]
PARTS = "{find: background, count_line: [[400, 0], [400, 320]]}"
LIVE = "rtsp://127.0.0.1:1/never-opened"


@pytest.fixture(scope="module")
def pictures():
    """The third and fourth flanges touch. The belt stops, and runs back, with the second on the line."""
    rng, lefts = np.random.default_rng(3), [-260, -600, -900, -1152, -1500, -1850]
    belt = DrawnBelt([Placed(Piece.flange(rng, n), x, 34) for n, x in zip(DEFECTS, lefts, strict=True)], (800, 320))
    return [
        belt.frame(travel) for travel in [*range(0, 960, 30), *[960] * 5, *range(960, 700, -30), *range(720, 2700, 30)]
    ]


@pytest.fixture(scope="module")
def video(pictures, tmp_path_factory):
    path = tmp_path_factory.mktemp("belt") / "belt.mp4"
    with writing_video(path, 30) as write:
        for picture in pictures:
            write(picture)
    return path


@pytest.fixture
def belt_plant(tmp_path, model_path):
    def write(source, parts=PARTS, extra=""):
        (tmp_path / "plant.yaml").write_text(
            f"products: {{flange: {{model: {model_path}}}}}\n"
            "gateway: {listen: 127.0.0.1:0}\nconsole: {listen: 127.0.0.1:0}\n"
            f"lines: [{{name: a, product: flange, parts: {parts},\n"
            f"  cameras: [{{name: top, source: '{source}'}}]}}]\n{extra}"
        )
        return tmp_path / "plant.yaml"

    return write


def feed_of(plant, index=None):
    return Feed(plant.lines[0], plant.lines[0].cameras[0], index, threading.Event(), until_idle=True)


def test_the_plant_and_the_command_give_each_part_the_same_verdict(belt_plant, video, model_path, model, tmp_path):
    plant = load_plant(belt_plant(video))
    run_until_idle(plant)
    results = run_until_idle(plant)
    assert [result["verdict"] for result in results] == VERDICTS
    assert [len(result["defects"]) for result in results] == DEFECTS
    done = flawline("inspect", model_path, video, "--count-line", "400,0,400,320", "--json", "--annotate", tmp_path)
    assert list(map(judgement, json_lines(done))) == list(map(judgement, results))
    with av.open(tmp_path / "belt.annotated.mp4") as annotated, av.open(video) as original:
        assert annotated.streams.video[0].codec_context.name == "h264"
        assert annotated.streams.video[0].frames == original.streams.video[0].frames

    with open_backends(plant) as backends:
        assert backends.index.checkpoint("a").state == TrackerState()
        replayer, setup = Replayer(plant, backends), stock_shelf(plant, "flange", backends.store)
        for result in backends.index.every(ResultFilter()):
            view = result.views[0]
            assert view.region.right - view.region.left == pytest.approx(252, abs=12)
            in_frame = model.inspect(read_evidence(view.image, backends.store)).defects
            assert {defect.box for defect in messages.defects_of(view)} <= {defect.box for defect in in_frame}
            assert is_reproduced(result, replayer.judge(result, setup))


def test_a_crash_in_mid_video_and_repeated_frames_give_one_verdict_for_each_part(belt_plant, video):
    plant = load_plant(belt_plant(video))
    with open_backends(plant) as backends:
        frames = [frame for parcel in video_parcels(feed_of(plant, backends.index), video) for frame in parcel]
        assert len(frames) < len(list(read_video(video))) / 3
        for start in range(0, 15, 3):
            worker_of(plant, backends).commit(frames[max(start - 2, 0) : start + 3])
        state, much_later = backends.index.checkpoint("a").state, TrackRequest(now={"seconds": 2**33}).now
        assert state.belts
        assert not has_overdue(plant.lines[0], state, much_later)
    assert 0 < len(recorded(plant)) < len(DEFECTS)
    assert [result["verdict"] for result in run_until_idle(plant)] == VERDICTS


class Tracking:
    """A live camera's frames through the stages."""

    def __init__(self, plant, backends):
        self.stages, self.setup = Stages.in_process(plant, backends.store), stock_shelf(plant, "flange", backends.store)
        self.line, self.state, self.results = plant.lines[0], TrackerState(), []

    def take(self, frames, lane=0):
        for frame in frames:
            frame.lane = lane
        response = self.stages(self.setup, frames, TrackRequest(line="a", state=self.state, caught_up=True))
        self.state = response.state
        self.results += response.results

    @property
    def verdicts(self):
        return [messages.VERDICTS[result.verdict] for result in self.results]


@pytest.fixture
def filmed(belt_plant, pictures, monkeypatch):
    monkeypatch.setattr(live, "MAX_AGE_S", 600)
    plant = load_plant(belt_plant(LIVE))
    source = live.LiveSource(feed_of(plant), "test", lambda: map(Picture, pictures))
    with open_backends(plant) as backends:
        yield Tracking(plant, backends), [frame for parcel in source.parcels() for frame in parcel]


@pytest.mark.parametrize("share", [0.15, 0.6])
def test_two_lanes_share_out_the_parts_and_leave_no_state(filmed, share):
    tracking, (*frames, fault) = filmed
    jump = int(share * len(frames))
    tracking.take(frames[:5])
    tracking.take(frames[jump : jump + 20], lane=1)
    tracking.take(frames[5:jump])
    tracking.take(frames[jump + 20 :], lane=2)
    in_order = sorted(tracking.results, key=lambda result: result.captured_at.ToNanoseconds())
    assert [messages.VERDICTS[result.verdict] for result in in_order] == VERDICTS
    assert {result.captured_at.ToNanoseconds() for result in in_order} <= {
        f.captured_at.ToNanoseconds() for f in frames
    }
    assert tracking.state == TrackerState()
    assert fault.fault == "camera fault: the stream has ended"


def test_a_camera_that_falls_silent_closes_its_parts(filmed):
    tracking, frames = filmed
    tracking.take([frame for frame in frames if frame.belt.run and frame.belt.travel_x < 1400][:-6])
    now = TrackRequest(now={"seconds": int(time.time())}).now
    assert not has_overdue(tracking.line, tracking.state, now)
    tracking.state.belts["top/0"].heard_at.seconds -= 3600
    assert has_overdue(tracking.line, tracking.state, now)
    tracking.take([])
    assert tracking.verdicts == ["OK", "NG", "OK", "NOT_INSPECTED"][: len(tracking.results)]
    assert tracking.results[-1].reason.startswith("the camera fell silent")
    assert tracking.state == TrackerState()


def test_a_belt_that_stands_is_no_frozen_camera(belt_plant, pictures, monkeypatch):
    monkeypatch.setattr(live, "MAX_AGE_S", 600)
    path = belt_plant(LIVE)
    path.write_text(path.read_text().replace("name: top,", "name: top, timeout_s: 2,"))

    def camera():
        yield from map(Picture, pictures[:30])
        for _ in range(50):
            time.sleep(0.05)
            yield Picture(pictures[29])

    parcels = live.LiveSource(feed_of(load_plant(path)), "test", camera).parcels()
    frames = [frame for parcel in parcels for frame in parcel]
    assert [frame.fault for frame in frames if frame.fault] == ["camera fault: the stream has ended"]
    standing = [frame for frame in frames if frame.sequence > 40]
    assert standing
    assert not any(frame.image for frame in standing)


@pytest.mark.parametrize("where", ["one PC", "Kafka and Ray Serve"])
def test_the_plugs_are_counted_with_a_model_that_has_never_seen_one(where, request, belt_plant, public_sets):
    expected = json.loads((public_sets / "conveyor/expected.json").read_text())["plugs.mp4"]
    extra = "" if where == "one PC" else request.getfixturevalue("cluster")
    path = belt_plant(
        public_sets / "conveyor/plugs.mp4", f"{{find: background, count_line: {expected['line']}}}", extra
    )
    flawline("run", path, "--until-idle")
    assert len({result["part_id"] for result in recorded(load_plant(path))}) == expected["crossings"] == 4


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{find: background}", '"count_line" is missing'),
        ("{find: background, count_line: [320, 0]}", "expected two points in pixels"),
        ("{find: background, count_line: [[1, 1], [1, 1]]}", "the two points are the same"),
        ("{count_line: [[1, 0], [1, 9]]}", "goes with find: background or find: model"),
        ("{find: model, count_line: [[1, 0], [1, 9]]}", "good_classes"),
    ],
)
def test_a_mistake_in_the_parts_section_is_explained(belt_plant, section, message):
    with pytest.raises(FlawlineError, match=message):
        load_plant(belt_plant(LIVE, section))


def test_inspect_says_what_it_cannot_follow_and_what_it_skips(model_path, video, good, tmp_path):
    assert "expected two points" in flawline("inspect", model_path, video, "--count-line", "400", status=2).stderr
    outside = flawline("inspect", model_path, video, "--count-line", "900,0,900,320", status=1)
    assert "the count line lies outside the picture, which is 800x320" in outside.stdout
    for name in ("a.jpg", "b.mp4", "c.dat"):
        (tmp_path / name).write_bytes(good)
    said = flawline("inspect", model_path, tmp_path).stderr
    assert "skipped b.mp4: a video" in said
    assert "skipped c.dat: the name has no image's ending" in said
