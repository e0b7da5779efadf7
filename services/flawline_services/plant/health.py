"""The plant file's section on when a line's alarms are raised."""

from pydantic import Field

from flawline_services.plant.sections import Section


class Health(Section):
    rejects_in_a_row: int = Field(10, ge=2, le=1000)
    brightness_change: float = Field(0.15, gt=0)  # like the next, a share beyond the range of the model's images
    sharpness_loss: float = Field(0.25, gt=0, le=1)
    same_place: int = Field(10, ge=3, le=100)  # parts, of twice as many, with a defect at the same pixels
    score_shift: float = Field(0.05, gt=0, le=1)  # beyond the range of the model's good validation images
    defect_rate: float = Field(0.1, ge=0, le=1)  # the largest share of truly bad parts that is normal
    silent_s: float = Field(30, ge=3, le=86400)
