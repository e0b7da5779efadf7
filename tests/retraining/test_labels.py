import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import FlawlineError
from flawline.data import read_dataset
from flawline.data.dataset import SPLITS, Shape
from flawline.data.shapes import box
from flawline.drawn_parts import voc_text, write_labelled_parts
from flawline.images import decode, encode_jpeg, encode_png
from flawline.training.memory import Memory
from flawline.v1.notes_pb2 import Note, Review
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, VERDICT_REVIEW, Box, Defect, Evidence, Result, View
from flawline_services.backends import open_records
from flawline_services.index.queries import Batch
from flawline_services.label_folders import fetch, import_folder
from flawline_services.label_queue import label_queue
from flawline_services.labels import Labels, label_part, labelled_shapes
from flawline_services.plant import load_plant
from flawline_services.store import open_store
from flawline_services.store.folder import FolderStore
from flawline_trainers.lessons import make_lesson
from tests.helpers import flanges, flawline, json_lines, run_until_idle

PIT = box("pit", 2, 2, 9, 9)


def picture(number):
    return encode_png(np.random.default_rng(number).integers(0, 255, (16, 16), np.uint8))


@pytest.fixture
def labels(tmp_path):
    return Labels(FolderStore(tmp_path / "store"), "flange")


def test_a_correction_supersedes_and_nothing_is_lost_or_moved(plant):
    labels = Labels(open_store(plant), "Öl/../wanne")
    first = labels.add(picture(0), [PIT], "kim", split="test")
    version = labels.freeze(labels.current())
    second = labels.add(picture(0), [], "sam", part_id="another", split="train")
    assert [(label.by, label.split, len(label.shapes)) for label in labels.history()] == [
        ("kim", "test", 1),
        ("sam", "test", 0),
    ]
    assert [label.to_json() for label in labels.current()] == [second.to_json()]
    assert labels.image(second) == picture(0)
    assert labels.digests_in(version) == {first.digest}
    assert labels.freeze(labels.current()) != version == labels.freeze([first])


def test_racing_writers_agree_on_the_split_of_a_part(plant):
    def add(number):
        return Labels(store, "flange").add(picture(number % 4), [], "kim", "SN1", split=SPLITS[number % 3]).split

    store = open_store(plant)
    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(add, range(12)))) == 1


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from(["", "a", "b"]), st.sampled_from([None, *SPLITS])), max_size=6
    )
)
def test_no_order_of_labels_moves_an_image(tmp_path_factory, additions):
    labels, splits = Labels(FolderStore(tmp_path_factory.mktemp("store")), "flange"), {}
    for number, part_id, split in additions:
        given_split = labels.add(picture(number), [], "kim", part_id, split=split).split
        assert splits.setdefault(number, given_split) == given_split


def test_views_of_a_part_and_parts_of_a_lot_stay_together_and_all_splits_fill(labels):
    by_part = [{labels.add(picture(2 * n + view), [], "kim", f"SN{n}").split for view in (0, 1)} for n in range(60)]
    assert all(len(splits) == 1 for splits in by_part)
    counts = Counter(split for (split,) in by_part)
    assert counts["train"] > 30
    assert min(counts["val"], counts["test"]) >= 3
    assert len({labels.add(picture(n), [], "kim", lot="L7").split for n in range(200, 212)}) == 1


@pytest.mark.parametrize(
    ("image", "shape", "message"),
    [
        (b"hello", PIT, "not a JPEG"),
        (picture(0)[:100], PIT, "truncated"),
        (picture(0), box("pit", 20, 20, 30, 30), "lies outside the image"),
        (picture(0), box("pit", 4, 4, 4, 9), "has no area"),
        (picture(0), box("", 2, 2, 9, 9), "has no class name"),
        (picture(0), box("pit", 2, 2, 9, np.nan), "not pairs of pixel coordinates"),
        (picture(0), Shape("pit", "box", np.zeros(0)), "not pairs of pixel coordinates"),
        (picture(0), Shape("pit\0", "box", PIT.points), "control characters"),
    ],
    ids=range(8),
)
def test_a_bad_label_is_refused_whole(labels, image, shape, message):
    with pytest.raises(FlawlineError, match=message):
        labels.add(image, [PIT, shape], "kim")
    assert not labels.history()


def test_a_part_on_a_belt_is_cut_out_and_outlasts_its_evidence(write_plant, tmp_path):
    plant = load_plant(write_plant())
    frame = np.hstack(flanges([1, 3]))
    (tmp_path / "a/belt.png").write_bytes(encode_png(frame))
    run_until_idle(plant)
    with open_records(plant) as records:
        (result,) = records.index.at(range(1, 2))
        view = result.views[0]
        view.region.CopyFrom(Box(left=288.4, top=-3, right=600, bottom=280))
        assert labelled_shapes(records, result, view) is None
        with pytest.raises(FlawlineError, match="lies outside"):
            label_part(records, result, view, [box("pit", 100, 100, 110, 110)], "kim")
        label = label_part(records, result, view, [box("pit", 300, 100, 310, 110)], "kim")
        records.store.delete(view.image.key)
        assert np.array_equal(decode(Labels(records.store, "flange").image(label)), frame[:280, 288:])
        assert label.shapes[0].xyxy.tolist() == [12, 100, 22, 110]
        assert labelled_shapes(records, result, view)[0].xyxy.tolist() == [300, 100, 310, 110]
        assert records.notes.on_parts([result.result_id])[0].labelled.sha256 == label.sha256


def test_training_sees_a_twelve_bit_frame_as_the_line_does(labels, model, tmp_path):
    frame, preprocessing = encode_png(flanges([1])[0].astype(np.uint16) * 16), model.card.preprocessing
    (sample,) = fetch(labels, [labels.add(frame, [PIT], "kim", bit_depth=12)], tmp_path, preprocessing)
    assert np.array_equal(preprocessing.prepare(sample.image).image, preprocessing.prepare(frame, 12).image)


def test_the_queue_has_doubts_first_and_a_random_sample_of_ok_parts(plant):
    def result(name, verdict, score, label="pit"):
        image = Evidence(key="k")
        defects = [] if verdict == VERDICT_OK else [Defect(label=label, score=score)]
        named = {"result_id": name, "part_id": name, "line": "a", "product": "flange"}
        return Result(**named, verdict=verdict, score=score, defects=defects, image=image, views=[View(image=image)])

    results = [result(f"ok-{n}", VERDICT_OK, n / 1000) for n in range(100)]
    results += [result(f"ng-{n}", VERDICT_NG, 0.6 + n / 100) for n in range(20)]
    results += [result("band", VERDICT_REVIEW, 0.3), result("odd", VERDICT_REVIEW, 0.7, "anomaly")]
    results += [result("done", VERDICT_REVIEW, 0.4)]
    for each in results:
        each.decided_at.GetCurrentTime()
    with open_records(plant) as records:
        records.index.record("a", Batch(results))
        records.notes.add(
            Note(by="kim", line="a", product="flange", result_id="ng-9", review=Review(verdict=VERDICT_OK)),
            Note(by="kim", line="a", product="flange", result_id="done", labelled={"sha256": "0"}),
        )
        queue = label_queue(records, "flange", 10)
        assert queue == label_queue(records, "flange", 10)
        assert not label_queue(records, "capitals", 10)
    names = [suggestion.result.part_id for suggestion in queue]
    assert names[:5] == ["ng-9", "odd", "band", "ok-99", "ng-0"]
    assert len(set(names)) == 10
    assert "done" not in names
    assert [suggestion.why for suggestion in queue[8:]] == ["picked at random: 2 of 100 recent OK parts"] * 2


def test_imports_keep_splits_drop_duplicates_and_export_again(write_plant, tmp_path, bad):
    plant, folder = write_plant(), tmp_path / "set"
    for seed, split in enumerate(SPLITS, 50):
        write_labelled_parts(folder / split, 4, seed)
    for file in folder.glob("test/part-001.*"):
        shutil.copy(file, folder / "train" / f"copy{file.suffix}")
    (folder / "val/half.jpg").write_bytes(bad[:4000])
    (folder / "val/half.xml").write_text(voc_text([]))
    done = flawline("labels", "import", plant, "flange", folder, status=1)
    assert "Imported 12 labelled images, and dropped 1 duplicates." in done.stdout
    assert "half.jpg" in done.stderr
    listed = json_lines(flawline("labels", "list", plant, "flange", "--json"))
    assert Counter(label["split"] for label in listed) == dict.fromkeys(SPLITS, 4)

    flawline("labels", "export", plant, "flange", tmp_path / "out")
    assert Counter(sample.split for sample in read_dataset(tmp_path / "out").samples) == dict.fromkeys(SPLITS, 4)
    (tmp_path / "out/test").rename(tmp_path / "out/loose")
    file = tmp_path / "out/loose/annotations.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"annotations": []}))
    done = flawline("labels", "import", plant, "flange", tmp_path / "out")
    assert "Imported 2 labelled images, 2 of them corrections, and dropped 10 duplicates." in done.stdout
    current = Labels(open_store(load_plant(plant)), "flange").current()
    assert [len(label.shapes) for label in current if label.split == "test"] == [0] * 4
    assert "Did you mean" in flawline("labels", "queue", plant, "flang", status=2).stderr


def test_an_old_folder_does_not_undo_a_correction_made_on_the_line(labels, tmp_path):
    write_labelled_parts(tmp_path / "set", 3, 0)
    import_folder(labels, tmp_path / "set", "kim", Memory())
    labels.add((tmp_path / "set/part-000.jpg").read_bytes(), [PIT], "sam")
    assert import_folder(labels, tmp_path / "set", "kim", Memory()).duplicates == 3
    assert Counter(label.by for label in labels.current()) == {"kim": 2, "sam": 1}


def test_what_the_live_model_has_seen_never_tests_it(labels, model, tmp_path):
    write_labelled_parts(tmp_path / "set", 30, 0)
    samples = read_dataset(tmp_path / "set").samples
    memory = Memory.of(samples[:24], samples[24:])
    card = replace(model.card, metrics={"memory": memory.to_json()})
    labels.add(samples[1].image.read_bytes(), samples[1].shapes, "kim", split="test")
    labels.add(samples[2].image.read_bytes(), samples[2].shapes, "kim", split="val")
    imported = import_folder(labels, tmp_path / "set", "kim", memory).added
    assert Counter(label.split for label in imported) == {"train": 22, "val": 6}
    assert all(memory.knows(label.digest) for label in imported)
    with pytest.raises(FlawlineError, match="the gate could not compare"):
        make_lesson(labels.current(), card, [])
    unseen = labels.add(encode_jpeg(flanges([1])[0]), [PIT], "kim", split="test")
    lesson = make_lesson(labels.current(), card, [])
    assert (len(lesson.training), len(lesson.held_out), lesson.spent) == (23, 6, 1)
    assert [label.sha256 for label in lesson.test] == [unseen.sha256]
