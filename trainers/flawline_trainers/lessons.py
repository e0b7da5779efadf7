"""What a product's labels give the live model to learn from, and to be tested on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flawline.errors import FlawlineError
from flawline.modelfile import Card
from flawline.training.memory import Memory
from flawline.verdicts import ANOMALY
from flawline_services.labels import Label, split_by_chance
from flawline_services.plant import Plant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    classes: list[str]  # the live model's, and then the new ones
    training: list[Label]
    held_out: list[Label]
    test: list[Label]
    spent: int  # images of the test split that the live model has seen, which therefore test nothing


def with_cameras(labels: Sequence[Label], plant: Plant, product: str) -> list[Label]:
    """An imported image names no camera or bit depth. Where the product's cameras agree, they give them."""
    cameras = [camera for line in plant.lines if line.product == product for camera in line.cameras]
    names, depths = {camera.name for camera in cameras}, {camera.bit_depth for camera in cameras}
    name, depth = names.pop() if len(names) == 1 else "", depths.pop() if len(depths) == 1 else None
    return [
        label if label.result_id else replace(label, camera=label.camera or name, bit_depth=label.bit_depth or depth)
        for label in labels
    ]


def make_lesson(labels: Sequence[Label], live: Card, good_classes: Sequence[str]) -> Lesson:
    """Whatever an image's split, one that the live model was trained on does not validate or test its successor."""
    memory = Memory.from_card(live)
    tests = [label for label in labels if label.split == "test"]
    test = [label for label in tests if not memory.use_of(label.sha256)]
    teaching = _fit_to_teach([label for label in labels if label.split != "test"], live, good_classes)
    if lacking := sorted(set(live.classes).difference(*(label.classes for label in teaching))):
        raise FlawlineError(
            f"No label outside the test split shows {', '.join(lacking)}, which the live model knows and would forget. "
            "Add the images that it was trained on: flawline labels import PLANT.yaml PRODUCT DIR"
        )
    if not any(label.shapes for label in test):
        raise FlawlineError(
            "No image with a defect that the live model has not seen is in the test split, so the gate could not "
            "compare the models. Label more parts, or import a folder that has a test/ split."
        )

    held = {label for label in teaching if (memory.use_of(label.sha256) or label.split) == "val"}
    if not any(label.shapes for label in held):  # an import with train/ and test/ alone
        unseen = (label for label in teaching if not memory.use_of(label.sha256) and not label.sample().synthetic)
        held |= {label for label in unseen if split_by_chance(label.part_id or label.sha256) != "train"}
    training = [label for label in teaching if label not in held]
    classes = live.classes + sorted(set().union(*(label.classes for label in training)) - set(live.classes))
    held_out = [label for label in teaching if label in held and label.classes <= set(classes)]
    if not all(any(label.shapes for label in side) for side in (training, held_out)):
        raise FlawlineError("Training and validation each need images with defects. Label more parts, or import some.")
    return Lesson(classes, training, held_out, test, len(tests) - len(test))


def _fit_to_teach(labels: list[Label], live: Card, good_classes: Sequence[str]) -> list[Label]:
    kept = [label for label in labels if ANOMALY in live.classes or ANOMALY not in label.classes]
    if unnamed := len(labels) - len(kept):
        log.warning('%d images are left out for a shape labelled "%s". Name the defect.', unnamed, ANOMALY)
    if good_classes and (bare := sum(not label.shapes for label in kept)):
        log.warning("%d good images are left out: without a box, they would teach that no part is there.", bare)
        return [label for label in kept if label.shapes]
    return kept
