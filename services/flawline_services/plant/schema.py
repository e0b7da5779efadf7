"""What a plant file may say."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from flawline.errors import suggest
from flawline.files import printable


@dataclass(frozen=True)
class Stream:
    url: str = field(repr=False)

    def __str__(self) -> str:
        """Without user, password or path, since some cameras take the password in the path."""
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{re.split('[/?#]', rest.rpartition('@')[2])[0]}"


@dataclass(frozen=True)
class Usb:
    index: int

    def __str__(self) -> str:
        return f"USB camera {self.index}"


class PlacedError(ValueError):
    """A mistake that shows only across several keys, with the path to the one to blame."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def _path(text: Any, info: ValidationInfo) -> Path:
    if not isinstance(text, str) or printable(text) != text:
        raise ValueError("expected a path. Write a Windows path without double quotes, in which \\ starts an escape")
    folder: Path = (info.context or {})["folder"]
    return folder / Path(text.replace("\\", "/")).expanduser()


def _source(text: Any, info: ValidationInfo) -> Path | Stream | Usb:
    if isinstance(text, str) and text.isdecimal():
        return Usb(int(text))
    scheme, is_address, rest = str(text).partition("://")
    if not is_address:
        return _path(text, info)
    if scheme.lower() not in ("rtsp", "rtsps"):
        raise ValueError("expected a folder, a video file, an rtsp:// address or the number of a USB camera")
    return Stream(f"{scheme.lower()}://{rest}")


def _name(text: str) -> str:
    if printable(text) != text or not 0 < len(text) <= 100:
        raise ValueError("a name has 1 to 100 printable characters")
    return text


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:50051")
    return address


def _loopback(address: str) -> str:
    host = address.rpartition(":")[0].strip("[]")
    if host != "localhost" and not (re.fullmatch(r"[\d.:]+", host) and ipaddress.ip_address(host).is_loopback):
        raise ValueError("the gateway checks no credentials, so it listens on loopback only, such as 127.0.0.1:50051")
    return address


def _url_with(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if urlsplit(url).scheme not in schemes or not urlsplit(url).hostname:
            raise ValueError(f"expected an address that starts with {' or '.join(f'{s}://' for s in schemes)}")
        return url

    return AfterValidator(check)


def _require_distinct(names: Iterable[str], key: str) -> None:
    seen = set()
    for position, name in enumerate(names):
        if name in seen:
            raise PlacedError(f'the name "{name}" is used twice', key, position, "name")
        seen.add(name)


Name = Annotated[str, AfterValidator(_name)]
Address = Annotated[str, AfterValidator(_host_and_port)]
RelativePath = Annotated[Path, PlainValidator(_path)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class LineScan(Section):
    rows: int = Field(2048, ge=32, le=32768)  # a frame ends with the strip that brings it this many new rows
    overlap: int = Field(256, ge=0, le=8192)  # rows of the frame before that it starts with


class Camera(Section):
    name: Name
    source: Annotated[Path | Stream | Usb, PlainValidator(_source)] | None = None  # None: images come over gRPC
    bit_depth: int | None = Field(None, ge=8, le=16)
    timeout_s: float = Field(5, gt=0, le=3600)  # for the rest of a half-written file, or a stream's next picture
    line_scan: LineScan | None = None

    @model_validator(mode="after")
    def _strips_are_files(self) -> Self:
        if self.line_scan and (not isinstance(self.source, Path) or self.source.is_file()):
            raise PlacedError("a line-scan camera's source is a folder of strips", "source")
        return self


class Line(Section):
    name: Name
    product: Name
    cameras: list[Camera] = []

    @model_validator(mode="after")
    def _cameras_differ(self) -> Self:
        _require_distinct((camera.name for camera in self.cameras), "cameras")
        return self


class Product(Section):
    model: RelativePath


class Gateway(Section):
    listen: Annotated[Address, AfterValidator(_loopback)] = "127.0.0.1:50051"


class Kafka(Section):
    servers: Annotated[list[Address], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    prefix: str = Field(default="flawline", pattern=r"^[A-Za-z0-9-]{1,60}$")  # of topics and consumer groups


class S3(Section):
    endpoint: Annotated[str, _url_with("http", "https")]
    bucket: str = Field("flawline", pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    access_key: str
    secret_key: SecretStr
    region: str | None = None


class Database(Section):
    url: Annotated[str, _url_with("postgresql", "postgres")] = Field(repr=False)
    password: SecretStr | None = None


class Ray(Section):
    address: str = "local"  # start one on this machine


class Plant(Section):
    data: RelativePath = Field("plant-data", validate_default=True)
    products: dict[Name, Product] = Field(min_length=1)
    lines: list[Line] = Field(min_length=1)
    gateway: Gateway = Gateway()
    kafka: Kafka | None = None
    s3: S3 | None = None
    database: Database | None = None
    ray: Ray | None = None

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        _require_distinct((line.name for line in self.lines), "lines")
        for i, line in enumerate(self.lines):
            if line.product not in self.products:
                hint = suggest(line.product, self.products)
                raise PlacedError(f'there is no product "{line.product}". {hint}', "lines", i, "product")
            for j, camera in enumerate(line.cameras):
                if isinstance(camera.source, Path) and self.data.resolve().is_relative_to(camera.source.resolve()):
                    message = "this folder holds `data`, so the evidence would be inspected again; move one of them"
                    raise PlacedError(message, "lines", i, "cameras", j, "source")
        if self.ray and not (self.kafka and self.s3 and self.database):
            raise PlacedError("Ray's workers share no folder, so kafka, s3 and database are needed too", "ray")
        return self
