import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from flawline import FlawlineError
from flawline.modelfile import ModelFile
from flawline.v1.frames_pb2 import Frame
from flawline_services.alarms import Alarms
from flawline_services.backends import open_backends
from flawline_services.monitoring import looks, running_monitoring
from flawline_services.monitoring.endpoint import MAX_CONNECTIONS
from flawline_services.plant import load_plant
from flawline_services.plant.monitoring import Monitoring
from flawline_services.pulses import Pulse
from flawline_services.registry import Registry
from flawline_services.running import running_plant
from flawline_services.stack.programs import conda_programs
from tests.helpers import flawline, free_port, recorded, wait_for
from tests.servers import skipping_if_unavailable

FILES = Path(__file__).parents[2] / "helm/flawline/files"
TOKEN = "a-token-of-sixteen"

http = httpx.Client(trust_env=False, timeout=30)


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(looks, "EVERY_S", 0.05)
    monkeypatch.setattr(Pulse, "in_this_process", type(Pulse.in_this_process)())  # earlier tests may have left some


def monitored(plant, **settings):
    return plant.model_copy(update={"monitoring": Monitoring(**{"listen": "127.0.0.1:0"} | settings)})


def scrape(url):
    families = text_string_to_metric_families(http.get(url).raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def total(url, name, **labels):
    return sum(each.value for each in scrape(url) if each.name == name and labels.items() <= each.labels.items())


def status(url, path):
    return http.get(url.replace("/metrics", path)).status_code


def frame(name, line="a", age_s=0, **content):
    made = Frame(frame_id=name, part_id=name, line=line, camera="top", **content)
    made.captured_at.FromNanoseconds(time.time_ns() - age_s * 10**9)
    return made


def with_deadline(plant):
    return plant.model_copy(
        update={"lines": [line.model_copy(update={"deadline_ms": 600_000}) for line in plant.lines]}
    )


def test_each_part_is_counted_once_however_often_it_is_delivered(plant, good, bad, other_model_path):
    with running_plant(with_deadline(monitored(plant)), threading.Event()) as running:
        url, backends = running.addresses["metrics"], running.backends
        frames = [frame("good", image=good), frame("bad", image=bad), frame("late", age_s=700, image=good)]
        frames.append(frame("dropped", fault="dropped: the line could not keep up"))
        for _ in range(2):
            backends.submit("a", frames, only_copy=False)
        backends.submit("a", [frame("last", image=good)], only_copy=False)
        wait_for(lambda: total(url, "flawline_verdict_seconds_count") == 5)

        verdicts = [result["verdict"] for result in recorded(plant)]
        assert sorted(verdicts) == ["NG", "NOT_INSPECTED", "NOT_INSPECTED", "OK", "OK"]
        for verdict in verdicts:
            assert total(url, "flawline_parts_total", line="a", verdict=verdict) == verdicts.count(verdict)
        assert total(url, "flawline_parts_total", line="b") == 0
        assert total(url, "flawline_dropped_frames_total") == total(url, "flawline_missed_deadlines_total") == 1
        assert total(url, "flawline_stage_seconds_count", stage="detector") == 5
        assert 700 < total(url, "flawline_verdict_seconds_sum") < 1500
        wait_for(lambda: total(url, "flawline_line_up") == total(url, "flawline_camera_up") == 2)

        wait_for(lambda: total(url, "flawline_model_version", line="a") == 1)
        Registry(backends.store, "flange").promote(ModelFile.read(other_model_path), by="test")
        wait_for(lambda: total(url, "flawline_model_version", line="a") == 2)


def test_only_upkeep_tells_of_the_plant(plant, good):
    plant = monitored(plant)
    with ExitStack() as stack:
        backends = stack.enter_context(open_backends(plant))
        upkeep = stack.enter_context(running_monitoring(plant, backends, ["upkeep"]))
        gateway = stack.enter_context(running_monitoring(plant, backends, ["gateway"]))
        backends.submit("b", [frame(str(number), "b", image=good) for number in range(3)], only_copy=False)
        Alarms(backends).set("focus", "The lens is dirty.", line="a", camera='to"p\n')

        wait_for(lambda: total(upkeep, "flawline_lag_frames", line="b") == 3)
        wait_for(lambda: total(upkeep, "flawline_alarm", alarm="focus", camera='to"p\n') == 1)
        assert total(upkeep, "flawline_line_up") == total(upkeep, "flawline_camera_up") == 0
        wait_for(lambda: total(gateway, "flawline_server_up") == 3)
        assert {each.name for each in scrape(gateway) if "flawline" in each.name} == {"flawline_server_up"}

        Alarms(backends).set("focus", "", line="a", camera='to"p\n')
        wait_for(lambda: not total(upkeep, "flawline_alarm"))


@contextmanager
def endpoint(write_plant, **settings):
    plant = monitored(load_plant(write_plant()), **settings)
    with open_backends(plant) as backends, running_monitoring(plant, backends, ["ingest"]) as url:
        yield url, backends


def test_a_loop_that_stands_still_fails_the_probes(write_plant):
    with endpoint(write_plant, stalled_s=0.3) as (url, backends):
        pulse = Pulse(backends.index, "a", "top")
        wait_for(lambda: status(url, "/livez") == 503)
        assert status(url, "/readyz") == 503
        wait_for(lambda: pulse.beat() or status(url, "/livez") == status(url, "/readyz") == 200)


@pytest.mark.parametrize("culprit", ["camera", "index", "full store"])
def test_no_restart_is_asked_for_where_it_cannot_help(write_plant, culprit):
    with endpoint(write_plant, stalled_s=0.1) as (url, backends):
        pulse = Pulse(backends.index, "a", "top")
        wait_for(lambda: status(url, "/livez") == 503)
        if culprit == "camera":
            pulse.beat(fault="camera fault: no picture")
        elif culprit == "index":
            with backends.index.engine.begin() as connection:
                connection.execute(text("DROP TABLE commit_order"))
        else:
            Alarms(backends).set("store-full", "The store is full.", line="a")
        wait_for(lambda: total(url, "flawline_server_up") == (3 if culprit == "camera" else 2))
        time.sleep(0.3)
        assert (status(url, "/livez"), status(url, "/readyz")) == (200, 503)


def test_nothing_listens_unless_the_plant_file_asks(write_plant):
    plant = load_plant(write_plant())
    with open_backends(plant) as backends, running_monitoring(plant, backends, ["upkeep"]) as url:
        assert url is None
    assert not Monitoring().needs_token
    assert Monitoring(listen="0.0.0.0:9464").needs_token


def test_the_token_guards_the_metrics_and_not_the_probes(write_plant):
    with endpoint(write_plant, token=TOKEN) as (url, _):
        for wrong in (b"", b"Bearer", b"Bearer x", f"Basic {TOKEN}".encode(), b"Bearer \xff"):
            assert http.get(url, headers={"Authorization": wrong}).status_code == 401
        assert http.get(url, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert http.get(url.replace("metrics", "livez")).text == "up\n"
        assert status(url, "/other") == 404


def test_idle_connections_do_not_fail_a_probe_and_a_taken_port_is_explained(write_plant):
    with endpoint(write_plant) as (url, backends), ExitStack() as stack:
        port = httpx.URL(url).port
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(MAX_CONNECTIONS + 5)]
        assert status(url, "/livez") == 200
        assert idle[0].recv(1) == b""
        second = monitored(load_plant(write_plant()), listen=f"127.0.0.1:{port}")
        with pytest.raises(FlawlineError, match=r"monitoring\.listen"), running_monitoring(second, backends, []):
            pass


def test_json_logs_carry_each_part_id(write_plant, tmp_path, good, bad):
    path = write_plant("console: {listen: 127.0.0.1:0}\n")
    (tmp_path / "a" / 'Öl "1" %s.jpg').write_bytes(good)
    (tmp_path / "b" / "2.jpg").write_bytes(bad)
    done = flawline("run", path, "--until-idle", env=os.environ | {"FLAWLINE_LOG_FORMAT": "json"})
    entries = [json.loads(line) for line in done.stderr.splitlines() if not line.startswith("Recorded 2 parts")]
    assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries)
    keys = ("part_id", "result_id", "line", "verdict", "model")
    logged = sorted([entry[key] for key in keys] for entry in entries if "part_id" in entry)
    assert logged == sorted([result[key] for key in keys] for result in recorded(load_plant(path)))
    assert len(logged) == 2


@contextmanager
def running_prometheus(folder, target):
    with skipping_if_unavailable():
        program = conda_programs("prometheus", ("prometheus",)) / "prometheus"
    job = {"job_name": "flawline", "static_configs": [{"targets": [target]}], "authorization": {"credentials": TOKEN}}
    settings = {"global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(settings | {"rule_files": [str(FILES / "alerts.yaml")]}))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with suppress(httpx.TransportError):
            answer = http.get(f"http://{address}/api/v1/query", params={"query": expression})
            if answer.status_code != 503:
                return answer.raise_for_status().json()["data"]["result"]
        return None

    with subprocess.Popen([program, f"--web.listen-address={address}", "--log.level=error"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def test_prometheus_answers_each_query_of_the_dashboard_and_raises_the_alerts(write_plant, tmp_path, good, bad):
    plant = with_deadline(monitored(load_plant(write_plant("console: {listen: 127.0.0.1:0}\n")), token=TOKEN))
    with ExitStack() as stack:
        running = stack.enter_context(running_plant(plant, threading.Event()))
        url = httpx.URL(running.addresses["metrics"])
        query = stack.enter_context(running_prometheus(tmp_path, f"{url.host}:{url.port}"))
        wait_for(lambda: query("flawline_parts_total"))
        (tmp_path / "a/bad.jpg").write_bytes(bad)
        trouble = [frame("late", age_s=700, image=good), frame("dropped", fault="dropped: no room")]
        running.backends.submit("a", trouble, only_copy=False)
        Alarms(running.backends).set("test", "Something is wrong.", line="a")

        panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
        for expression in [target["expr"] for panel in panels for target in panel["targets"]]:
            for variable, value in {"$job": "flawline", "$line": ".*", "$__rate_interval": "5m"}.items():
                expression = expression.replace(variable, value)
            assert wait_for(partial(query, expression))
        for name in set(re.findall(r"\bflawline_\w+", (FILES / "alerts.yaml").read_text())):
            assert query(name), name
        expected = {"FlawlineAlarm", "FlawlineDroppingFrames", "FlawlineMissingDeadlines", "FlawlineNotInspecting"}
        wait_for(lambda: {alert["metric"]["alertname"] for alert in query("ALERTS")} == expected)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on the PATH, and conda-forge has none")
def test_each_alert_fires_when_it_should_and_not_before():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts.test.yaml")], check=True)
