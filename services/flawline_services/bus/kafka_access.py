"""TLS and SASL to Kafka."""

from typing import Any

from flawline.errors import FlawlineError
from flawline_services.plant.servers import Kafka


def client_options(settings: Kafka) -> dict[str, Any]:
    """What every one of kafka-python's clients needs to get in."""
    protocol = "SSL" if settings.tls else "PLAINTEXT"
    options: dict[str, Any] = {"bootstrap_servers": settings.servers, "security_protocol": protocol}
    if settings.tls:
        from flawline_services.access.tls import client_context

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
    return FlawlineError(f"No Kafka broker answers at {', '.join(settings.servers)}. Check kafka.servers.")
