"""What the console keeps from one request to the next."""

from contextlib import suppress
from functools import cache, lru_cache

from flawline.errors import FlawlineError
from flawline.specification import Specification
from flawline.v1.results_pb2 import Result
from flawline_services.backends import Backends
from flawline_services.console.board import Board
from flawline_services.console.pictures import Pictures
from flawline_services.console.sessions import Sessions
from flawline_services.console.wording import templates_for
from flawline_services.idle_replaying import IdleReplayer
from flawline_services.plant import Plant
from flawline_services.registry import Registry, Version
from flawline_services.shelf import Shelf, setup_of


class Site:
    def __init__(self, plant: Plant, backends: Backends, port: int) -> None:
        self.plant, self.backends, self.index = plant, backends, backends.index
        self.sessions = Sessions(plant.console, backends.store, port)
        self.templates = templates_for(plant.shifts)
        self.replayer = IdleReplayer(plant)
        self._shelf = Shelf(backends.store)
        self.pictures = Pictures(backends.store, self._shelf)
        self.board = Board(plant, backends, self.pictures)
        self.registry = cache(lambda product: Registry(backends.store, product))
        self._versions = lru_cache(256)(lambda product, _moves: self.registry(product).versions())
        self._numbers: dict[tuple[str, str], int] = {}

    def versions(self, product: str) -> list[Version]:
        return self._versions(product, len(self.registry(product).history()))

    def version_name(self, product: str, model: str) -> str:
        if model and (product, model) not in self._numbers:
            self._numbers |= {(product, version.model): version.number for version in self.versions(product)}
        number = self._numbers.get((product, model))
        return f"version {number}" if number else model[:19] or "none"

    def specification(self, result: Result) -> Specification | None:
        """The one that judged it, if the store has it."""
        with suppress(FlawlineError, KeyError):
            return self._shelf.specification(setup_of(result))
        return None
