"""Each product's models in the store, and the history that says which one is live."""

import getpass
import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from flawline.errors import FlawlineError
from flawline.modelfile import ModelFile
from flawline_services.names import slug
from flawline_services.store import Store


@dataclass(frozen=True)
class Move:
    action: Literal["register", "promote", "rollback"]
    model: str  # the hash of the model that is live after it
    by: str
    at: str


class Registry:
    def __init__(self, store: Store, product: str) -> None:
        self._store, self._product = store, product
        self._folder = f"models/{slug(product)}"

    def history(self) -> list[Move]:
        return [Move(**json.loads(self._store.get(key))) for key in self._store.keys(f"{self._folder}/history")]

    def versions(self) -> list[str]:
        """The hashes of version 1, 2, and so on."""
        return list(dict.fromkeys(move.model for move in self.history()))

    def load(self, model: str) -> ModelFile:
        key = self._key(model)
        try:
            file = ModelFile.unpack(self._store.get(key), key)
        except KeyError:
            raise FlawlineError(f"{key} is missing from the store. Restore it, or promote another model.") from None
        if file.hash != model:
            raise FlawlineError(f"{key} in the store has been changed. Restore it, or promote another model.")
        return file

    def live(self, first: Path, register: bool = True) -> ModelFile:
        """The live model. `first` is the plant file's: it starts an empty history, and cannot change a later one."""
        history = self.history()
        if not history:
            file = ModelFile.read(first)
            if not register or self._move("register", file, history):
                return file
            history = self.history()  # another service was quicker
        if first.exists() and ModelFile.read(first).hash not in {move.model for move in history}:
            raise FlawlineError(
                f'{first} is not a model that "{self._product}" has had, and a line changes its model only by '
                f"promotion. To use it: flawline models promote PLANT.yaml {self._product} {first}"
            )
        return self.load(history[-1].model)

    def promote(self, file: ModelFile) -> None:
        self._move_or_refuse("promote", file, self.history())

    def rollback(self) -> ModelFile:
        """Undo the latest promotion that still stands."""
        history = self.history()
        standing: list[str] = []
        for move in history:
            standing = standing[:-1] if move.action == "rollback" else [*standing, move.model]
        if len(standing) < 2:
            raise FlawlineError(f'"{self._product}" has no earlier model to go back to.')
        file = self.load(standing[-2])
        self._move_or_refuse("rollback", file, history)
        return file

    def _move_or_refuse(self, action: Literal["promote", "rollback"], file: ModelFile, history: list[Move]) -> None:
        if history and history[-1].model == file.hash:
            raise FlawlineError(f'That model is already live for "{self._product}".')
        if not self._move(action, file, history):
            raise FlawlineError(f'Someone changed the model of "{self._product}" just now. Look, and try again.')

    def _move(self, action: Literal["register", "promote", "rollback"], file: ModelFile, history: list[Move]) -> bool:
        """Compare and swap: only one writer can create the entry that follows `history`."""
        self._store.put(self._key(file.hash), file.content)
        move = Move(action, file.hash, getpass.getuser(), datetime.now(UTC).isoformat(timespec="seconds"))
        return self._store.put(f"{self._folder}/history/{len(history) + 1:06}.json", json.dumps(asdict(move)).encode())

    def _key(self, model: str) -> str:
        return f"{self._folder}/{model.removeprefix('sha256:')}.flawline"
