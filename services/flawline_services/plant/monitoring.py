"""The plant file's section on metrics and probes."""

from pydantic import Field, SecretStr

from flawline_services.plant.sections import Address, Section
from flawline_services.plant.servers import host_of, is_loopback


class Monitoring(Section):
    listen: Address = "127.0.0.1:9464"
    token: SecretStr | None = Field(default=None, min_length=16)  # for /metrics; the probes need none
    stalled_s: float = Field(default=300, gt=0, le=86400)  # without progress, after which /livez fails

    @property
    def needs_token(self) -> bool:
        return bool(self.token) or not is_loopback(host_of(self.listen))
