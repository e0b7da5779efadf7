"""From a product's labels and its live model to a candidate that has been through the gate."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from flawline.errors import FlawlineError
from flawline.evaluation.calibration import UnsupportedTargetError
from flawline.modelfile import ModelFile
from flawline.training.budget import Budget
from flawline.training.memory import Memory
from flawline_services.backends import Records, open_records
from flawline_services.labels import Label, Labels
from flawline_services.plant import Plant
from flawline_services.registry import Registry, Version
from flawline_services.serve.cluster import connected_to_ray
from flawline_services.shelf import stock_shelf
from flawline_trainers.claims import claimed
from flawline_trainers.lessons import make_lesson, with_cameras

if TYPE_CHECKING:
    from flawline.training.loop import Progress
    from flawline_trainers.job import Job

log = logging.getLogger(__name__)

_REPORT_S = 2.0  # to draw the gate's page and record the candidate


class NothingNewError(FlawlineError):
    """There are too few new labels."""


def retrain(
    plant: Plant,
    product: str,
    budget: Budget,
    by: str,
    anyway: bool = False,
    report: "Callable[[Progress], None]" = lambda _: None,
) -> Version:
    """The candidate is recorded whether it passes or not. Raises BusyError or NothingNewError, having done nothing."""
    section = plant.product(product)
    with open_records(plant) as records, claimed(records.store, product) as claim:
        setup, registry = stock_shelf(plant, product, records.store), Registry(records.store, product)
        live, labels, versions = registry.load(setup.model), Labels(records.store, product), registry.versions()
        current = labels.current()
        if not anyway:
            _require_news(labels, current, live, versions, section.retraining.min_new_labels)
        _require_detector(live, product)
        lesson = make_lesson(with_cameras(current, plant, product), live.card, section.good_classes)
        data_version = labels.freeze(current)

        from flawline_trainers.curves import Curves  # these bring torch, which a night without new labels can spare
        from flawline_trainers.gate import Bench, compare, render_page
        from flawline_trainers.job import Job

        began, bench = time.monotonic(), Bench(plant, records, setup, lesson)
        before = bench.run(live.hash)
        budget.reserve = 1.5 * (time.monotonic() - began) + _REPORT_S
        name = f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        job = Job(plant, product, name, live, lesson, seed=len(versions))
        _announce(job, records)
        candidate, unmet = _train(job, data_version, budget, report), None
        try:
            candidate = job.calibrated(candidate)
        except UnsupportedTargetError as error:
            unmet = f"It cannot be calibrated as the live model is. {error}"

        registry.keep(candidate)
        gate = compare(bench, before, bench.run(candidate.hash))
        gate.reasons += [unmet] if unmet else []
        page = render_page(bench, gate, records.store, data_version)
        curves = Curves(records.store, job.folder("runs"))
        figures = {f"test/{name}": pair[1] for name, pair in gate.scores.items()}
        curves.add(figures | {f"test/{name}": count.candidate for name, count in gate.counts.items()}, 0)
        curves.flush()
        claim.renew()
        return registry.add_candidate(candidate, live.hash, data_version, gate.to_json(), page, by)


def _require_news(
    labels: Labels, current: Sequence[Label], live: ModelFile, versions: Sequence[Version], least: int
) -> None:
    """Labels that a candidate has had are not new, or each night would train the same one again."""
    memory, since, tried = Memory.from_card(live.card), "the live model", set()
    for version in [each for each in versions if live.hash in (each.model, each.parent)][::-1]:
        with suppress(KeyError):
            tried, since = labels.digests_in(version.data_version), f"version {version.number}"
            break
    new = [label for label in current if label.digest not in tried and not memory.knows(label.digest)]
    if (count := sum(label.split != "test" for label in new)) < least:
        raise NothingNewError(
            f"Too few new labels: {count} to learn from since {since}, and retraining.min_new_labels is {least}."
        )


def _require_detector(live: ModelFile, product: str) -> None:
    if live.card.is_anomaly:
        raise FlawlineError(
            f'The live model of "{product}" has learnt from good parts only, and cannot be taught defects. Train a '
            "model from the labels instead: `flawline labels export`, `flawline train`, and `flawline models promote` "
            "with the file. Beside a detector, an anomaly model goes on working as `anomaly_model`."
        )


def _announce(job: "Job", records: Records) -> None:
    lesson, new = job.lesson, job.lesson.classes[len(job.live.card.classes) :]
    log.info(
        "Retraining %s on %d images, with %d for validation and %d for the gate%s.",
        job.live.hash[:19],
        *map(len, (lesson.training, lesson.held_out, lesson.test)),
        f"; new classes: {', '.join(new)}" if new else "",
    )
    log.info("TensorBoard files: %s/%s", records.store, job.folder("runs"))


def _train(job: "Job", data_version: str, budget: Budget, report: "Callable[[Progress], None]") -> ModelFile:
    import torch

    from flawline.training.train import export_seconds

    plant = job.plant
    validation = job.validation(budget)
    budget.reserve += export_seconds(job.net())
    if plant.ray and plant.s3:
        log.info("Starting Ray Train with %d workers.", plant.product(job.product).retraining.workers)

        os.environ.setdefault("RAY_LOG_TO_DRIVER", "0")
        with redirect_stdout(sys.stderr), connected_to_ray(plant.ray):  # Ray prints its warnings
            from flawline_trainers.ray_job import train_on_ray

            fitted, facts = train_on_ray(job, plant.s3, budget, on_this_machine=plant.ray.address == "local")
    else:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        fitted, facts = job.train(validation, budget, report, device), {"device": device.type, "workers": 1}
    return job.export(fitted, validation, data_version, facts)
