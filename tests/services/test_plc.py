import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import trustme
from asyncua import ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256, SecurityPolicyNone
from asyncua.sync import Client
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as paho

from flawline import FlawlineError
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, Result
from flawline_services.alarms import standing_alarms
from flawline_services.backends import open_backends
from flawline_services.outputs import running_plc
from flawline_services.outputs.mqtt import probe_broker
from flawline_services.outputs.signals import Sieve, escaped
from flawline_services.plant import Line, load_plant
from flawline_services.plant.parts import Parts
from flawline_services.plant.plc import Mqtt
from flawline_services.pulses import Pulse
from flawline_services.stack.programs import conda_programs
from tests.helpers import in_background, printed, wait_for
from tests.servers import skipping_if_unavailable

LINE = Line(name="a", product="p", deadline_ms=60_000)
POSITIONS = itertools.count(1)


def verdict(number, lasts_s=60.0, verdict=VERDICT_OK, **fields):
    result = Result(
        **{"line": "a", "position": next(POSITIONS), "part_id": f"SN{number}", "verdict": verdict} | fields,
    )
    result.decided_at.GetCurrentTime()
    result.deadline_at.FromNanoseconds(time.time_ns() + int(lasts_s * 1e9))
    return result


def outlast(result):
    wait_for(lambda: time.time_ns() > result.deadline_at.ToNanoseconds() + 1e8)


def plant_with(folder, plc, line="{name: a, product: p, deadline_ms: 60000, cameras: [{name: top}]}", model="p"):
    path = folder / "plant.yaml"
    path.write_text(
        f"products: {{p: {{model: {model}}}}}\nlines: [{line}]\nplc: {plc}\n"
        "gateway: {listen: 127.0.0.1:0}\nconsole: {listen: 127.0.0.1:0}\n",
        "utf-8",
    )
    return path


@contextmanager
def outputs(folder, plc):
    plant = load_plant(plant_with(folder, plc))
    with open_backends(plant) as backends, running_plc(plant, backends) as addresses:
        yield SimpleNamespace(
            publish=lambda *results: backends.bus.publish_results(results),
            alarms=lambda: [note.alarm.message for note in standing_alarms(backends)],
            index=backends.index,
            **addresses,
        )


class Broker:
    """Mosquitto, set to keep for an absent subscriber all that it can."""

    def __init__(self, programs, folder, stack):
        self.programs, self._folder, self._stack = programs, folder, stack
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def start(self, settings="allow_anonymous true"):
        config = self._folder / "mosquitto.conf"
        config.write_text(
            f"user root\npersistence true\npersistence_location {self._folder}/\nlog_dest none\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )
        self.process = self._stack.enter_context(
            subprocess.Popen([self.programs.parent / "sbin/mosquitto", "-c", config])
        )
        self._stack.callback(self.process.kill)
        wait_for(self._listens)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def subscribe(self, prepare=lambda client: None):
        """As a PLC would that asks for all the storing there is. Gives the messages as they come, by their topic."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "plc", clean_session=False)
        messages, subscribed = [], threading.Event()
        client.on_connect = lambda *_: client.subscribe("flawline/#", qos=2)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: messages.append(message)
        client.reconnect_delay_set(0.05, 0.05)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()

        def leave():
            client.disconnect()
            client.loop_stop()

        def on(topic):
            assert not any(message.retain for message in messages)
            return [json.loads(message.payload) for message in messages if message.topic == f"flawline/{topic}"]

        self._stack.callback(leave)
        assert subscribed.wait(60)
        return SimpleNamespace(on=on, leave=leave, subscribed=subscribed)

    def _listens(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


@pytest.fixture
def broker(tmp_path):
    with skipping_if_unavailable():
        programs = conda_programs("mosquitto", ("mosquitto=2",))
    with ExitStack() as stack:
        yield Broker(programs, tmp_path, stack)


@contextmanager
def connected(address, prepare=lambda client: None):
    client = Client(address, timeout=60)
    try:
        prepare(client)
        client.connect()
        yield client
    finally:
        client.disconnect()


def node(client, path, line="a"):
    return client.get_node(f"ns=2;s=Lines/{line}/{path}")


def subscribe(client, *nodes):
    client.load_data_type_definitions()
    heard = []
    handler = SimpleNamespace(datachange_notification=lambda _, value, __: heard.append(value))
    subscription = client.create_subscription(20, handler)
    subscription.subscribe_data_change(nodes, queuesize=100)
    wait_for(lambda: len(heard) == len(nodes))
    heard.clear()
    return subscription, heard


def listed(client, name="OkSequences", line="a"):
    return sorted(filter(None, node(client, name, line).read_value()))


def test_a_running_plant_tells_the_plc_of_every_part_of_a_batch(tmp_path, broker, model_path, good, bad):
    broker.start()
    (tmp_path / "in").mkdir()
    path = plant_with(
        tmp_path,
        f"{{opcua: {{listen: 127.0.0.1:0}}, mqtt: {{broker: {broker.address}}}}}",
        "{name: 'Öl/+#1', product: p, deadline_ms: 100000, cameras: [{name: cam2, source: ./in}]}",
        model_path,
    )
    line, mqtt = "Öl%2F%2B%231", broker.subscribe()
    expected = [(number, VERDICT_NG if number % 3 else VERDICT_OK) for number in range(101, 121) if number != 110]
    with in_background("run", path) as process, connected(printed(process, "opcua")) as client:
        wait_for(lambda: node(client, "Ready", line).read_value() and mqtt.on(f"{line}/heartbeat"))
        _, heard = subscribe(client, node(client, "Result", line))
        for number, judged in expected:
            (tmp_path / "in" / f"{number:05}.jpg").write_bytes(good if judged == VERDICT_OK else bad)
        wait_for(lambda: len(heard) == len(mqtt.on(f"{line}/result")) == len(expected))

        assert [(result.Sequence, result.Verdict) for result in heard] == expected
        for count, (result, message) in enumerate(zip(heard, mqtt.on(f"{line}/result"), strict=True), 1):
            assert (result.Count, result.PartId) == (count, f"cam2/{result.Sequence:05}.jpg")
            assert all(message[name] == getattr(result, name) for name in ("Sequence", "Verdict", "PartId", "ResultId"))
            assert 0 < message["ValidMs"] < 100_000
        assert listed(client, line=line) == [number for number, judged in expected if judged == VERDICT_OK]
        assert client.read_values([node(client, f"Result/{name}", line) for name in ("Sequence", "Verdict")]) == [
            120,
            1,
        ]
        lines = client.nodes.objects.get_child("2:Lines").get_children()
        assert [each.read_display_name().Text for each in lines] == ["Öl/+#1"]

        mqtt.leave()
        later = broker.subscribe()
        wait_for(lambda: later.on(f"{line}/heartbeat"))
        assert not later.on(f"{line}/result")
    assert process.returncode == 0


@pytest.fixture(scope="module")
def opcua(tmp_path_factory):
    with outputs(tmp_path_factory.mktemp("opcua"), "{opcua: {listen: 127.0.0.1:0}, stall_s: 3}") as plc:
        yield plc


def test_an_ok_lapses_even_in_the_queue_of_a_client_that_was_not_listening(opcua):
    with connected(opcua.opcua) as client:
        subscription, heard = subscribe(client, *(node(client, name) for name in ("Result", "OkSequences")))
        client.tloop.post(subscription.aio_obj.set_publishing_mode(False))
        opcua.publish(verdict(1, 60), brief := verdict(2, 1), verdict(3, -1), verdict(4, late=True))
        outlast(brief)
        wait_for(lambda: listed(client) == [1])
        assert listed(client, "OkPartIds") == ["SN1"]
        assert client.read_values([node(client, f"Result/{name}") for name in ("Sequence", "Verdict")]) != [2, 1]

        client.tloop.post(subscription.aio_obj.set_publishing_mode(True))
        wait_for(lambda: any(isinstance(value, list) for value in heard))
        passed = {value.Sequence for value in heard if not isinstance(value, list) and value.Verdict == VERDICT_OK}
        assert passed == {number for value in heard if isinstance(value, list) for number in value if number} == {1}

        opcua.publish(verdict(1, verdict=VERDICT_NG))
        wait_for(lambda: not listed(client))


def test_no_client_can_write_a_verdict(opcua):
    with connected(opcua.opcua) as client:
        for name in ("Result/Verdict", "Result/Sequence", "OkSequences", "OkPartIds", "Heartbeat", "Ready"):
            with pytest.raises(ua.uaerrors.BadNotWritable):
                node(client, name).write_value(node(client, name).read_data_value().Value)
    with pytest.raises(ua.UaStatusCodeError), connected(opcua.opcua, lambda client: client.set_user("admin")):
        pass


def test_the_heartbeat_follows_the_worker_and_ready_the_cameras_too(opcua):
    worker, camera = Pulse(opcua.index, "a"), Pulse(opcua.index, "a", "top")
    with connected(opcua.opcua) as client:
        heartbeat, ready = node(client, "Heartbeat").read_value, node(client, "Ready").read_value
        assert (heartbeat(), ready()) == (0, False)
        wait_for(lambda: worker.beat() or ready())
        camera.beat(fault="camera fault: the picture is black")
        wait_for(lambda: worker.beat() or not ready())
        before = heartbeat()
        camera.beat()
        wait_for(lambda: worker.beat() or (ready() and heartbeat() > before))
        wait_for(lambda: not ready())
        stopped_at = heartbeat()
        time.sleep(0.6)
        assert heartbeat() == stopped_at


def test_a_taken_port_is_explained(opcua, tmp_path):
    taken = opcua.opcua.removeprefix("opc.tcp://")
    with pytest.raises(FlawlineError, match="cannot listen"), outputs(tmp_path, f"{{opcua: {{listen: {taken}}}}}"):
        pass


def issue(folder, name, key_type=trustme.KeyType.RSA):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", key_type=key_type)
    authority.cert_pem.write_to_path(folder / f"{name}-ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
    issued.private_key_pem.write_to_path(folder / f"{name}-key.pem")
    return folder / f"{name}.pem", folder / f"{name}-key.pem"


def test_with_a_login_opcua_needs_the_password_and_encryption(tmp_path, caplog, monkeypatch):
    (certificate, key), own = issue(tmp_path, "server"), issue(tmp_path, "client")
    login = f"user: plc, password: hunter2, tls: {{certificate: {certificate}, key: {key}}}"

    def logging_in(password, mode=ua.MessageSecurityMode.SignAndEncrypt):
        def prepare(client):
            if password:
                client.set_user("plc")
                client.set_password(password)
            if mode:
                client.set_security(SecurityPolicyBasic256Sha256, *own, None, certificate, mode)

        return prepare

    with outputs(tmp_path, f"{{opcua: {{listen: 127.0.0.1:0, {login}}}}}") as plc:
        plc.publish(verdict(7))
        with connected(plc.opcua, logging_in("hunter2")) as client:
            assert listed(client) == [7]
        # A client that pays no heed to what the server offers, so that it is the server that refuses.
        monkeypatch.setattr("asyncua.Client.find_endpoint", staticmethod(lambda endpoints, *_: endpoints[0]))
        in_the_clear = ua.UserTokenPolicy(SecurityPolicyUri=SecurityPolicyNone.URI)
        monkeypatch.setattr("asyncua.Client.server_policy", lambda *_: in_the_clear)
        for refused in (logging_in("hunter3"), logging_in(""), logging_in("hunter2", None)):
            with pytest.raises(ua.UaStatusCodeError), connected(plc.opcua, refused):
                pass
    assert caplog.text.count("was refused") == 2  # the anonymous one gets no further than its token
    assert "hunter" not in caplog.text


def test_after_an_outage_mqtt_brings_only_verdicts_that_still_hold(tmp_path, broker):
    def numbers():
        return [message["Sequence"] for message in mqtt.on("a/result")]

    broker.start()
    mqtt = broker.subscribe()
    with outputs(tmp_path, f"{{mqtt: {{broker: {broker.address}}}}}") as plc:
        plc.publish(first := verdict(1), first)
        wait_for(numbers)

        broker.process.send_signal(signal.SIGSTOP)  # its connections stay open, and take in what is sent
        os.waitpid(broker.process.pid, os.WUNTRACED)
        plc.publish(brief := verdict(2, 0.2), verdict(3))
        outlast(brief)
        broker.process.send_signal(signal.SIGCONT)
        wait_for(lambda: 3 in numbers())

        mqtt.subscribed.clear()
        broker.stop()
        assert broker.address in wait_for(plc.alarms)[0]
        plc.publish(*(stale := [verdict(4, 0.2) for _ in range(2000)]))
        outlast(stale[-1])
        broker.start()
        wait_for(lambda: mqtt.subscribed.is_set() and not plc.alarms())
        plc.publish(verdict(5))
        wait_for(lambda: 5 in numbers())
        assert numbers() == [1, 3, 5]


def test_mqtt_logs_in_over_tls_and_says_why_it_cannot(tmp_path, broker, caplog):
    (certificate, key), _ = issue(tmp_path, "broker", trustme.KeyType.ECDSA), issue(tmp_path, "other")
    passwords = tmp_path / "passwords"
    subprocess.run([broker.programs / "mosquitto_passwd", "-b", "-c", passwords, "me", "hunter2"], check=True)
    broker.start(f"password_file {passwords}\ncertfile {certificate}\nkeyfile {key}")

    def log_in(client):
        client.username_pw_set("me", "hunter2")
        client.tls_set(str(tmp_path / "broker-ca.pem"))

    def section(password, authority):
        return (
            f"{{mqtt: {{broker: {broker.address}, user: me, password: {password}, tls: {{ca: {authority}-ca.pem}}}}}}"
        )

    mqtt = broker.subscribe(log_in)
    for password, authority, cause in (("hunter3", "broker", "Not authorized"), ("hunter2", "other", "not trusted")):
        with outputs(tmp_path, section(password, authority)) as plc:
            plc.publish(verdict(1))
            wait_for(lambda cause=cause: any(cause in message for message in plc.alarms()))
    with outputs(tmp_path, section("hunter2", "broker")) as plc:
        wait_for(lambda: not plc.alarms())
        plc.publish(verdict(2))
        wait_for(lambda: [message["Sequence"] for message in mqtt.on("a/result")] == [2])
    assert "hunter" not in caplog.text
    assert probe_broker(load_plant(tmp_path / "plant.yaml").plc.mqtt) == plc.mqtt
    with pytest.raises(FlawlineError, match=r"plc\.mqtt\.tls"):
        probe_broker(Mqtt(broker=broker.address))


@given(st.lists(st.lists(st.tuples(st.integers(1, 30), st.sampled_from("ab")), max_size=8), max_size=8))
def test_whatever_is_replayed_a_verdict_goes_out_at_most_once_and_in_time(batches):
    sieve, sent = Sieve([LINE], after=5), []
    for batch in batches:
        results = [verdict(n, 60 if n % 3 else -1, position=n, line=line, late=n % 7 == 0) for n, line in batch]
        sent += [(each.sequence, each.result.line) for each in sieve.signals(results)]
    assert sent == sorted(set(sent))
    assert all(n > 5 and n % 3 and n % 7 and line == "a" for n, line in sent)


def test_a_camera_whose_clock_is_ahead_cannot_stretch_a_deadline():
    (stretched,) = Sieve([LINE], 0).signals([verdict(1, 86400)])
    assert stretched.remaining_s <= 60
    assert not Sieve([LINE], 0).signals([Result(line="a", position=1, verdict=VERDICT_OK)])


@pytest.mark.parametrize(
    ("part_id", "pattern", "sequence"),
    [
        ("cam2/shift-3/0042.jp2", None, 42),
        ("cam2/shift-3/good.png", None, 0),
        ("cam2/3fa09c#17", None, 17),
        ("SN4294967297", None, 1),
        ("cam2/0042_20270102.png", r"^(\d+)_", 42),
        ("cam2/x_20270102.png", r"^(\w+)_", 0),
    ],
)
def test_the_sequence_number_comes_with_the_image(tmp_path, part_id, pattern, sequence):
    plc = load_plant(plant_with(tmp_path, f"{{mqtt: {{}}, sequence_pattern: '{pattern}'}}")).plc if pattern else None
    (only,) = Sieve([LINE], 0, plc and plc.sequence_pattern).signals([verdict(0, part_id=part_id, camera="cam2")])
    assert only.sequence == sequence


def test_parts_on_a_belt_are_numbered_as_they_cross():
    belt = LINE.model_copy(update={"parts": Parts.model_construct(find="background")})
    crossing = [verdict(0, part_id=f"top/3fa0-{frame}-1") for frame in (40, 90)]
    assert [each.sequence for each in Sieve([belt], 0).signals(crossing)] == [1, 2]


@given(st.text("a%2F/+#$;", min_size=1), st.text("a%2F/+#$;", min_size=1))
def test_a_lines_name_stays_one_level_and_its_own(name, other):
    assert not set(escaped(name)) & set("/+#$;")
    assert (escaped(name) == escaped(other)) == (name == other)


@pytest.mark.parametrize(
    ("plc", "line", "message"),
    [
        ("{mqtt: {}}", "{name: a, product: p}", 'needs "deadline_ms"'),
        ("{mqtt: {}}", "{name: a, product: p, deadline_ms: 9, cameras: [{name: x}, {name: y}]}", "Join their views"),
        ("{mqtt: {}, lines: [b]}", None, 'no line "b"'),
        ("{stall_s: 5}", None, '"opcua", "mqtt" or both'),
        ("{opcua: {listen: 0.0.0.0:4840}}", None, "Only a server on loopback"),
        ("{opcua: {listen: 0.0.0.0:4840, user: me, password: hunter2}}", None, "give all of"),
        ("{mqtt: {broker: broker.invalid:1883, user: me, password: hunter2}}", None, "in the clear"),
        ("{mqtt: {broker: 'me:hunter2@broker.invalid:1883'}}", None, "HOST:PORT"),
        ("{mqtt: {broker: 'mqtt://me:hunter2@broker.invalid'}}", None, "HOST:PORT"),
        ("{mqtt: {topic: 'a/#'}}", None, "such as plant-2/flawline"),
        ("{mqtt: {}, sequence_pattern: '[0-9]+'}", None, "one pair of brackets"),
    ],
)
def test_an_unsafe_or_mistaken_section_is_refused(tmp_path, plc, line, message):
    with pytest.raises(FlawlineError, match=message) as refusal:
        load_plant(plant_with(tmp_path, plc, *filter(None, [line])))
    assert "hunter2" not in str(refusal.value)
