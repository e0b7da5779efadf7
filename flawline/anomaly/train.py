"""From good parts to an anomaly model's file."""

import logging
import math
import random
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from flawline.anomaly.detector import AnomalyDetector, on_grid
from flawline.anomaly.examples import CROP, features_of
from flawline.anomaly.fitting import fit_bank, fit_head, fit_scale
from flawline.anomaly.folders import read_parts
from flawline.anomaly.network import AnomalyNet, Settings
from flawline.anomaly.spoiling import spoil
from flawline.baseline import baseline
from flawline.data import fingerprint
from flawline.data.dataset import Dataset, Sample
from flawline.data.duplicates import file_digest
from flawline.data.selection import divide
from flawline.detections import Detections
from flawline.detector import View
from flawline.errors import FlawlineError, ImageError
from flawline.evaluation.metrics import evaluate
from flawline.evaluation.thresholds import threshold_above
from flawline.images import Pixels
from flawline.modelfile import Card, Graph, ModelFile, Precision
from flawline.preprocessing import Prepared, Preprocessing
from flawline.recipes import with_settings
from flawline.recipes.backbones import pretrained_weights
from flawline.runtime import ExportedNetwork
from flawline.threads import map_ordered
from flawline.tiling import GRID, plan_tiles
from flawline.training import export
from flawline.training.budget import Budget
from flawline.training.loop import Progress
from flawline.training.memory import Memory
from flawline.training.plan import choose_preprocessing, usual_size
from flawline.training.train import Choices
from flawline.verdicts import ANOMALY

log = logging.getLogger(__name__)

LEAST_IMAGES = 10
TOLERATED_DRIFT = 0.04  # the mean change of a score. On magnetic tiles 0.03 cost no AUROC, and 0.07 four points.

_FULL_SIZE_PX = 512 * 512  # a larger frame shrinks towards this, but nobody knows how small its defects will be
_LEAST_SCALE = 0.5
_OVERLAP = 128
_PIXELS_A_SECOND = 300_000  # of the budget, for the training images and again for the held-out ones
_PIXELS = (15_000_000, 150_000_000)
_EXPORT_SECONDS = 15
_FEW_CROPS = 1000
_TRIAL_PIXELS = 4_000_000


@dataclass(frozen=True)
class _Parts:
    samples: list[Sample]
    frames: list[Prepared]

    def tiles(self, view: View) -> Iterator[list[Pixels]]:
        for frame in self.frames:
            image = on_grid(frame.image)
            yield [tile.cut(image) for tile in view.tiles(image)]

    def cells(self, net: AnomalyNet, view: View) -> Iterator[Tensor]:
        for tiles in self.tiles(view):
            yield torch.cat([features_of(net, [tile]).flatten(end_dim=2) for tile in tiles])


def train_anomaly(dataset: Dataset, choices: Choices, budget: Budget, report: Callable[[Progress], None]) -> ModelFile:
    """Images with defects are not used."""
    settings = _settings(choices)
    training, held_out = _divide(dataset.samples, choices.seed)
    width, height = usual_size(training)
    scale = choices.scale or round(float(np.clip(math.sqrt(_FULL_SIZE_PX / (width * height)), _LEAST_SCALE, 1)), 2)
    preprocessing = choose_preprocessing(training, scale)
    allowance = float(np.clip(budget.seconds_left * _PIXELS_A_SECOND, *_PIXELS))
    known, unseen = _load(training, preprocessing, allowance), _load(held_out, preprocessing, allowance / 2)
    across, down = (max(round(side * scale / GRID), 1) * GRID for side in (width, height))
    tile = plan_tiles(across, down, _OVERLAP)[0]
    view = View((tile.x.length, tile.y.length), _OVERLAP, CROP)
    log.info(
        "Training an anomaly model on %d good images at %.0f%% size, with %d more held out for its thresholds.",
        *(len(known.frames), 100 * scale, len(unseen.frames)),
    )

    torch.manual_seed(choices.seed)
    net = AnomalyNet(settings, preprocessing.channels).eval()
    with budget.catching_interrupt():
        began = time.monotonic()
        cells = torch.cat(list(known.cells(net, view)))
        fit_bank(net, cells)
        budget.reserve = _EXPORT_SECONDS + time.monotonic() - began
        images = [frame.image for frame in known.frames]
        crops = fit_head(net, images, cells, np.random.default_rng(choices.seed), budget, report)
        if crops < _FEW_CROPS and not budget.steps:
            log.warning("The model had too little time to learn faint defects. Give it more --minutes.")
        fit_scale(net, unseen.cells(net, view))
        facts = {"seed": choices.seed, "device": "cpu", "images": len(images), "crops_seen": crops}
        metrics = {"training": facts, "memory": Memory.of(known.samples, unseen.samples).to_json()}
        used = fingerprint(known.samples + unseen.samples)
        card = Card(ANOMALY, asdict(settings), preprocessing, view, {}, metrics, used)
        return _finish(net, card, unseen, budget, choices.precision)


def export_anomaly(file: ModelFile, folder: Path, precision: Precision | None) -> ModelFile:
    """The same weights, with the precision and thresholds measured on this machine."""
    _check_precision(precision)
    card, memory = file.card, Memory.from_card(file.card)
    good = [sample for sample in read_parts(folder).samples if not sample.shapes]
    uses = {sample: memory.use_of(file_digest(sample.image).hex()) for sample in good}
    held_out = [each for each in good if uses[each] == "val"] or [each for each in good if not uses[each]]
    net = AnomalyNet(replace(Settings(**card.settings), pretrained=False), card.preprocessing.channels).eval()
    net.load_state_dict(safetensors.torch.load(file.weights))
    return _finish(net, card, _load(held_out, card.preprocessing, _PIXELS[1]), Budget(math.inf), precision)


def _check_precision(precision: Precision | None) -> None:
    if precision == "cuda":
        raise FlawlineError("An anomaly model runs on the CPU only. Leave out --precision.")
    export.check_precision(precision)


def _settings(choices: Choices) -> Settings:
    _check_precision(choices.precision)
    if choices.folds or choices.size:
        raise FlawlineError("An anomaly model has one size and is not cross-validated. Leave out --size and --folds.")
    if choices.device == "cuda":
        log.info("An anomaly model trains on the CPU.")
    settings = with_settings(Settings(), choices.settings)
    if settings.pretrained and not pretrained_weights(settings.backbone):
        raise FlawlineError(
            f"The model hub has no weights for {settings.backbone}, and an anomaly model does not train its backbone. "
            "Name another, such as --set backbone=resnet18.a1_in1k"
        )
    return settings


def _divide(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """The set's own splits. If val has few good parts, a fifth of the others are held out with them."""
    good = [sample for sample in samples if not sample.shapes and not sample.synthetic]
    if len(good) < LEAST_IMAGES:
        raise FlawlineError(
            f"An anomaly model learns from good parts: at least {LEAST_IMAGES} outside the test split, and better 50. "
            f"Found {len(good)}. `flawline data check` shows what there is."
        )
    training, held_out = ([each for each in good if (each.split == "val") == side] for side in (False, True))
    if len(training) < LEAST_IMAGES:
        return divide(good, seed)
    training, more = divide(training, seed) if len(held_out) < LEAST_IMAGES else (training, [])
    return training, held_out + more


def _load(samples: Sequence[Sample], preprocessing: Preprocessing, max_pixels: float) -> _Parts:
    """A random choice of them, if they come to more than `max_pixels` at the model's scale."""
    shuffled = random.Random(0).sample(samples, len(samples))
    totals = accumulate(math.prod(sample.size) * preprocessing.scale**2 for sample in shuffled)
    chosen, parts = shuffled[: max(sum(total <= max_pixels for total in totals), LEAST_IMAGES)], _Parts([], [])
    for sample, frame in zip(chosen, map_ordered(preprocessing.try_prepare, [s.image for s in chosen]), strict=True):
        if isinstance(frame, ImageError):
            log.warning("%s is left out: %s", sample.image, frame)
        else:
            parts.samples.append(sample)
            parts.frames.append(frame)
    if len(parts.frames) < 2:
        raise FlawlineError("Too few different good images are left to learn from or to set thresholds on. Add more.")
    return parts


def _finish(net: AnomalyNet, card: Card, unseen: _Parts, budget: Budget, only: Precision | None) -> ModelFile:
    """Keeps the fastest precision whose scores stay with the first's, on good parts and on spoilt ones."""
    rng = np.random.default_rng(0)
    some = unseen.frames[: max(_TRIAL_PIXELS // 2 // unseen.frames[0].image.size, 1)]
    probes = some + [replace(frame, image=spoil(frame.image, frame.image[::-1], rng)[0]) for frame in some]

    def tiles() -> Iterator[Pixels]:
        return (tile for tiles in _Parts([], probes).tiles(card.view) for tile in tiles)

    graphs, trials, reference = {}, {}, None
    for graph in export.graphs(net, tiles, budget, only, dense_head=True):
        scores, rate = _probe(graph, card.view, probes)
        reference = scores if reference is None else reference
        graphs[graph.precision] = graph
        trials[graph.precision] = {"drift": round(float(abs(scores - reference).mean()), 4), "images_per_second": rate}
    steady = (precision for precision, trial in trials.items() if trial["drift"] <= TOLERATED_DRIFT)
    graph = graphs[max(steady, key=lambda precision: trials[precision]["images_per_second"])]

    findings = _detect(AnomalyDetector(ExportedNetwork(graph, card.view.tile), card.view), unseen.frames)
    thresholds = {ANOMALY: threshold_above([found.scores[0] for found in findings])}
    if len(findings) < LEAST_IMAGES:
        log.warning("The thresholds rest on only %d held-out parts. Train on 50 good images or more.", len(findings))
    for sample, found in zip(unseen.samples, findings, strict=True):
        if found.scores[0] >= thresholds[ANOMALY].ng:
            log.warning("%s is unlike the other good parts, and comes out NG. Is it good?", sample.image)
    metrics = {
        **card.metrics,
        "precisions": trials,
        "validation": evaluate(unseen.samples, findings, thresholds).to_json(),
        "baseline": baseline([frame.image for frame in unseen.frames], findings, [False] * len(findings)),
    }
    weights = safetensors.torch.save({name: tensor.contiguous() for name, tensor in net.state_dict().items()})
    return ModelFile.pack(replace(card, thresholds=thresholds, metrics=metrics), graph, weights)


def _probe(graph: Graph, view: View, frames: Sequence[Prepared]) -> tuple[np.ndarray, float]:
    """Each frame's score, and the frames a second once the first, slow calls are over."""
    detector = AnomalyDetector(ExportedNetwork(graph, view.tile), view)
    scores = np.array([found.scores[0] for found in _detect(detector, frames)])
    seconds = min(timeit.repeat(lambda: _detect(detector, frames), number=1, repeat=3))
    return scores, round(len(frames) / seconds, 1)


def _detect(detector: AnomalyDetector, frames: Sequence[Prepared]) -> list[Detections]:
    findings = [found for found in detector.detect_many(frames) if isinstance(found, Detections)]
    if len(findings) < len(frames):
        raise FlawlineError("The exported model's output is not a number. Try --precision f32.")
    return findings
