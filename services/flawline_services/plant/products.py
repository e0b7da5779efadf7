"""The plant file's section on a product: its models, and the specification that its parts are held to."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from flawline.errors import suggest
from flawline.verdicts import Limit, Threshold
from flawline_services.plant.promotion import AutoPromote
from flawline_services.plant.retraining import Retraining
from flawline_services.plant.sections import Name, PlacedError, RelativePath, Section

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Score = Annotated[float, Field(ge=0.02, le=1)]  # nothing fainter is reported


def _allowed(value: Any) -> int | Literal["any"]:
    if value != "any" and not str(value).isdecimal():
        raise ValueError('expected a whole number from 0, or "any"')
    return "any" if value == "any" else int(value)


def _scale(value: Any) -> float | dict[str, float]:
    scale: float | dict[str, float] = TypeAdapter(
        dict[str, Positive] if isinstance(value, dict) else Positive
    ).validate_python(value)
    return scale


class Rule(Section):
    allowed: Annotated[int | Literal["any"], PlainValidator(_allowed)] = 0
    min_length_mm: Positive | None = None
    min_area_mm2: Positive | None = None

    def limit(self, zone: str | None) -> Limit:
        return Limit(zone, math.inf if self.allowed == "any" else self.allowed, self.min_length_mm, self.min_area_mm2)


class ClassRule(Rule):
    threshold: Score | None = None
    review: Score | None = None
    zones: dict[Name, Rule] = {}

    @model_validator(mode="after")
    def _band_lies_below(self) -> Self:
        if self.review and self.threshold and self.review > self.threshold:
            raise PlacedError("the review band lies below the threshold, so this cannot be higher", "review")
        return self

    def limits(self) -> list[Limit]:
        return [self.limit(None), *(rule.limit(zone) for zone, rule in self.zones.items())]

    def over(self, default: Threshold) -> Threshold:
        ng = self.threshold or max(default.ng, self.review or 0)
        return Threshold(ng, min(self.review or default.review, ng))


class Zone(Section):
    outline: list[tuple[float, float]] = Field(min_length=3, max_length=1000)
    camera: Name | None = None

    @model_validator(mode="after")
    def _is_a_shape(self) -> Self:
        import shapely

        if not shapely.Polygon(self.outline).is_valid:
            raise PlacedError("the outline crosses itself or has no area; list its corners in order", "outline")
        return self


class Specification(Section):
    mm_per_pixel: Annotated[float | dict[str, float], PlainValidator(_scale)] | None = None
    zones: dict[Name, Zone] = {}
    classes: dict[str, ClassRule] = {}

    @model_validator(mode="after")
    def _rules_can_be_applied(self) -> Self:
        for label, rule in self.classes.items():
            for zone in rule.zones.keys() - self.zones.keys():
                hint = suggest(zone, self.zones)
                raise PlacedError(f'there is no zone "{zone}". {hint}', "classes", label, "zones", zone)
            if not self.mm_per_pixel and any(each.min_length_mm or each.min_area_mm2 for each in rule.limits()):
                raise PlacedError('sizes in millimetres need "mm_per_pixel" in the specification', "classes", label)
        return self

    def check_cameras(self, used: Collection[str], known: Collection[str]) -> None:
        """`used` are the cameras of the product's own lines, and `known` those of any line."""
        named: dict[tuple[str, ...], str] = {
            ("zones", name, "camera"): zone.camera for name, zone in self.zones.items() if zone.camera
        }
        if isinstance(self.mm_per_pixel, Mapping):
            named |= {("mm_per_pixel", camera): camera for camera in self.mm_per_pixel}
        for place, camera in named.items():
            if camera not in known:
                raise PlacedError(f'there is no camera "{camera}". {suggest(camera, known)}', *place)
        if isinstance(self.mm_per_pixel, Mapping) and (lacking := sorted({*used} - {*self.mm_per_pixel})):
            raise PlacedError(f'the camera "{lacking[0]}" has no scale', "mm_per_pixel")


class Product(Section):
    model: RelativePath
    anomaly_model: RelativePath | None = None
    good_classes: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    specification: Specification = Specification()
    retraining: Retraining = Retraining()
    auto_promote: AutoPromote | None = None
