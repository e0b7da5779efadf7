"""A part comes back."""

import json
import re

import lxml.html
import pytest

from flawline import FlawlineError
from flawline.v1.notes_pb2 import Review
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK
from flawline_services.backends import open_backends
from flawline_services.complaints import Cause, attempts_at, investigate, pin, pinned, unpin
from flawline_services.registry import Registry
from flawline_services.replaying import Replayer
from flawline_services.shelf import stock_shelf
from flawline_services.suspects import neighbours, suspects
from tests.helpers import flawline, worker_of
from tests.recorded import add_note, frame, lax, plant_with, results_of, s3_and_database


def for_each_class(model, rule):
    return f"specification: {{classes: {{{', '.join(f'{label}: {rule}' for label in model.classes)}}}}}"


@pytest.mark.parametrize(
    ("rule", "image", "review", "cause", "words"),
    [
        ("{}", "good", None, Cause.NOT_SEEN, "hidden from the cameras"),
        ("{threshold: 1, review: 1}", "bad", None, Cause.BELOW_THRESHOLD, "under its threshold of 1.00"),
        ("{allowed: any}", "bad", None, Cause.ALLOWED, "the specification allowed"),
        ("{}", "bad", VERDICT_OK, Cause.OVERRIDDEN, "ana passed it on"),
        ("{}", "bad", VERDICT_NG, Cause.NOT_EJECTED, "ejector"),
        ("{threshold: 1, review: 0.3}", "bad", None, Cause.NOT_REVIEWED, "nobody has passed it"),
        ("{}", "broken", None, Cause.NOT_INSPECTED, "not a JPEG"),
    ],
)
def test_each_way_of_getting_through_is_told_apart(tmp_path, model, good, bad, rule, image, review, cause, words):
    plant = plant_with(tmp_path, model.file, for_each_class(model, rule))
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame({"good": good, "bad": bad, "broken": b"?"}[image], "SN1")])
        (result,) = attempts_at(backends, " SN1 ")
        if review:
            add_note(backends, result, review=Review(verdict=review))
        complaint = investigate(plant, backends, Replayer(plant, backends), result)
    assert (complaint.cause, complaint.reproduced) == (cause, True)
    assert words in complaint.explanation


def test_a_defect_that_only_a_later_model_can_find_was_missed(tmp_path, model, bad):
    plant = plant_with(tmp_path, model.file, for_each_class(model, "{}"))
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame(bad)])
        (result,), registry = results_of(backends), Registry(backends.store, "flange")
        result.verdict, result.model = VERDICT_OK, "sha256:" + "0" * 64  # by a model that saw nothing and is lost
        for judged in (result, result.views[0]):
            judged.ClearField("defects")
        result.views[0].ClearField("faint")
        complaint = investigate(plant, backends, Replayer(plant, backends), result, "1")
        assert (complaint.cause, complaint.then, complaint.version) == (Cause.MISSED, None, registry.version("1"))
    assert "is missing from the store" in complaint.problem
    assert "Version 1 catches it, as NG" in complaint.outlook


def test_pins_stand_until_taken_back_and_need_pictures(tmp_path, model, good):
    plant = plant_with(tmp_path, model.file)
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame(good), frame(good), frame(b"?")])
        first, second, broken = results_of(backends)
        for result in (first, second, first):
            pin(backends, result, "ana", "returned")
        unpin(backends, second, "ana")
        assert (pinned(backends, "flange"), pinned(backends, "other")) == ([first], [])
        with pytest.raises(FlawlineError, match="no model could catch it"):
            pin(backends, broken, "ana", "")
        backends.store.delete(second.image.key)
        with pytest.raises(FlawlineError, match="the gate needs its pictures"):
            pin(backends, second, "ana", "")


def test_a_files_name_will_do_for_a_serial_but_never_a_piece_of_it(tmp_path, model, good):
    plant, ids = plant_with(tmp_path, model.file), ["top/SN12.jpg", "top/SN123.jpg", "top/x/SN123.png"]
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame(good, part_id) for part_id in ids])
        first = results_of(backends)[0]
        assert [attempts_at(backends, each) for each in ("SN12", "SN12.jpg", first.result_id)] == [[first]] * 3
        with pytest.raises(FlawlineError, match=f"{ids[1]}, {ids[2]}"):
            attempts_at(backends, "SN123")
        for serial in ("SN1", "sn12", "", "%", "a\0b", "\udcff"):
            with pytest.raises(FlawlineError, match="No part"):
                attempts_at(backends, serial)


def test_suspects_come_in_steps_and_a_part_without_pictures_is_not_cleared(tmp_path, model, cluster, good, bad):
    plant = plant_with(tmp_path, lax(model), extra=s3_and_database(cluster))
    with open_backends(plant) as backends:
        worker = worker_of(plant, backends)
        worker.commit([frame(image, f"SN{n}", lot="L1") for n, image in enumerate([bad, good, bad, b"?", bad])])
        worker.commit([frame(bad, "lost", lot="L1")])
        worker.commit([frame(bad, "next lot", lot="L2")])
        returned, *_, lost, _ = results_of(backends)
        backends.store.delete(lost.image.key)
        Registry(backends.store, "flange").promote(model.file, "ana")
        setup, replayer = stock_shelf(plant, "flange", backends.store), Replayer(plant, backends)

        def search(wanted, after=0, seconds=0):
            return suspects(backends, replayer, wanted, setup, after, seconds, returned.result_id)

        whole = search(neighbours(returned))
        assert whole.left == 4
        while whole.left:
            whole = whole.then(search(neighbours(returned), whole.after))
        assert whole == search(neighbours(returned), seconds=600)
        assert ([each.result.part_id for each in whole.found], whole.judged, whole.unreadable) == (["SN2", "SN4"], 3, 1)
        assert search(neighbours(returned, hours=1), seconds=600).found[-1].result.part_id == "next lot"


def test_the_command_answers_beside_a_running_plant_and_text_stays_text(tmp_path, model, good, bad):
    plant, serial = plant_with(tmp_path, lax(model)), '<script>alert("检")</script>'
    with open_backends(plant) as backends:
        worker_of(plant, backends).commit([frame(good, serial), frame(bad, serial), frame(bad, "<b>"), frame(good)])
        Registry(backends.store, "flange").promote(model.file, "ana")
        command = ["replay", tmp_path / "plant.yaml"]
        done = flawline(*command, serial, "--pin", "--why", "<i>", "--json", "--report", tmp_path / "report.html")
        assert [result.attempt for result in pinned(backends, "flange")] == [2]
    answer = json.loads(done.stdout)
    assert (answer["cause"], answer["reproduced"], answer["pinned"]) == ("below_threshold", True, True)
    assert (answer["then"]["verdict"], answer["today"]["verdict"], answer["version"]) == ("OK", "NG", 2)
    assert [suspect["part_id"] for suspect in answer["suspects"]] == ["<b>"]
    html = (tmp_path / "report.html").read_text("utf-8")
    page = lxml.html.fromstring(html)
    assert page.findtext(".//h1") == f"Complaint about {serial}"
    assert "Pinned as must catch: <i>" in page.text_content()
    assert not page.xpath("//script | //i | //td/b")
    assert len(page.xpath("//image")) == 2
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:href|src)="([^"]*)', html))
    assert "is on record" in flawline(*command, "SN9", status=2).stderr
