"""TLS and SASL to Kafka."""

import socket
import ssl
from contextlib import suppress
from typing import Any

from flawline.errors import FlawlineError
from flawline_services.access.tls import client_context, handshake_problem
from flawline_services.plant.servers import Kafka, host_of


def client_options(settings: Kafka) -> dict[str, Any]:
    """What every one of kafka-python's clients needs to get in."""
    protocol = "SSL" if settings.tls else "PLAINTEXT"
    options: dict[str, Any] = {"bootstrap_servers": settings.servers, "security_protocol": protocol}
    if settings.tls:
        options["ssl_context"] = client_context(settings.tls)
    if sasl := settings.sasl:
        options |= {
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": sasl.mechanism,
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": sasl.password.get_secret_value(),
        }
    return options


def not_connected(settings: Kafka, error: Exception) -> FlawlineError:
    """kafka-python retries whatever goes wrong and reports a timeout, so the cause has to be looked for."""
    return FlawlineError(_cause(settings))


def _cause(settings: Kafka) -> str:
    if not (server := next(filter(_accepts_connections, settings.servers), None)):
        return f"No Kafka broker answers at {', '.join(settings.servers)}. Check kafka.servers."
    if settings.tls and (problem := handshake_problem(settings.tls, "kafka", *_host_and_port(server))):
        return f"TLS to Kafka at {server} fails. {problem}"
    if not settings.tls and _speaks_tls(server):
        return f"Kafka at {server} takes only TLS. Add kafka.tls."
    if sasl := settings.sasl:
        return f'Kafka at {server} did not accept the {sasl.mechanism} login of "{sasl.username}". Check kafka.sasl.'
    return f"No Kafka broker answers at {server}, though it takes connections. If it wants a login, add kafka.sasl."


def _host_and_port(server: str) -> tuple[str, int]:
    return host_of(server), int(server.rpartition(":")[2])


def _accepts_connections(server: str) -> bool:
    with suppress(OSError), socket.create_connection(_host_and_port(server), timeout=2):
        return True
    return False


def _speaks_tls(server: str) -> bool:
    with suppress(OSError):
        return bool(ssl.get_server_certificate(_host_and_port(server), timeout=2))
    return False
