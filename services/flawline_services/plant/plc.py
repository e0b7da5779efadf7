"""The plant file's section on how verdicts reach the PLC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator

from flawline.errors import suggest
from flawline_services.plant.sections import Address, Name, PlacedError, RelativePath, Section
from flawline_services.plant.servers import KeyPair, OptionalTls, host_of, is_loopback

if TYPE_CHECKING:
    from flawline_services.plant.schema import Line

_HOST = re.compile(r"[\w%:-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)


def _number_pattern(text: Any) -> re.Pattern[str]:
    with suppress(re.error):
        if (pattern := re.compile(str(text))).groups == 1:
            return pattern
    raise ValueError(r"expected a regular expression with one pair of brackets around the number, such as '^(\d+)_'")


def _topic(text: str) -> str:
    if set(text) & set("+#$") or not all(text.split("/")):
        raise ValueError("expected the first levels of a topic, without + # or $, such as plant-2/flawline")
    return text


class Login(Section):
    user: Name | None = None
    password: SecretStr | None = Field(None, min_length=1)


class OpcUaTls(KeyPair):
    certificate: RelativePath


class OpcUa(Login):
    listen: Address = "127.0.0.1:4840"
    tls: OpcUaTls | None = None

    @model_validator(mode="after")
    def _is_closed_to_strangers(self) -> Self:
        is_open = not (self.user or self.password or self.tls) and is_loopback(host_of(self.listen))
        if not (is_open or (self.user and self.password and self.tls)):
            raise ValueError(
                'give all of "user", "password" and tls: {certificate: FILE, key: FILE}. '
                "Only a server on loopback, such as 127.0.0.1:4840, may have none of them"
            )
        return self


class Mqtt(Login):
    broker: Address = "127.0.0.1:1883"
    tls: OptionalTls = None
    topic: Annotated[Name, AfterValidator(_topic)] = "flawline"

    @model_validator(mode="after")
    def _can_be_reached_safely(self) -> Self:
        host = host_of(self.broker)
        if not (_HOST.fullmatch(host) and int(self.broker.rpartition(":")[2])):
            raise PlacedError("expected HOST:PORT, such as 127.0.0.1:1883", "broker")
        if self.password and not self.user:
            raise ValueError('the key "user" is missing')
        if self.password and not (self.tls or is_loopback(host)):
            raise PlacedError('it would cross the network in the clear. Add "tls: true" or tls: {ca: FILE}', "password")
        return self


class Plc(Section):
    lines: list[Name] | None = Field(None, min_length=1)  # None: all
    opcua: OpcUa | None = None
    mqtt: Mqtt | None = None
    sequence_pattern: Annotated[re.Pattern[str], PlainValidator(_number_pattern)] | None = None  # in the part id
    stall_s: float = Field(5, ge=3, le=3600)  # without a sign from a line's worker, its heartbeat stops

    @model_validator(mode="after")
    def _has_an_output(self) -> Self:
        if not (self.opcua or self.mqtt):
            raise ValueError('expected "opcua", "mqtt" or both, such as opcua: {listen: 127.0.0.1:4840}')
        return self

    def serves(self, line: "Line") -> bool:
        return self.lines is None or line.name in self.lines

    def check_lines(self, lines: Sequence["Line"]) -> None:
        names = [line.name for line in lines]
        for position, name in enumerate(self.lines or ()):
            if name not in names:
                raise PlacedError(f'there is no line "{name}". {suggest(name, names)}', "plc", "lines", position)
        for position, line in enumerate(lines):
            if self.serves(line) and not line.deadline_ms:
                message = 'a line with a PLC needs "deadline_ms": the time from capture until the ejector must know'
                raise PlacedError(message, "lines", position)
            if self.serves(line) and len(line.cameras) > 1 and not line.parts:
                message = 'one camera\'s OK would pass a part that another rejects. Join their views with "parts"'
                raise PlacedError(message, "lines", position, "cameras")
