"""Watched folders, video files and line-scan strips."""

import os
import threading
import time

import numpy as np
import pytest

from flawline.drawn_parts import draw_part
from flawline.images import decode, encode_png
from flawline_services.ingest import folder
from flawline_services.plant import load_plant
from flawline_services.running import running_plant
from tests.helpers import flanges, judgement, recorded, run_until_idle, saved, wait_for, write_video


@pytest.fixture
def watching(write_plant, tmp_path):
    """A running plant's folder, and a function that waits for its results and returns their sources and verdicts."""
    path = write_plant()
    path.write_text(path.read_text().replace("timeout_s: 1,", "timeout_s: 20,"))
    plant = load_plant(path)

    def results(count):
        wait_for(lambda: len(recorded(plant)) >= count)
        time.sleep(0.3)
        return [(result["source"], result["verdict"]) for result in recorded(plant)]

    with running_plant(plant, threading.Event()):
        yield tmp_path / "a", results


def test_broken_files_get_a_reason_and_disturb_nothing(plant, tmp_path, model, good, bad):
    files = {"1.jpg": good, "2.jpg": b"", "3.jpg": bad[:4000], "4.jpg": b"text", "检测/Öl 01.JPG": bad}
    (tmp_path / "a/检测").mkdir()
    for name, content in files.items():
        (tmp_path / "a" / name).write_bytes(content)
    results = {result["source"]: judgement(result) for result in run_until_idle(plant)}
    assert results == {name: judgement(model.inspect(content)) for name, content in files.items()}
    assert [results[f"{n}.jpg"]["verdict"] for n in (2, 3, 4)] == ["NOT_INSPECTED"] * 3


def test_a_restart_reads_only_what_is_new(plant, tmp_path, good, bad, monkeypatch):
    for name in ("kept.jpg", "touched.jpg", "reused.jpg"):
        (tmp_path / "a" / name).write_bytes(good)
    before = run_until_idle(plant)
    os.utime(tmp_path / "a/touched.jpg")
    (tmp_path / "a/reused.jpg").write_bytes(bad)
    read = []
    monkeypatch.setattr(folder, "read_bytes", lambda path: read.append(path.name) or path.read_bytes())
    after = run_until_idle(plant)
    assert (after[:3], [(r["source"], r["attempt"], r["verdict"]) for r in after[3:]]) == (
        before,
        [("reused.jpg", 2, "NG")],
    )
    assert run_until_idle(plant) == after
    assert sorted(read) == ["reused.jpg", "touched.jpg"]


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_a_half_written_file_gets_one_verdict(watching, bad, format):
    folder, results = watching
    content = saved(decode(bad), format)
    with (folder / f"part.{format}").open("wb", buffering=0) as file:
        file.write(content[: len(content) // 2])
        time.sleep(2)
        file.write(content[len(content) // 2 :])
    assert results(1) == [(f"part.{format}", "NG")]


def test_a_file_whose_size_was_set_before_its_content_waits_for_the_content(watching, bad):
    folder, results = watching
    content = saved(decode(bad), "BMP")
    with (folder / "part.bmp").open("wb", buffering=0) as file:
        file.truncate(len(content))
        file.write(content[: len(content) // 4])
        time.sleep(2)
        file.write(content[len(content) // 4 :])
    assert results(1) == [("part.bmp", "NG")]


def test_renames_new_subfolders_and_reused_names(watching, good, bad):
    folder, results = watching
    (folder / "shift 2").mkdir()
    (folder / "shift 2/x.tmp").write_bytes(good)
    (folder / "shift 2/x.tmp").rename(folder / "shift 2/x.jpg")
    assert results(1) == [("shift 2/x.jpg", "OK")]
    (folder / "shift 2/x.jpg").write_bytes(bad)
    assert results(2)[1:] == [("shift 2/x.jpg", "NG")]


def test_a_name_that_is_not_utf8_is_inspected(watching, bad):
    folder, results = watching
    (folder / os.fsdecode(b"\xd6l\n.jpg")).write_bytes(bad)
    assert results(1) == [("\\udcd6l\\n.jpg", "NG")]


def test_a_share_that_goes_away_is_one_fault_and_is_picked_up_again(watching, good, bad):
    folder, results = watching
    (folder / "1.jpg").write_bytes(good)
    results(1)
    away = folder.rename(folder.with_name("away"))
    results(2)
    (away / "2.jpg").write_bytes(bad)
    away.rename(folder)
    assert results(3) == [("1.jpg", "OK"), (".", "NOT_INSPECTED"), ("2.jpg", "NG")]


def test_a_cameras_declared_depth_applies(write_plant, tmp_path, bad):
    plant = load_plant(write_plant(camera="source: ./a, bit_depth: 12"))
    for line in "ab":
        (tmp_path / line / "x.png").write_bytes(encode_png(decode(bad).astype(np.uint16) * 16))
    results = {result["line"]: result for result in run_until_idle(plant)}
    assert (results["a"]["verdict"], results["b"]["verdict"]) == ("NG", "NOT_INSPECTED")
    assert "bit_depth" in results["b"]["reason"]


def test_a_video_file_gives_each_frame_once(write_plant, tmp_path):
    write_video(tmp_path / "belt.MP4", flanges([0, 3] * 10), format="mp4")
    plant = load_plant(write_plant(camera="source: belt.MP4"))
    run_until_idle(plant)
    results = run_until_idle(plant)
    assert [(r["sequence"], r["verdict"]) for r in results] == list(enumerate(["OK", "NG"] * 10, 1))


def test_a_video_that_breaks_off_says_so(write_plant, tmp_path):
    write_video(tmp_path / "belt.mp4", flanges([0] * 20), options={"movflags": "faststart"})
    content = (tmp_path / "belt.mp4").read_bytes()
    (tmp_path / "belt.mp4").write_bytes(content[: len(content) // 2])
    *_, last = run_until_idle(load_plant(write_plant(camera="source: belt.mp4")))
    assert (last["verdict"], last["reason"][:20]) == ("NOT_INSPECTED", "the video breaks off")


def write_strips(folder, material, numbers, rows=16):
    for number in numbers:
        (folder / f"strip{number}.png").write_bytes(encode_png(material[number * rows : (number + 1) * rows]))


@pytest.mark.parametrize("from_seam", [-40, -8, 0, 8])
@pytest.mark.parametrize("restart", [False, True])
def test_a_defect_on_a_seam_is_found_once(write_plant, tmp_path, from_seam, restart):
    part, ((_, (_, top, _, bottom)),) = draw_part(np.random.default_rng(5), 1)
    clean = flanges([0, 0])
    start = 288 + (top + bottom) // 2 - from_seam - 240  # so that the defect's centre lies near row 240
    material = np.concatenate([clean[0], part, clean[1]])[start : start + 480]
    plant = load_plant(write_plant(camera="source: ./a, line_scan: {rows: 240, overlap: 96}"))
    if restart:
        write_strips(tmp_path / "a", material, range(15))
        run_until_idle(plant)
    write_strips(tmp_path / "a", material, range(15 if restart else 0, 30))
    results = run_until_idle(plant)
    assert [result["source"] for result in results] == ["strip0.png..strip14.png", "strip15.png..strip29.png"]
    assert sum(len(result["defects"]) for result in results) == 1
    assert sorted(result["verdict"] for result in results) == ["NG", "OK"]


def test_missing_and_broken_strips_are_recorded(write_plant, tmp_path):
    plant = load_plant(write_plant(camera="source: ./a, line_scan: {rows: 999}"))
    write_strips(tmp_path / "a", flanges([0])[0], [1, 2, 3, 6, 8], rows=32)
    (tmp_path / "a/strip7.png").write_bytes(b"broken")
    skipped = [(r["source"], r["reason"]) for r in run_until_idle(plant) if r["verdict"] == "NOT_INSPECTED"]
    assert skipped[:2] == [
        ("before strip6.png", "2 of the strips before this one never arrived"),
        ("strip7.png", "the file is not a JPEG, PNG, BMP, TIFF or WebP image"),
    ]
