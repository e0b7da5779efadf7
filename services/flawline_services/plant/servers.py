"""The plant file's sections on the servers that Flawline runs, and on those that it uses."""

import ipaddress
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr, model_validator

from flawline_services.plant.sections import Address, PlacedError, RelativePath, Section

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_SWITCH: dict[str, Any] = {"true": {}, "yes": {}, "on": {}, "false": None, "no": None, "off": None}


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _url_with(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        with suppress(ValueError):  # whose message may quote a password
            if urlsplit(url).scheme in schemes and urlsplit(url).hostname:
                return url
        raise ValueError(f"expected an address that starts with {' or '.join(f'{s}://' for s in schemes)}")

    return AfterValidator(check)


def _network(text: Any) -> Network:
    with suppress(ValueError):
        if (network := ipaddress.ip_network(str(text), strict=False)).prefixlen:
            return network
    raise ValueError("expected a proxy's address or its network, such as 10.42.0.0/16, and not every address")


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class KeyPair(Section):
    certificate: RelativePath | None = None  # with its chain
    key: RelativePath | None = None  # None: it is in the certificate's file
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _a_key_has_its_certificate(self) -> Self:
        if (self.key or self.key_password) and not self.certificate:
            raise ValueError('the key "certificate" is missing')
        return self


class ServerTls(KeyPair):
    certificate: RelativePath
    client_ca: RelativePath | None = None  # mutual TLS: every client needs a certificate from this authority


class ClientTls(KeyPair):
    ca: RelativePath | None = None  # None: the authorities that this machine trusts


# `tls: true` is short for a section with nothing in it.
OptionalTls = Annotated[ClientTls | None, BeforeValidator(lambda value: _SWITCH.get(str(value).lower(), value))]


class Listener(Section):
    listen: Address
    tls: ServerTls | None = None
    tls_proxies: Annotated[list[Annotated[Network, PlainValidator(_network)]], _ONE_OR_MORE] = []  # they end TLS for it
    require_tokens: bool = False  # on loopback too

    @property
    def is_loopback(self) -> bool:
        return is_loopback(host_of(self.listen))

    @property
    def needs_tokens(self) -> bool:
        """A proxy brings strangers to loopback too."""
        return self.require_tokens or bool(self.tls_proxies) or not self.is_loopback

    def admits(self, peer: str) -> bool:
        """Whether to talk to this IP address. Without TLS, nobody may go round the proxies."""
        if self.tls or not self.tls_proxies:
            return True
        with suppress(ValueError):
            address = ipaddress.ip_address(peer)
            address = getattr(address, "ipv4_mapped", None) or address
            return address.is_loopback or any(address in network for network in self.tls_proxies)
        return False

    @model_validator(mode="after")
    def _tokens_travel_encrypted(self) -> Self:
        if not (self.is_loopback or self.tls or self.tls_proxies):
            raise PlacedError(
                "without TLS it listens on loopback only, such as 127.0.0.1. Add tls: {certificate: FILE, key: FILE}, "
                "or list the proxies that end TLS in front of it as tls_proxies",
                "listen",
            )
        return self


class Gateway(Listener):
    listen: Address = "127.0.0.1:50051"
    health_listen: Address | None = None  # health checks alone, for probes that cannot do TLS
    max_message_mib: int = Field(512, ge=1, le=2047)
    max_in_flight_mib: int = Field(1024, ge=1)  # of requests that have arrived and are not yet answered
    max_requests: int = Field(1024, ge=1, le=100_000)  # open calls


class Console(Listener):
    listen: Address = "127.0.0.1:8080"


class Sasl(Section):
    mechanism: Annotated[
        Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"], BeforeValidator(lambda value: str(value).upper())
    ] = "SCRAM-SHA-512"
    username: str = Field(min_length=1)
    password: SecretStr


class Kafka(Section):
    servers: Annotated[list[Address], _ONE_OR_MORE] = Field(min_length=1)
    prefix: str = Field(default="flawline", pattern=r"^[A-Za-z0-9-]{1,60}$")  # of topics and consumer groups
    replication_factor: int | None = Field(default=None, ge=1, le=100)  # of new topics. None: the brokers' default
    tls: OptionalTls = None
    sasl: Sasl | None = None

    @model_validator(mode="after")
    def _the_password_stays_secret(self) -> Self:
        is_bare = self.sasl and self.sasl.mechanism == "PLAIN" and not self.tls
        if is_bare and not all(is_loopback(host_of(server)) for server in self.servers):
            raise PlacedError("PLAIN sends the password as it is, so it needs tls", "sasl", "mechanism")
        return self


class S3(Section):
    endpoint: Annotated[str, _url_with("http", "https")]
    bucket: str = Field("flawline", pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    access_key: str
    secret_key: SecretStr
    region: str | None = None
    tls: OptionalTls = None

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        if self.tls and urlsplit(self.endpoint).scheme != "https":
            raise PlacedError("with tls, expected an address that starts with https://", "endpoint")
        return self


class Database(Section):
    url: Annotated[str, _url_with("postgresql", "postgres")] = Field(repr=False)
    password: SecretStr | None = None
    tls: OptionalTls = None

    @model_validator(mode="after")
    def _tls_is_set_once(self) -> Self:
        if self.tls and "sslmode" in parse_qs(urlsplit(self.url).query):
            raise PlacedError("tls always verifies the server, so take sslmode out of the address", "url")
        return self


class Ray(Section):
    address: str = "local"  # start one on this machine
    token: SecretStr | None = None  # an existing cluster's. None: as Ray's own settings say
