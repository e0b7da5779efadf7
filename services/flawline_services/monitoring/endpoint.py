"""The HTTP endpoint: /metrics, /livez and /readyz."""

import hmac
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from flawline.errors import FlawlineError
from flawline_services.monitoring.probes import Probes
from flawline_services.plant.monitoring import Monitoring
from flawline_services.plant.servers import host_of

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, settings: Monitoring, registry: CollectorRegistry, probes: Probes) -> None:
        self.settings, self.registry, self.probes = settings, registry, probes
        self._open: dict[socket.socket, None] = {}  # oldest first
        host, port = host_of(settings.listen), settings.listen.rpartition(":")[2]
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, int(port)), _Request)

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection gives way, so that idle ones cannot make a probe fail and the process restart."""
        for oldest in [*self._open][: 1 - MAX_CONNECTIONS]:
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._open[request] = None
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._open.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request for metrics or a probe failed.", exc_info=True)


class _Request(BaseHTTPRequestHandler):
    server: _Server
    server_version, sys_version, timeout = "flawline", "", 10

    def do_GET(self) -> None:
        status, body = self._answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass

    def _answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        probes = {"/livez": self.server.probes.is_alive, "/readyz": self.server.probes.is_ready}
        if path in probes:
            return (HTTPStatus.OK, b"up\n") if probes[path]() else (HTTPStatus.SERVICE_UNAVAILABLE, b"down\n")
        if path != "/metrics":
            return HTTPStatus.NOT_FOUND, b"Expected /metrics, /livez or /readyz.\n"
        if self.server.settings.needs_token and not self._has_the_token():
            return HTTPStatus.UNAUTHORIZED, b"Set monitoring.token in the plant file, and send it as a bearer token.\n"
        return HTTPStatus.OK, generate_latest(self.server.registry)

    def _has_the_token(self) -> bool:
        token = self.server.settings.token
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        if not token or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode("latin-1"), token.get_secret_value().encode())


@contextmanager
def serving(settings: Monitoring, registry: CollectorRegistry, probes: Probes) -> Iterator[str]:
    try:
        server = _Server(settings, registry, probes)
    except OSError as error:
        cause = error.strerror or error
        raise FlawlineError(f"Metrics cannot be served on {settings.listen}: {cause}. Set monitoring.listen.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="flawline-metrics", daemon=True).start()
        try:
            yield f"http://{settings.listen.rpartition(':')[0]}:{server.server_address[1]}/metrics"
        finally:
            server.shutdown()
