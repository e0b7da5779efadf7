"""The `*.flawline` file: a ZIP archive of a JSON card, the exported graph and the weights. It holds no code."""

import hashlib
import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from flawline.detector import View
from flawline.errors import FlawlineError
from flawline.preprocessing import Preprocessing
from flawline.verdicts import ANOMALY, Threshold

FORMAT_VERSION = 2  # anomaly models have it. Detectors keep version 1, which earlier releases read.
MAX_BYTES = 1 << 31

Precision = Literal["f32", "bf16", "int8", "cuda"]


@dataclass(frozen=True)
class Graph:
    """An OpenVINO model, and the precision at which it was measured. At "cuda" it is empty, and the weights run."""

    xml: bytes = field(repr=False)
    constants: bytes = field(repr=False)
    precision: Precision


@dataclass(frozen=True)
class Card:
    """All that there is to know about a model without running it."""

    recipe: str
    settings: dict[str, Any]  # the recipe's, enough to build the network again
    preprocessing: Preprocessing
    view: View
    thresholds: dict[str, Threshold]  # by class, in the order of the network's outputs
    metrics: dict[str, Any]
    training_data: str  # a hash of the images and labels

    @property
    def classes(self) -> list[str]:
        return list(self.thresholds)

    @property
    def is_anomaly(self) -> bool:
        return self.recipe == ANOMALY


@dataclass(frozen=True, eq=False)
class ModelFile:
    content: bytes = field(repr=False)
    card: Card
    graph: Graph

    @classmethod
    def pack(cls, card: Card, graph: Graph, weights: bytes) -> Self:
        version = FORMAT_VERSION if card.is_anomaly else 1
        described = {"format_version": version, "precision": graph.precision, **asdict(card)}
        members = {
            "card.json": json.dumps(described, indent=1, allow_nan=False).encode(),
            "graph.xml": graph.xml,
            "graph.bin": graph.constants,
            "weights.safetensors": weights,
        }
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)  # undated, so that equal models have equal hashes
        return cls(buffer.getvalue(), card, graph)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise FlawlineError(f"{path}: there is no such model file. `flawline train` makes one.")
        if path.stat().st_size > MAX_BYTES:
            raise FlawlineError(f"{path}: a model file may have at most {MAX_BYTES:,} bytes.")
        return cls.unpack(path.read_bytes(), str(path))

    @classmethod
    def unpack(cls, content: bytes, name: str) -> Self:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES or archive.testzip():
                    raise zipfile.BadZipFile("a checksum or a size is wrong")
                described = json.loads(archive.read("card.json"))
                if described["format_version"] > FORMAT_VERSION:
                    raise FlawlineError(f"{name} has format version {described['format_version']}; upgrade Flawline.")
                graph = Graph(archive.read("graph.xml"), archive.read("graph.bin"), described["precision"])
                return cls(content, _parse_card(described), graph)
        except (zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
            raise FlawlineError(f"{name} is not a Flawline model, or is damaged ({error}).") from error

    @cached_property
    def hash(self) -> str:
        return f"sha256:{hashlib.sha256(self.content).hexdigest()}"

    @property
    def weights(self) -> bytes:
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            return archive.read("weights.safetensors")


def _parse_card(described: dict[str, Any]) -> Card:
    def fields(name: str) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in described[name].items()}

    thresholds = {label: Threshold(**limits) for label, limits in described["thresholds"].items()}
    if not all(0 < limits.review <= limits.ng <= 1 for limits in thresholds.values()):
        raise ValueError("a threshold is not between 0 and 1")
    return Card(
        described["recipe"],
        described["settings"],
        Preprocessing(**fields("preprocessing")),
        View(**fields("view")),
        thresholds,
        described["metrics"],
        described["training_data"],
    )
