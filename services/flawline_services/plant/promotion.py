"""The plant file's section on promoting a product's shadow model with nobody watching."""

from pydantic import Field

from flawline_services.plant.sections import Section


class AutoPromote(Section):
    """The limits are shares of the parts judged in shadow, and leave out those where a review bears the shadow out."""

    after_parts: int = Field(ge=1)
    max_newly_passed: float = Field(0, ge=0, le=1)  # parts that it would pass and the live model did not
    max_newly_rejected: float = Field(0.02, ge=0, le=1)
