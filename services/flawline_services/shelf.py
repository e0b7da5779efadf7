"""What judges a product's parts, by hash: a result names it, and any process can take it from the store."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import lru_cache

from flawline.errors import FlawlineError, suggest
from flawline.model import Model
from flawline.modelfile import Card, ModelFile
from flawline.specification import Specification, Zone
from flawline.v1.results_pb2 import Result
from flawline.v1.stages_pb2 import Setup
from flawline.verdicts import ANOMALY, Threshold
from flawline_services.plant import Plant, products
from flawline_services.registry import Registry, Version
from flawline_services.store import Store

_RULES = {"specification", "good_classes"}  # the keys of a product that its specification's hash covers


class Shelf:
    def __init__(self, store: Store, size: int = 8) -> None:
        """Keeps the `size` models that were used last, ready to run."""
        self._store = store
        self.model = lru_cache(size)(self._load)
        self.card = lru_cache(4 * size)(self._card)
        self._specification = lru_cache(4 * size)(self._read_specification)

    def specification(self, setup: Setup) -> Specification:
        return self._specification(setup.product, setup.model, setup.anomaly_model, setup.specification)

    def _load(self, product: str, model: str) -> Model:
        loaded = Model(Registry(self._store, product).load(model))
        loaded.check()
        return loaded

    def _card(self, product: str, model: str) -> Card:
        return Registry(self._store, product).load(model).card

    def _read_specification(self, product: str, model: str, anomaly_model: str, hashed: str) -> Specification:
        rules = json.loads(self._store.get(_key(hashed))) if hashed else {}  # results of version 1 name none
        written = products.Specification.model_validate(rules.get("specification", {}))
        anomaly = self.card(product, anomaly_model) if anomaly_model else None
        return apply_specification(written, rules.get("good_classes", []), self.card(product, model), anomaly)


def apply_specification(
    written: products.Specification, good_classes: list[str], card: Card, anomaly: Card | None = None
) -> Specification:
    """The plant file's rules over a model's own thresholds. Beside a detector, an anomaly only asks for review."""
    defaults = card.thresholds | (anomaly.thresholds if anomaly else {})
    thresholds = {
        label: written.classes[label].over(default) if label in written.classes else default
        for label, default in defaults.items()
    }
    if anomaly:
        thresholds[ANOMALY] = Threshold(math.inf, thresholds[ANOMALY].review)
    return Specification(
        thresholds,
        {label: rule.limits() for label, rule in written.classes.items()},
        {name: Zone(zone.outline, zone.camera) for name, zone in written.zones.items()},
        written.mm_per_pixel,
        good_classes,
        card.view.rotated,
    )


def stock_shelf(plant: Plant, product: str, store: Store) -> Setup:
    """Put what the plant file says of a product into the store. Returns it, with the live model."""
    section, registry = plant.product(product), Registry(store, product)
    live = registry.live(section.model)
    rules = section.model_dump_json(include=_RULES, exclude_defaults=True)
    content = json.dumps(json.loads(rules), sort_keys=True, indent=1).encode()
    setup = Setup(product=product, model=live.hash, specification=f"sha256:{hashlib.sha256(content).hexdigest()}")
    anomaly = ModelFile.read(section.anomaly_model) if section.anomaly_model else None
    check_product(product, section, classes_of(live, registry.versions()), anomaly)
    if anomaly:
        registry.keep(anomaly)
        setup.anomaly_model = anomaly.hash
    store.put(_key(setup.specification), content)
    return setup


def classes_of(live: ModelFile, versions: Sequence[Version]) -> set[str]:
    """A specification outlasts a rollback, so it may name any class that some version knows."""
    return {*live.card.classes, *(label for version in versions for label in version.metrics.get("classes", ()))}


def check_product(name: str, product: products.Product, classes: set[str], anomaly: ModelFile | None) -> None:
    """A mistyped class would leave the real one under the model's own, perhaps laxer, threshold."""
    if anomaly and (anomaly.card.classes != [ANOMALY] or ANOMALY in classes):
        raise FlawlineError(
            f"products.{name}: `anomaly_model` takes a model of the recipe anomaly, and runs beside a detector in "
            "`model`. To run an anomaly model alone, name it in `model`."
        )
    known = classes | ({ANOMALY} if anomaly else set())
    for key, labels in (
        ("specification.classes", product.specification.classes),
        ("good_classes", product.good_classes),
    ):
        for label in sorted(set(labels) - known):
            raise FlawlineError(f'products.{name}.{key}: the model has no class "{label}". {suggest(label, known)}')


def setup_of(result: Result) -> Setup:
    return Setup(
        product=result.product,
        model=result.model,
        anomaly_model=result.anomaly_model,
        specification=result.specification,
    )


def _key(specification: str) -> str:
    return f"specifications/{specification.removeprefix('sha256:')}.json"
