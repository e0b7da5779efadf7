"""The training of one candidate, which any process can take up: the command's own, or each worker of Ray Train."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from flawline.data.dataset import Sample
from flawline.evaluation.calibration import recalibrated
from flawline.modelfile import ModelFile
from flawline.recipes.base import Net
from flawline.training import warm_start
from flawline.training.budget import Budget
from flawline.training.loop import Crew, Fitted, Progress, Scores, fit
from flawline.training.memory import Memory
from flawline.training.plan import Plan, plan_as_before
from flawline.training.sampler import Sampler
from flawline.training.train import finish, reserving_time, validation_within
from flawline.training.validation import Validation
from flawline_services.label_folders import fetch
from flawline_services.labels import Label, Labels
from flawline_services.names import slug
from flawline_services.plant import Plant
from flawline_services.store import open_store
from flawline_trainers.curves import Curves
from flawline_trainers.lessons import Lesson


@dataclass(frozen=True)
class Job:
    plant: Plant
    product: str
    name: str
    live: ModelFile
    lesson: Lesson
    seed: int

    def folder(self, kind: str) -> str:
        """In the store."""
        return f"retraining/{slug(self.product)}/{kind}/{self.name}"

    def net(self) -> Net:
        torch.manual_seed(self.seed)
        return warm_start.widened(self.live, len(self.lesson.classes) - len(self.live.card.classes))

    def validation(self, budget: Budget) -> Validation:
        with self._fetched(self.lesson.held_out) as samples:
            return validation_within(budget, samples, self._plan())

    def train(
        self,
        validation: Validation | None,
        budget: Budget,
        report: Callable[[Progress], None],
        device: torch.device,
        crew: Crew | None = None,
        rank: int = 0,
        workers: int = 1,
    ) -> Fitted:
        """Each worker fetches its share of the images. Only the first needs to validate, and it reports."""
        store, card, memory = open_store(self.plant), self.live.card, Memory.from_card(self.live.card)
        old = [label for label in self.lesson.training if memory.knows(label.digest)]
        new = [label for label in self.lesson.training if not memory.knows(label.digest)]
        every = warm_start.emphasised(old, new)
        touch_up = budget.is_short and self.lesson.classes == card.classes
        recipe, curves = warm_start.gentler(card, workers, touch_up), Curves(store, self.folder("runs"))

        def tell(progress: Progress) -> None:
            if rank == 0:
                curves.follow(progress)
                report(progress)

        validate = reserving_time(validation, budget, budget.reserve) if validation else _not_validating
        with self._fetched(every[rank::workers] or every) as share:
            sampler = Sampler(share, self._plan(), recipe, self.seed * workers + rank)
            fitted = fit(self.net().to(device), recipe, sampler, validate, budget, tell, crew)
        return replace(fitted, images_seen=fitted.images_seen * workers)

    def export(self, fitted: Fitted, validation: Validation, data_version: str, facts: dict[str, Any]) -> ModelFile:
        """At the live model's precision, which its lines are known to run."""
        card, lesson = self.live.card, self.lesson
        sides = ([(label.sha256, label.shapes) for label in side] for side in (lesson.training, lesson.held_out))
        facts = facts | {
            "parent": self.live.hash,
            "seed": self.seed,
            "images": len(lesson.training),
            "crops_seen": fitted.images_seen,
            "parameters": sum(parameter.numel() for parameter in fitted.net.parameters()),
        }
        metrics = {
            "training": facts,
            "memory": Memory.from_card(card).after(*sides).to_json(),
        }
        card = replace(card, metrics=metrics, training_data=data_version)
        return finish(fitted.net, card, validation, Budget(math.inf), self.live.graph.precision)

    def calibrated(self, candidate: ModelFile) -> ModelFile:
        """To the live model's budgets of escapes and overkill, if it has any. Raises UnsupportedTargetError."""
        if "calibration" not in self.live.card.metrics:
            return candidate
        with self._fetched(self.lesson.held_out) as samples:
            return recalibrated(candidate, self.live.card, samples)

    @contextmanager
    def _fetched(self, chosen: Sequence[Label]) -> Iterator[list[Sample]]:
        labels = Labels(open_store(self.plant), self.product)
        with tempfile.TemporaryDirectory(prefix="flawline-retraining-") as folder:
            yield fetch(labels, chosen, Path(folder), self.live.card.preprocessing)

    def _plan(self) -> Plan:
        samples, card = [label.sample() for label in self.lesson.training], self.live.card
        return plan_as_before(samples, self.lesson.classes, card.preprocessing, card.view)


def _not_validating(_: Net) -> Scores:
    return 0.0, 0.0
