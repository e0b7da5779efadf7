"""The detectors that can be trained. Each is a network with a loss; the loop, export and serving are shared."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

import safetensors.torch
from pydantic import TypeAdapter, ValidationError

from flawline.errors import FlawlineError, suggest
from flawline.modelfile import Card, ModelFile
from flawline.recipes.base import Net, Recipe
from flawline.recipes.fast import Fast
from flawline.recipes.rcnn import FasterRcnn
from flawline.recipes.yolo import Yolo
from flawline.verdicts import ANOMALY

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")

_SGD: dict[str, Any] = {"optimizer": "sgd", "batch_size": 16, "mosaic": 0.0}

YOLOV3 = Yolo(backbone="darknet53.c2ns_in1k", crop=416, learning_rate=0.01, weight_decay=5e-4, schedule="steps", **_SGD)
LIGHT_GUIDE = replace(YOLOV3, rfb=(8, 16), separable=True, kmeans=True, stretch=True, schedule="cosine")
CERAMIC = replace(
    YOLOV3,
    integer_grey=True,
    selective_kernel=True,
    optimizer="adam",
    learning_rate=1e-4,
    weight_decay=0.0,
    schedule="constant",
    batch_size=4,
)

YOLOV4 = replace(
    YOLOV3, backbone="cspdarknet53.ra_in1k", crop=608, spp=True, pan=True, ciou=True, match_iou=0.213, mosaic=0.5
)
WHEEL_HUB = replace(YOLOV4, pan=False, tums=8, squeeze_excite=True, kmeans=True, noise=5.0, schedule="cosine")

FASTER_RCNN = FasterRcnn(
    backbone="resnet50.a1_in1k",
    crop=512,
    window=512,
    learning_rate=1e-3,
    weight_decay=1e-4,
    schedule="constant",
    **_SGD,
)
PHONE_SCREEN = replace(FASTER_RCNN, cbam=(4,))
WOOD_SCRATCH = replace(
    FASTER_RCNN,
    smooth_texture=True,
    synthesis=True,
    box_jitter=True,
    deformable=True,
    rotated=True,
    pixel_iou=True,
    longest_ratio=7,
    learning_rate=3e-4,
    schedule="steps",
)

RECIPES: dict[str, Recipe] = {
    "fast": Fast(rotated=True),
    "yolov3": YOLOV3,
    "light-guide": LIGHT_GUIDE,
    "ceramic": CERAMIC,
    "yolov4": YOLOV4,
    "wheel-hub": WHEEL_HUB,
    "faster-rcnn": FASTER_RCNN,
    "phone-screen": PHONE_SCREEN,
    "wood-scratch": WOOD_SCRATCH,
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise FlawlineError(f'There is no recipe "{name}". {suggest(name, [*RECIPES, ANOMALY])}')
    return RECIPES[name]


def recipe_of(card: Card) -> Recipe:
    """For weights that are at hand, so without pretrained ones."""
    return with_settings(find_recipe(card.recipe), card.settings | {"pretrained": False})


def load_net(file: ModelFile) -> Net:
    net = recipe_of(file.card).build(file.card.preprocessing.channels, len(file.card.classes))
    net.load_state_dict(safetensors.torch.load(file.weights))
    return net.eval()


def with_settings(recipe: Settings, settings: Mapping[str, object]) -> Settings:
    """Values may be as typed on a command line, where a list is written 8,16 and an empty one as none or false."""
    types, changes = get_type_hints(type(recipe), include_extras=True), {}
    for name, value in settings.items():
        name = name.replace("-", "_")
        if name not in types:
            raise FlawlineError(
                f'This recipe has no setting "{name}". {suggest(name, (f.name for f in fields(recipe)))}'
            )
        if isinstance(getattr(recipe, name), tuple) and not isinstance(value, list | tuple):
            value = [] if str(value).lower() in ("", "none", "false", "off") else str(value).split(",")
            value = [int(item) if item.strip().isdecimal() else item for item in value]
        elif isinstance(value, str) and value.isdecimal():
            value = int(value)
        try:
            changes[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise FlawlineError(f"The setting {name}={value}: {error.errors()[0]['msg'].lower()}.") from None
    return replace(recipe, **changes)
