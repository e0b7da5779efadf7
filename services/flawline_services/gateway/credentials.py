"""The gateway's side of TLS."""

import logging
from contextlib import suppress
from typing import Any

import grpc

from flawline.errors import FlawlineError
from flawline_services.access.certificates import as_pem, read_certificates
from flawline_services.access.tls import server_identity
from flawline_services.plant.servers import ServerTls

log = logging.getLogger(__name__)


def server_credentials(tls: ServerTls) -> grpc.ServerCredentials:
    """Renewed files serve the next connection. While they are unusable, as in mid-renewal, the old ones stay."""
    seen = _stamps(tls)

    def renewed() -> Any:
        nonlocal seen
        if seen == (stamps := _stamps(tls)):
            return None
        seen = stamps
        try:
            return _configuration(tls)
        except FlawlineError as error:
            log.warning("The gateway keeps its earlier certificate. %s", error)
            return None

    return grpc.dynamic_ssl_server_credentials(_configuration(tls), renewed, bool(tls.client_ca))


def _configuration(tls: ServerTls) -> grpc.ServerCertificateConfiguration:
    identity = server_identity(tls)
    authorities = as_pem(read_certificates(tls.client_ca)) if tls.client_ca else None
    return grpc.ssl_server_certificate_configuration([(identity.key_pem(), as_pem(identity.chain))], authorities)


def _stamps(tls: ServerTls) -> list[tuple[int, int]]:
    with suppress(OSError):
        found = (path.stat() for path in (tls.certificate, tls.key, tls.client_ca) if path)
        return [(status.st_mtime_ns, status.st_size) for status in found]
    return []
