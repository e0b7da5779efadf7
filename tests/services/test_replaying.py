"""A replay by a part's own setup gives what the line gave."""

import numpy as np
import pytest

from flawline import FlawlineError
from flawline.belts.drawn import DrawnBelt, Piece, Placed
from flawline.drawn_parts import draw_part
from flawline.images import decode, encode_png
from flawline.v1.frames_pb2 import Seam
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_NOT_INSPECTED, VERDICT_OK
from flawline.video import writing_video
from flawline_services import messages
from flawline_services.backends import open_backends
from flawline_services.registry import Registry
from flawline_services.replaying import Replayer, is_reproduced
from flawline_services.shelf import setup_of
from tests.helpers import flanges, run_until_idle, wait_for, worker_of
from tests.recorded import frame, lax, pictures, plant_with, results_of

NEW_SINCE_VERSION_1 = (
    "format_version",
    "lot",
    "specification",
    "anomaly_model",
    "deadline_at",
    "late",
    "stage_ms",
    "views",
)


def judged(result):
    views = [(view.frame_id, view.verdict, view.reason, view.score, view.defects, view.faint) for view in result.views]
    return result.verdict, result.reason, result.HasField("score"), result.score, result.defects, views


def assert_replays_exactly(plant, records):
    results, replayer = results_of(records), Replayer(plant, records)
    together = replayer.judge_many(results, setup_of(results[0]))
    one_by_one = [replayer.judge(result, setup_of(result)) for result in results]
    assert list(map(judged, together)) == list(map(judged, one_by_one)) == list(map(judged, results))
    assert [(each.captured_at, each.views[0].image) for each in together] == [(r.captured_at, r.image) for r in results]
    assert all(map(is_reproduced, results, together))
    return results


def as_version_1(result):
    return messages.from_json({k: v for k, v in messages.to_json(result).items() if k not in NEW_SINCE_VERSION_1})


def twelve_bits(pixels):
    return encode_png(pixels.astype(np.uint16) * 16)


def by_lax_model(plant, records, model, result):
    Registry(records.store, "flange").keep(file := lax(model))
    setup = setup_of(result)
    setup.model = file.hash
    return Replayer(plant, records).judge(result, setup)


def test_single_frames_good_bad_deep_blank_and_faulty(tmp_path, model, good, bad):
    plant = plant_with(tmp_path, model.file, "specification: {mm_per_pixel: 0.1}")
    frames = [*map(frame, pictures([0, 1, 2, 3])), frame(twelve_bits(decode(bad)), bit_depth=12)]
    frames += [frame(b"?"), frame(encode_png(np.zeros((99, 99), np.uint8))), frame(good, fault="another resolution")]
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit(frames)
        results = assert_replays_exactly(plant, backends)
        assert [result.verdict for result in results[3:]] == [VERDICT_NG] * 2 + [VERDICT_NOT_INSPECTED] * 3
        other = by_lax_model(plant, backends, model, results[3])
    assert (other.verdict, other.score, other.model) == (VERDICT_OK, results[3].score, lax(model).hash)
    assert not is_reproduced(results[3], other)


def test_several_views_add_up_and_a_missing_one_never_turns_ok(tmp_path, model, good, bad):
    rules = ", ".join(f"{label}: {{allowed: 1}}" for label in model.classes)
    line = "cameras: [{name: top}, {name: side}], parts: {wait_s: 0.01}"
    plant = plant_with(tmp_path, model.file, f"specification: {{classes: {{{rules}}}}}", line)
    (one_defect,), (many,) = pictures([1]), pictures([9])
    parts = {"sum": [one_defect] * 2, "allowed": [good, one_defect], "broken": [b"?", good], "lone": [many]}
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        worker.commit(
            [frame(x, part, camera) for part in parts for camera, x in zip(["top", "side"], parts[part], strict=False)]
        )
        wait_for(lambda: worker.commit([]) or len(results_of(backends)) == 4)
        results = assert_replays_exactly(plant, backends)
        assert [result.verdict for result in results] == [VERDICT_NG, VERDICT_OK, VERDICT_NOT_INSPECTED, VERDICT_NG]
        lone = by_lax_model(plant, backends, model, results[-1])
    assert (lone.verdict, lone.reason) == (VERDICT_NOT_INSPECTED, "no view from side")


def test_a_defect_on_a_line_scan_seam_stays_with_the_frame_before_in_both_formats(tmp_path, model):
    part, ((_, (_, top, _, bottom)),) = draw_part(np.random.default_rng(5), 1)
    start = 288 + (top + bottom) // 2 - 200
    material = np.concatenate([flanges([0])[0], part, flanges([0])[0]])[start : start + 480]
    camera = "cameras: [{name: top, source: ./a, bit_depth: 12, line_scan: {rows: 240, overlap: 96}}]"
    plant = plant_with(tmp_path, model.file, line=camera)
    with open_backends(plant) as backends:
        first = frame(twelve_bits(material[:240]), bit_depth=12, seam=Seam(height=240))
        second = frame(twelve_bits(material[144:]), bit_depth=12, seam=Seam(shared_rows=96, height=336))
        worker_of(plant, backends).commit([first, frame(b"?", camera="other"), second])
        results, replayer = assert_replays_exactly(plant, backends), Replayer(plant, backends)
        assert [result.verdict for result in results[::2]] == [VERDICT_NG, VERDICT_OK]
        assert replayer.judge_many(results[2:], setup_of(results[2]), alone=True)[0].verdict == VERDICT_NG
        for result in map(as_version_1, results):
            assert not (result.views[0].bit_depth or result.views[0].shared_rows)
            assert judged(replayer.judge(result, setup_of(result)))[:5] == judged(result)[:5]


def test_parts_that_share_the_frames_of_a_belt(tmp_path, model):
    rng = np.random.default_rng(3)
    parts = [Placed(Piece.flange(rng, count), -900 - 300 * n, 20) for n, count in enumerate([0, 2, 0, 1])]
    with writing_video(tmp_path / "belt.mp4", 30) as write:
        for picture in map(DrawnBelt(parts, (640, 300)).frame, range(0, 2500, 30)):
            write(picture)
    belt = "cameras: [{name: top, source: ./belt.mp4}], parts: {find: background, count_line: [[320, 0], [320, 300]]}"
    run_until_idle(plant := plant_with(tmp_path, model.file, line=belt))
    with open_backends(plant) as backends:
        results = assert_replays_exactly(plant, backends)
        assert [result.verdict for result in results] == [VERDICT_OK, VERDICT_NG] * 2
        other = by_lax_model(plant, backends, model, results[1])
        assert (other.verdict, other.model) == (VERDICT_OK, lax(model).hash)
        gap = results[0]
        gap.verdict = gap.views[0].verdict = VERDICT_NOT_INSPECTED
        del gap.views[1:]
        gap.views[0].ClearField("region")
        assert by_lax_model(plant, backends, model, gap).verdict == VERDICT_NOT_INSPECTED


def test_a_late_part_shows_what_it_would_have_been_and_a_lost_picture_fails_alone(tmp_path, model, good, bad):
    plant = plant_with(tmp_path, model.file, line="cameras: [{name: top}], deadline_ms: 60000")
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        worker.commit([frame(bad)])
        worker.commit([frame(good)])
        late, lost = results_of(backends)
        late.late, late.verdict = True, VERDICT_NOT_INSPECTED
        backends.store.delete(lost.image.key)
        replayed, error = Replayer(plant, backends).judge_many([late, lost], setup_of(late))
        assert (replayed.verdict, is_reproduced(late, replayed)) == (VERDICT_NG, True)
        with pytest.raises(FlawlineError, match="missing from the store") as raised:
            Replayer(plant, backends).judge(lost, setup_of(lost))
    assert str(error) == str(raised.value)
