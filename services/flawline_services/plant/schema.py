"""What a plant file may say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from flawline.errors import FlawlineError, suggest
from flawline_services.plant.health import Health
from flawline_services.plant.monitoring import Monitoring
from flawline_services.plant.parts import Parts
from flawline_services.plant.plc import Plc
from flawline_services.plant.products import Product
from flawline_services.plant.retention import Retention
from flawline_services.plant.sections import Name, PlacedError, RelativePath, Section, relative_path
from flawline_services.plant.servers import S3, Console, Database, Gateway, Kafka, Ray
from flawline_services.plant.shifts import Shifts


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


def _source(text: Any, info: ValidationInfo) -> Path | Stream | Usb:
    if isinstance(text, str) and text.isdecimal():
        return Usb(int(text))
    scheme, is_address, rest = str(text).partition("://")
    if not is_address:
        return relative_path(text, info)
    if scheme.lower() not in ("rtsp", "rtsps"):
        raise ValueError("expected a folder, a video file, an rtsp:// address or the number of a USB camera")
    return Stream(f"{scheme.lower()}://{rest}")


def _require_distinct(names: Iterable[str], key: str) -> None:
    seen = set()
    for position, name in enumerate(names):
        if name in seen:
            raise PlacedError(f'the name "{name}" is used twice', key, position, "name")
        seen.add(name)


class LineScan(Section):
    rows: int = Field(2048, ge=32, le=32768)  # a frame ends with the strip that brings it this many new rows
    overlap: int = Field(256, ge=0, le=8192)  # rows of the frame before that it starts with


class Camera(Section):
    name: Name
    source: Annotated[Path | Stream | Usb, PlainValidator(_source)] | None = None  # None: images come over gRPC
    bit_depth: int | None = Field(None, ge=8, le=16)
    timeout_s: float = Field(5, gt=0, le=3600)  # for the rest of a half-written file, or a stream's next picture
    line_scan: LineScan | None = None

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, Stream | Usb)

    @property
    def watches_folder(self) -> bool:
        return isinstance(self.source, Path) and not self.source.is_file()

    @model_validator(mode="after")
    def _strips_are_files(self) -> Self:
        if self.line_scan and not self.watches_folder:
            raise PlacedError("a line-scan camera's source is a folder of strips", "source")
        return self


class Line(Section):
    name: Name
    product: Name
    cameras: list[Camera] = []
    parts: Parts | None = None  # None: each frame is a part
    deadline_ms: float | None = Field(default=None, gt=0, le=3_600_000)  # from capture to verdict
    spool_mb: float = Field(default=2000, gt=0)  # for live frames while Kafka is away

    @model_validator(mode="after")
    def _cameras_differ(self) -> Self:
        _require_distinct((camera.name for camera in self.cameras), "cameras")
        return self

    @model_validator(mode="after")
    def _cameras_suit_the_parts(self) -> Self:
        if self.parts:
            self.parts.check_cameras(self.cameras)
        return self


class Plant(Section):
    data: RelativePath = Field("plant-data", validate_default=True)
    products: dict[Name, Product] = Field(min_length=1)
    lines: list[Line] = Field(min_length=1)
    gateway: Gateway = Gateway()
    console: Console = Console()
    retention: Retention = Retention()
    health: Health = Health()
    shifts: Shifts = Shifts()
    plc: Plc | None = None
    monitoring: Monitoring | None = None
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
            if line.parts and line.parts.find == "model" and not self.products[line.product].good_classes:
                message = 'with find: model, the product needs "good_classes": the classes of the parts that pass'
                raise PlacedError(message, "lines", i, "parts", "find")
            for j, camera in enumerate(line.cameras):
                if isinstance(camera.source, Path) and self.data.resolve().is_relative_to(camera.source.resolve()):
                    message = "this folder holds `data`, so the evidence would be inspected again; move one of them"
                    raise PlacedError(message, "lines", i, "cameras", j, "source")
        for name, product in self.products.items():
            lines = [line for line in self.lines if line.product == name]
            cameras = {camera.name for line in self.lines for camera in line.cameras}
            try:
                product.specification.check_cameras({each.name for line in lines for each in line.cameras}, cameras)
            except PlacedError as error:
                raise PlacedError(str(error), "products", name, "specification", *error.place) from None
        if self.plc:
            self.plc.check_lines(self.lines)
        if self.ray and not (self.kafka and self.s3 and self.database):
            raise PlacedError("Ray's workers share no folder, so kafka, s3 and database are needed too", "ray")
        return self

    def line(self, name: str) -> Line:
        lines = {line.name: line for line in self.lines}
        if name not in lines:
            raise FlawlineError(f'There is no line "{name}". {suggest(name, lines)}')
        return lines[name]

    def product(self, name: str) -> Product:
        if name not in self.products:
            raise FlawlineError(f'There is no product "{name}". {suggest(name, self.products)}')
        return self.products[name]
