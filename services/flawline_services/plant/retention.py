"""The plant file's section on how long pictures are kept, and how much room they have."""

from typing import Annotated

from pydantic import Field

from flawline.verdicts import Verdict
from flawline_services.plant.sections import Section

Days = Annotated[float, Field(ge=0.1, le=36_500)]  # frames share an object for an hour, which must outlast that


class Retention(Section):
    ok_days: Days | None = None  # like the next three: None keeps the pictures for ever
    ng_days: Days | None = None
    review_days: Days | None = None
    not_inspected_days: Days | None = None
    capacity_gb: float | None = Field(None, gt=0, le=1e9)  # None: what the disk holds or, on S3, no limit
    warn_days: float = Field(14, ge=0, le=3650)  # before the store fills

    @property
    def days(self) -> dict[Verdict, float]:
        """For the verdicts whose pictures expire."""
        return {verdict: days for verdict in Verdict if (days := getattr(self, f"{verdict.lower()}_days"))}

    @property
    def capacity_bytes(self) -> int | None:
        return max(round(self.capacity_gb * 1e9), 1) if self.capacity_gb else None
