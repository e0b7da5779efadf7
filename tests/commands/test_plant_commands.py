import csv
import io
import signal
import threading

import grpc

from flawline.v1.inspection_pb2 import InspectRequest
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_services.plant import load_plant
from flawline_services.running import running_plant
from flawline_services.store import open_store
from tests.helpers import flawline, in_background, json_lines, printed, recorded, wait_for


def test_killed_at_any_moment_a_plant_inspects_nothing_twice_and_skips_nothing(write_plant, tmp_path, good, bad):
    path = write_plant()
    plant, names = load_plant(path), [f"{number}.jpg" for number in range(1200)]
    for line in "ab":
        for number, name in enumerate(names):
            (tmp_path / line / name).write_bytes(bad if number % 3 else good)
    for progress in (1, 500, 1000):
        with in_background("run", path) as process:
            printed(process, "gateway")
            wait_for(lambda progress=progress: recorded(plant)[progress:])
            process.kill()
    flawline("run", path, "--until-idle")
    for line in "ab":
        assert sorted(result["source"] for result in recorded(plant, line=line)) == sorted(names)
    store = open_store(plant)
    assert sum(store.get(key).count(b"\n") for key in store.keys("results")) == 2400


def test_a_second_run_is_refused_and_ctrl_c_ends_the_first(write_plant):
    with in_background("run", write_plant()) as process:
        assert printed(process, "gateway").startswith("127.0.0.1:")
        assert "Another `flawline run`" in flawline("run", write_plant(), status=2).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_results_filter_export_and_keep_formulas_as_text(write_plant, tmp_path, good, bad):
    path = write_plant()
    with (
        running_plant(load_plant(path), threading.Event()) as running,
        grpc.insecure_channel(running.gateway) as channel,
    ):
        for serial, image in {"=1+1": bad, '../Öl, "检测"': good}.items():
            request = InspectRequest(line="a", idempotency_key=serial, part_id=serial, image=image)
            InspectionServiceStub(channel).Inspect(request)
    rows = list(
        csv.DictReader(io.StringIO(flawline("results", path, "--csv", env={"PYTHONIOENCODING": "ascii"}).stdout))
    )
    assert [(row["part_id"], row["verdict"]) for row in rows] == [("'=1+1", "NG"), ('../Öl, "检测"', "OK")]
    assert [r["part_id"] for r in json_lines(flawline("results", path, "--json", "--verdict", "ng"))] == ["=1+1"]
    assert not flawline("results", path, "--json", "--until", "2020-01-01").stdout
    assert "2 parts: 1 OK, 1 NG" in flawline("results", path, "--evidence", tmp_path / "out").stdout
    copied = [file.read_bytes() for file in sorted((tmp_path / "out").iterdir())]
    assert copied[1:] == [bad, good]
    assert "Known: a, b." in flawline("results", path, "--line", "x", status=2).stderr


def test_an_edited_model_stops_start_up_until_it_is_promoted(write_plant, model_path, other_model_path):
    path = write_plant()
    flawline("run", path, "--until-idle")
    path.write_text(path.read_text().replace(str(model_path), str(other_model_path)))
    assert "flawline models promote" in flawline("run", path, "--until-idle", status=2).stderr
    assert "Version 2 of flange" in flawline("models", "promote", path, "flange", other_model_path).stdout
    flawline("run", path, "--until-idle")
    assert "Version 1 of flange" in flawline("models", "rollback", path, "flange").stdout
    assert "rollback" in flawline("models", "list", path, "flange").stdout


def test_check_names_everything_that_is_wrong(write_plant):
    assert "WRONG" not in flawline("check", write_plant()).stdout
    dead = (
        "kafka: {servers: 127.0.0.1:1}\nray: {address: 127.0.0.1:1}\n"
        "s3: {endpoint: 'http://127.0.0.1:1', access_key: me, secret_key: hunter2}\n"
        "database: {url: 'postgresql://me:hunter2@127.0.0.1:1/x'}\n"
    )
    output = flawline("check", write_plant(dead, camera="source: ./typo"), status=1).stdout
    wrong = [line.split(":")[0].removeprefix("WRONG  ") for line in output.splitlines() if line.startswith("WRONG")]
    assert wrong == ["store", "index", "kafka", "ray", "camera top of a"]
    assert "hunter2" not in output
