"""The plant file's section on metrics and probes."""

from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from flawline_services.plant.sections import Address, Section
from flawline_services.plant.servers import host_of, is_loopback


def _hard_to_guess(token: SecretStr) -> SecretStr:
    if len(token) < 16:
        raise ValueError("expected 16 characters or more, such as `openssl rand -hex 24` gives")
    return token


class Monitoring(Section):
    listen: Address = "127.0.0.1:9464"
    token: Annotated[SecretStr, AfterValidator(_hard_to_guess)] | None = None  # for /metrics; the probes need none
    stalled_s: float = Field(default=300, gt=0, le=86400)  # without progress, after which /livez fails

    @property
    def needs_token(self) -> bool:
        return bool(self.token) or not is_loopback(host_of(self.listen))
