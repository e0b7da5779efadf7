"""The plant file's sections on the servers that Flawline runs, and on those that it uses."""

import ipaddress
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from flawline_services.plant.sections import Address, Section


def _loopback(address: str) -> str:
    host = address.rpartition(":")[0].strip("[]")
    if host != "localhost" and not (re.fullmatch(r"[\d.:]+", host) and ipaddress.ip_address(host).is_loopback):
        raise ValueError("the gateway checks no credentials, so it listens on loopback only, such as 127.0.0.1:50051")
    return address


def _url_with(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if urlsplit(url).scheme not in schemes or not urlsplit(url).hostname:
            raise ValueError(f"expected an address that starts with {' or '.join(f'{s}://' for s in schemes)}")
        return url

    return AfterValidator(check)


class Gateway(Section):
    listen: Annotated[Address, AfterValidator(_loopback)] = "127.0.0.1:50051"


class Console(Section):
    listen: Annotated[Address, AfterValidator(_loopback)] = "127.0.0.1:8080"


class Kafka(Section):
    servers: Annotated[list[Address], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    prefix: str = Field(default="flawline", pattern=r"^[A-Za-z0-9-]{1,60}$")  # of topics and consumer groups


class S3(Section):
    endpoint: Annotated[str, _url_with("http", "https")]
    bucket: str = Field("flawline", pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    access_key: str
    secret_key: SecretStr
    region: str | None = None


class Database(Section):
    url: Annotated[str, _url_with("postgresql", "postgres")] = Field(repr=False)
    password: SecretStr | None = None


class Ray(Section):
    address: str = "local"  # start one on this machine
