"""Verdicts over MQTT, sent so that nothing can store them for later.

paho sends a message of QoS 1 again after an outage, and a broker keeps it for a subscriber that is away. So everything
goes at QoS 0, and waits here, where its deadline is known, until the broker has just answered.
"""

import json
import socket
import ssl
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from flawline.errors import FlawlineError
from flawline_services.access.tls import client_context, handshake_problem
from flawline_services.alarms import Alarms
from flawline_services.outputs.signals import Signal, escaped
from flawline_services.plant.plc import Mqtt
from flawline_services.plant.servers import host_of
from flawline_services.retrying import running_loop

MAX_WAITING = 10_000

_KEEPALIVE_S = 5
_PATIENCE_S = 1.0  # for the first connection, and for the last verdicts to leave
_HEARTBEAT_LASTS_S = 0.25


@dataclass(frozen=True)
class _Message:
    topic: str
    fields: Callable[[], dict[str, Any]]
    lapses_at: float  # on the monotonic clock


class MqttOutput:
    def __init__(self, settings: Mqtt) -> None:
        self._settings = settings
        self._waiting = deque[_Message](maxlen=MAX_WAITING)
        self._tried = threading.Event()
        self.trouble = ""  # why there is no connection
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"flawline{uuid.uuid4().hex[:12]}", protocol=MQTTv5)
        if settings.user:
            client.username_pw_set(settings.user, settings.password.get_secret_value() if settings.password else None)
        if settings.tls:
            client.tls_set_context(client_context(settings.tls))
        client.connect_timeout = 2
        client.reconnect_delay_set(1, 2)
        client.on_socket_open, client.on_unsubscribe = _send_without_delay, self._publish_waiting
        client.on_connect, client.on_connect_fail, client.on_disconnect = self._answered, self._failed, self._lost

    def __str__(self) -> str:
        return f"{'mqtts' if self._settings.tls else 'mqtt'}://{self._settings.broker}/{self._settings.topic}"

    def open(self, patience_s: float = _PATIENCE_S) -> bool:
        """Whether it has connected by then. It goes on trying either way."""
        broker = self._settings.broker
        self._client.connect_async(host_of(broker), int(broker.rpartition(":")[2]), _KEEPALIVE_S, clean_start=True)
        self._client.loop_start()
        return self._tried.wait(patience_s) and not self.trouble

    def close(self) -> None:
        until = time.monotonic() + _PATIENCE_S
        while self._waiting and self._client.is_connected() and time.monotonic() < until:
            time.sleep(0.01)
        self._client.disconnect()
        self._client.loop_stop()

    def send(self, signals: Sequence[Signal]) -> None:
        self._post([_Message(self._topic(each.result.line, "result"), each.fields, each.lapses_at) for each in signals])

    def beat(self, line: str, heartbeat: int | None, ready: bool) -> None:
        if heartbeat is not None and self._client.is_connected():
            fields = {"Heartbeat": heartbeat, "Ready": ready}
            self._post([_Message(self._topic(line, "heartbeat"), fields.copy, time.monotonic() + _HEARTBEAT_LASTS_S)])

    def _topic(self, line: str, kind: str) -> str:
        return f"{self._settings.topic}/{escaped(line)}/{kind}"

    def _post(self, messages: Sequence[_Message]) -> None:
        """Unsubscribing from nothing is a question that every broker answers, and that no subscriber sees."""
        self._waiting.extend(messages)
        if self._client.is_connected():
            self._client.unsubscribe(self._settings.topic)

    def _publish_waiting(self, *_: object) -> None:
        while self._waiting:
            message = self._waiting.popleft()
            if (remaining_s := message.lapses_at - time.monotonic()) > 0:
                properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
                properties.MessageExpiryInterval = max(int(remaining_s), 1)  # for brokers that queue even QoS 0
                payload = json.dumps(message.fields(), default=_as_text, ensure_ascii=False)
                self._client.publish(message.topic, payload, qos=0, retain=False, properties=properties)

    def _answered(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _: object) -> None:
        advice = "It must speak MQTT 5, and know plc.mqtt.user and its password."
        self.trouble = f"It refuses the connection ({reason}). {advice}" if reason.is_failure else ""
        self._tried.set()
        if not reason.is_failure:
            self._publish_waiting()

    def _failed(self, *_: object) -> None:
        error = sys.exception()  # paho calls this while it handles the error, and does not pass it
        trouble = f"{getattr(error, 'strerror', None) or 'No answer'}. Check that it runs, and the network."
        if self._settings.tls and isinstance(error, ssl.SSLError):
            trouble = handshake_problem(self._settings.tls, "plc.mqtt", self._client.host, self._client.port) or trouble
        self.trouble = trouble
        self._tried.set()

    def _lost(self, *_: object) -> None:
        self.trouble = self.trouble or "The connection broke off. Check the broker, the network and plc.mqtt.tls."
        self._tried.set()


@contextmanager
def running_mqtt(settings: Mqtt, alarms: Alarms) -> Iterator[MqttOutput]:
    """A broker that is away raises an alarm, and is tried again."""
    output = MqttOutput(settings)

    def watch(stop: threading.Event) -> None:
        reported = ""
        while not stop.wait(0.25):
            if (trouble := output.trouble) != reported:
                alarms.set("mqtt", "")  # or it would keep naming the earlier cause
            reported = trouble
            alarms.set("mqtt", trouble and f"No verdict reaches the MQTT broker at {settings.broker}. {trouble}")

    output.open()
    with closing(output), running_loop("Watching the MQTT broker", watch):
        yield output


def probe_broker(settings: Mqtt) -> str:
    with closing(MqttOutput(settings)) as output:
        if not output.open(_KEEPALIVE_S):
            raise FlawlineError(f"{settings.broker}: {output.trouble or 'The broker does not answer.'}")
        return str(output)


def _send_without_delay(_client: Client, _data: object, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _as_text(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
