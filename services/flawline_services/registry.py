"""Each product's models in the store, and the history that says which one is live and which is in shadow."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from flawline.errors import FlawlineError
from flawline.model import Model
from flawline.modelfile import ModelFile
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.store import Store

PLANT_FILE = "plant file"  # who registers a product's first model


class ModelChangedError(FlawlineError):
    """Another move came first."""


@dataclass(frozen=True)
class Move:
    action: Literal["register", "add", "promote", "rollback"]
    model: str  # the hash of the model that is live after it
    by: str
    at: str
    why: str = ""
    shadow: str | None = None  # the model that is in shadow after it
    added: str | None = None  # the candidate that an "add" brings

    @property
    def subject(self) -> str:
        return self.added or self.model


@dataclass(frozen=True)
class Version:
    number: int
    model: str
    recipe: str
    data_version: str
    metrics: dict[str, Any]  # on its validation images
    parent: str | None = None  # the model that it was retrained from
    gate: dict[str, Any] | None = None  # the gate's report, with at least "passed" and "reasons"


class Registry:
    def __init__(self, store: Store, product: str) -> None:
        self._store, self.product = store, product
        self._folder = f"models/{slug(product)}"
        self._history: list[Move] = []
        self._reading = threading.Lock()

    def history(self) -> list[Move]:
        """Oldest first. Entries never change, so asking again costs one read."""
        with self._reading, suppress(KeyError):
            while True:
                self._history.append(Move(**json.loads(self._store.get(self._entry(len(self._history) + 1)))))
        return self._history[:]

    def versions(self) -> list[Version]:
        models = dict.fromkeys(move.subject for move in self.history())
        return [Version(number, **self._facts(model)) for number, model in enumerate(models, 1)]

    def version(self, name: str) -> Version:
        """By its number or its model's hash."""
        versions = self.versions()
        for version in versions:
            if name in (str(version.number), version.model):
                return version
        raise FlawlineError(f'"{self.product}" has no version {name}; it has {len(versions)}.')

    def gate_page(self, model: str) -> bytes:
        """The gate's report as self-contained HTML. Raises KeyError if the model has not been through the gate."""
        return self._store.get(self._key(model, ".gate.html"))

    def load(self, model: str) -> ModelFile:
        key = self._key(model)
        try:
            file = ModelFile.unpack(self._store.get(key), key)
        except KeyError:
            raise FlawlineError(f"{key} is missing from the store. Restore it, or promote another model.") from None
        if file.hash != model:
            raise FlawlineError(f"{key} in the store has been changed. Restore it, or promote another model.")
        return file

    def keep(self, file: ModelFile) -> None:
        """Into the store, without becoming a version."""
        self._store.put(self._key(file.hash), file.content)

    def live(self, first: Path, register: bool = True) -> ModelFile:
        """The live model. `first` is the plant file's: it starts an empty history, and cannot change a later one."""
        if not self.history():
            file = ModelFile.read(first)
            if not register:
                return file
            self._describe(file)
            self._append([], Move("register", file.hash, PLANT_FILE, _now()))  # unless another service is quicker
        history = self.history()
        if first.exists() and ModelFile.read(first).hash not in {move.subject for move in history}:
            raise FlawlineError(
                f'{first} is not a model that "{self.product}" has had, and a line changes its model only by '
                f"promotion. To use it: flawline models promote PLANT.yaml {self.product} {first}"
            )
        return self.load(history[-1].model)

    def add_candidate(
        self, file: ModelFile, parent: str, data_version: str, gate: Mapping[str, Any], gate_page: bytes, by: str
    ) -> Version:
        """It goes into shadow if it has passed the gate against the model that is still live."""
        self._store.put(self._key(file.hash, ".gate.html"), gate_page)
        self._describe(file, parent=parent, data_version=data_version, gate=gate)
        why = "passed the gate" if gate["passed"] else f"refused by the gate: {' '.join(gate['reasons'])}"
        while True:
            last = (history := self.history())[-1]
            shadow = file.hash if gate["passed"] and last.model == parent else last.shadow
            if self._append(history, Move("add", last.model, by, _now(), why, shadow, file.hash)):
                return self.version(file.hash)

    def promote(
        self, wanted: ModelFile | str | None, by: str, why: str = "", expected_live: str | None = None
    ) -> Version:
        """Make a file, a version or, with None, the shadow model live. Refused unless `expected_live` still is."""
        last = (history := self._history_as_expected(expected_live))[-1]
        if not (wanted := wanted or last.shadow):
            raise FlawlineError(f'"{self.product}" has no candidate that passed the gate. Name a version or a file.')
        file = self.load(self.version(wanted).model) if isinstance(wanted, str) else wanted
        if file.hash == last.model:
            raise FlawlineError(f'That model is already live for "{self.product}".')
        Model(file).check()
        self._describe(file)
        if (gate := self._facts(file.hash).get("gate")) and not gate["passed"]:
            raise FlawlineError(f"The gate refused that model, so it cannot go live. {' '.join(gate['reasons'])}")
        return self._move(history, Move("promote", file.hash, by, _now(), why))

    def rollback(self, by: str, why: str = "", expected_live: str | None = None) -> Version:
        """Undo the latest promotion that still stands."""
        history = self._history_as_expected(expected_live)
        standing: list[str] = []
        for move in history:
            if move.action != "add":
                standing = standing[:-1] if move.action == "rollback" else [*standing, move.model]
        if len(standing) < 2:
            raise FlawlineError(f'"{self.product}" has no earlier model to go back to.')
        return self._move(history, Move("rollback", self.load(standing[-2]).hash, by, _now(), why))

    def _history_as_expected(self, live: str | None) -> list[Move]:
        history = self.history()
        if not history:
            raise FlawlineError(f'"{self.product}" has no model yet. `flawline run` registers the first.')
        if live and history[-1].model != live:
            raise self._overtaken()
        return history

    def _move(self, history: list[Move], move: Move) -> Version:
        """A shadow model was gated against the model that leaves, so it leaves too."""
        if not self._append(history, move):
            raise self._overtaken()
        return self.version(move.model)

    def _append(self, history: list[Move], move: Move) -> bool:
        """Compare and swap: only one writer can create the entry that follows `history`."""
        return self._store.put(self._entry(len(history) + 1), json.dumps(asdict(move)).encode())

    def _overtaken(self) -> ModelChangedError:
        return ModelChangedError(f'Someone changed the model of "{self.product}" just now. Look, and try again.')

    def _describe(self, file: ModelFile, **known: Any) -> None:
        self.keep(file)
        self._store.put(self._key(file.hash, ".json"), json.dumps(_card_facts(file) | known).encode())

    def _facts(self, model: str) -> dict[str, Any]:
        try:
            facts: dict[str, Any] = json.loads(self._store.get(self._key(model, ".json")))
        except KeyError:  # a store of version 1 has only the model files
            return _card_facts(self.load(model))
        return facts

    def _entry(self, number: int) -> str:
        return f"{self._folder}/history/{number:06}.json"

    def _key(self, model: str, suffix: str = ".flawline") -> str:
        return f"{self._folder}/{model.removeprefix('sha256:')}{suffix}"


def open_registry(plant: Plant, store: Store, product: str) -> Registry:
    """With the product's first model registered."""
    first, registry = plant.product(product).model, Registry(store, product)
    if not registry.history():
        registry.live(first)
    return registry


def _card_facts(file: ModelFile) -> dict[str, Any]:
    card = file.card
    metrics = card.metrics.get("validation", {})
    return {"model": file.hash, "recipe": card.recipe, "data_version": card.training_data, "metrics": metrics}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
