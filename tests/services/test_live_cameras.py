import itertools
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from flawline.video import Picture
from flawline_services.ingest import live
from flawline_services.ingest.feed import Feed
from flawline_services.plant import Camera, Line, load_plant
from flawline_services.stack.programs import conda_programs
from tests.helpers import flanges, flawline, in_background, printed, recorded, wait_for, write_video
from tests.servers import skipping_if_unavailable


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@pytest.fixture
def rtsp_address(tmp_path):
    with skipping_if_unavailable():
        program = conda_programs("mediamtx", ("mediamtx",)) / "mediamtx"
    port = free_port()
    (tmp_path / "mediamtx.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n"
        "rtmp: false\nhls: false\nwebrtc: false\nsrt: false\npaths: {all_others: }\n"
    )
    with subprocess.Popen([program], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("[RTSP]" in line for line in server.stdout)
            threading.Thread(target=server.stdout.read, daemon=True).start()
            yield f"rtsp://127.0.0.1:{port}/top"
        finally:
            server.kill()


@contextmanager
def filming(address, pictures):
    done = threading.Event()
    endless = itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(pictures))
    options = {"pause": 0.04, "format": "rtsp", "options": {"rtsp_transport": "tcp"}}
    camera = threading.Thread(target=write_video, args=[address, endless], kwargs=options)
    camera.start()
    try:
        yield
    finally:
        done.set()
        camera.join()


def test_an_rtsp_camera_through_loss_resizing_and_return(write_plant, rtsp_address):
    path = write_plant(camera=f"source: '{rtsp_address}'")
    path.write_text(path.read_text().replace("timeout_s: 1,", "timeout_s: 5,"))
    plant, pictures = load_plant(path), flanges([0, 3])

    def latest(count=1):
        return [
            result["reason"] if result["score"] is None else result["verdict"] for result in recorded(plant)[-count:]
        ]

    with in_background("run", path) as process:
        printed(process, "gateway")
        with filming(rtsp_address, pictures):
            wait_for(lambda: latest(6) == ["OK", "NG"] * 3)
        wait_for(lambda: latest()[0].startswith("camera fault"))
        with filming(rtsp_address, [picture[:200] for picture in pictures]):
            wait_for(lambda: latest() == ["camera fault: the picture changed from 288x288 to 288x200"])
        with filming(rtsp_address, pictures):
            wait_for(lambda: latest(6) == ["OK", "NG"] * 3)
    results = recorded(plant)
    assert [result["sequence"] for result in results] == list(range(1, len(results) + 1))


@pytest.mark.parametrize("camera", ["dead", "silent"])
def test_a_camera_that_does_not_answer_is_a_fault_that_hides_its_password(write_plant, tmp_path, camera):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if camera == "silent" else free_port()
        path = write_plant(camera=f"source: 'rtsp://admin:hunter2@127.0.0.1:{port}/main?pw=hunter2'")
        runs = [flawline("check", path, status=1), flawline("run", path, "--until-idle", status=1)]
    runs.append(flawline("results", path, "--json"))
    assert f"WRONG  camera top of a: rtsp://127.0.0.1:{port}: " in runs[0].stdout
    assert "camera fault" in runs[2].stdout
    assert not any("hunter2" in done.stdout + done.stderr for done in runs)
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "plant-data").rglob("*") if file.is_file())


def test_a_process_ends_after_its_readers_have_timed_out_but_without_one_that_hangs():
    script = (
        "import time; from flawline_services.ingest.readers import start_reader\n"
        "start_reader(lambda: time.sleep(600), 0.1)\n"
        "start_reader(lambda: time.sleep(0.5) or print('timed out'), 10)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "timed out\n"


def test_a_usb_camera_that_is_not_there_is_a_fault(write_plant):
    assert "USB camera 63: no such device" in flawline("check", write_plant(camera="source: 63"), status=1).stdout


def numbered(number):
    return np.full((16, 16, 3), (50, number % 256, number // 256), np.uint8)


def frames_of(camera, pause_after_each_parcel=0.0):
    feed = Feed(
        Line(name="a", product="p"), Camera(name="top", timeout_s=0.5), None, threading.Event(), until_idle=True
    )
    for parcel in live.LiveSource(feed, "test", lambda: map(Picture, camera())).parcels():
        yield from parcel
        time.sleep(pause_after_each_parcel)


def test_a_burst_loses_no_frame():
    *frames, end = frames_of(lambda: map(numbered, range(25)))
    assert [(frame.sequence, frame.fault) for frame in frames] == [(n, "") for n in range(1, 26)]
    assert end.fault == "camera fault: the stream has ended"


def test_a_slow_line_gets_fresh_frames_and_a_record_of_each_dropped_one(monkeypatch, caplog):
    monkeypatch.setattr(live, "MAX_AGE_S", 0.1)

    def camera():
        for number in range(150):
            time.sleep(0.004)
            yield numbered(number)

    *frames, _ = frames_of(camera, pause_after_each_parcel=0.2)
    dropped = [frame for frame in frames if frame.fault.startswith("dropped")]
    assert [frame.sequence for frame in frames] == list(range(1, 151))
    assert 0 < len(dropped) < 150
    assert not any(frame.image for frame in dropped)
    assert f"{len(dropped)} frames were dropped" in caplog.text


@pytest.mark.parametrize(
    ("then", "fault"),
    [
        (lambda: numbered(2), "the picture has been frozen for 0.5 s"),
        (lambda: numbered(0) * 0, "the picture is black"),
        (lambda: time.sleep(5) or numbered(3), "no picture for 0.5 s"),
    ],
)
def test_a_frozen_black_or_hanging_camera_is_a_fault_and_repeats_no_frame(then, fault):
    def camera():
        yield from map(numbered, range(3))
        while True:
            time.sleep(0.01)
            yield then()

    assert [frame.fault for frame in frames_of(camera)] == ["", "", "", f"camera fault: {fault}"]
