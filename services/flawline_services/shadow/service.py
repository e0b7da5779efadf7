"""Keeps a trial going for each product that has a model in shadow, and promotes where the plant file allows."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flawline.errors import FlawlineError
from flawline_services.alarms import Alarms
from flawline_services.backends import Records
from flawline_services.idle_replaying import IdleReplayer
from flawline_services.plant import Plant
from flawline_services.registry import Registry
from flawline_services.retrying import running_loop
from flawline_services.shadow.status import status_of
from flawline_services.shadow.trial import Trial

log = logging.getLogger(__name__)

PROMOTER = "auto_promote"  # as the history names it

_LOOK_EVERY_S = 0.5
_RETRY_S = 30.0  # after a shadow model has failed


@contextmanager
def running_shadow(plant: Plant, records: Records) -> Iterator[None]:
    shadows = _Shadows(plant, records)
    with running_loop("Judging in shadow", shadows.follow):
        try:
            yield
        finally:
            shadows.interrupt()


class _Shadows:
    def __init__(self, plant: Plant, records: Records) -> None:
        self._plant, self._records, self._alarms = plant, records, Alarms(records)
        self._registries = {product: Registry(records.store, product) for product in plant.products}
        self._judge, self._leaving = IdleReplayer(plant), False
        self._trials: dict[str, Trial] = {}
        self._resting_until: dict[str, float] = {}
        self._looked_at = records.index.last_position()

    def follow(self, stop: threading.Event) -> None:
        try:
            while not self._leaving:
                self._find_trials()
                if not any([self._advance(product, trial) for product, trial in self._trials.items()]):  # noqa: C419
                    stop.wait(_LOOK_EVERY_S)
        finally:
            self._judge.close()
            for trial in self._trials.values():
                trial.save()

    def interrupt(self) -> None:
        """Stopping a plant does not wait for work that may get no time."""
        self._leaving = True
        self._judge.close()

    def _find_trials(self) -> None:
        last_position = self._records.index.last_position()
        for product, registry in self._registries.items():
            live, shadow = next(((move.model, move.shadow) for move in registry.history()[-1:]), ("", None))
            if (trial := self._trials.get(product)) and (trial.live, trial.count.model) != (live, shadow):
                trial.save()
                del self._trials[product]
            if product not in self._trials:
                for alarm in ("shadow", "promotion"):
                    self._alarms.set(alarm, "", product=product)
                if shadow:
                    self._trials[product] = Trial(self._records, product, live, shadow, self._looked_at)
        self._looked_at = last_position
        if not self._trials:
            self._judge.close()  # which gives back its memory

    def _advance(self, product: str, trial: Trial) -> bool:
        if self._leaving or time.monotonic() < self._resting_until.get(product, 0):
            return False
        try:
            had_parts = trial.step(self._judge)
        except FlawlineError as error:
            if not self._leaving:
                self._resting_until[product] = time.monotonic() + _RETRY_S
                message = f"The shadow model {trial.count.model[:19]} cannot judge. {error}"
                self._alarms.set("shadow", message, product=product)
            return False
        if had_parts:
            self._alarms.set("shadow", "", product=product)
        if trial.is_due():
            trial.save()
            self._consider_promoting(product, trial)
        return had_parts

    def _consider_promoting(self, product: str, trial: Trial) -> None:
        rule, model, registry = self._plant.products[product].auto_promote, trial.count.model, self._registries[product]
        if not rule or trial.count.parts < rule.after_parts:
            return
        status = status_of(self._records.notes, product, model)
        if objection := status.objection(rule):
            advice = "Review the disagreements, or promote it yourself."
            self._alarms.set("promotion", f"{model[:19]} stays in shadow: {objection}. {advice}", product=product)
        elif registry.history()[-1].shadow == model:
            version = registry.promote(model, PROMOTER, status.summary(), expected_live=trial.live)
            log.info("Version %d of %s was promoted automatically. %s", version.number, product, status.summary())
