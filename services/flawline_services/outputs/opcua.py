"""The OPC UA server: who may connect, and the thread that it runs on."""

import asyncio
import hmac
import itertools
import logging
import socket
import threading
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.internal_server import InternalServer
from asyncua.server.user_managers import UserManager
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from flawline.errors import FlawlineError
from flawline_services.access.certificates import read_identity
from flawline_services.outputs.nodes import LineNodes, add_lines
from flawline_services.outputs.signals import Signal
from flawline_services.plant.plc import OpcUa
from flawline_services.plant.servers import host_of

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_CLIENTS = 100
MAX_REQUEST_BYTES = 1 << 20

_ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]


class OpcUaOutput:
    def __init__(self, loop: asyncio.AbstractEventLoop, nodes: dict[str, LineNodes], address: str) -> None:
        self._loop, self._nodes, self._address = loop, nodes, address

    def __str__(self) -> str:
        return self._address

    def send(self, signals: Sequence[Signal]) -> None:
        for line, its_own in itertools.groupby(signals, lambda signal: signal.result.line):
            self._soon(self._nodes[line].show(list(its_own)))

    def beat(self, line: str, heartbeat: int | None, ready: bool) -> None:
        self._soon(self._nodes[line].beat(heartbeat, ready))

    def _soon(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).add_done_callback(Future.result)  # which logs a failure


class _Readers(UserManager):  # type: ignore[misc]
    """Nobody is an administrator, whom asyncua would let write to any node."""

    def __init__(self, settings: OpcUa) -> None:
        self._settings = settings

    def get_user(
        self, iserver: InternalServer, username: str | None = None, password: str | None = None, certificate: Any = None
    ) -> User | None:
        if wanted := self._settings.password:
            knows_it = hmac.compare_digest((password or "").encode(), wanted.get_secret_value().encode())
            # asyncua opens a channel without encryption even if it offers none. Such a channel has no certificate.
            if not (certificate and knows_it and username == self._settings.user):
                log.warning("An OPC UA client was refused: it needs the user, the password and SignAndEncrypt.")
                return None
        return User(role=UserRole.User)


class _Sessions(InternalServer):  # type: ignore[misc]
    def lookup_external_session(self, auth_token: ua.NodeId) -> None:
        """A session ends with its connection: asyncua would hand it to a new one by its number alone."""


@contextmanager
def running_opcua(settings: OpcUa, lines: Sequence[str]) -> Iterator[OpcUaOutput]:
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs tracebacks for what clients do, and requests
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="flawline-opcua", daemon=True)

    def wait_for(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    with ExitStack() as stack:
        stack.callback(loop.close)
        thread.start()
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        server = wait_for(_configure(settings))
        nodes = wait_for(add_lines(server, lines))
        try:
            wait_for(server.start())
        except OSError as error:
            raise FlawlineError(
                f"OPC UA cannot listen on {settings.listen}: {error.strerror}. Choose another plc.opcua.listen."
            ) from None
        stack.callback(lambda: wait_for(server.stop()))
        port = server.bserver.port if server.bserver else 0
        yield OpcUaOutput(loop, nodes, f"opc.tcp://{settings.listen.rpartition(':')[0]}:{port}")


async def _configure(settings: OpcUa) -> Server:
    server = Server(_Sessions(_Readers(settings)))
    server.name = server.manufacturer_name = "Flawline"
    server.product_uri, application = "urn:flawline", f"urn:{socket.gethostname()}:flawline"
    server.set_endpoint(f"opc.tcp://{settings.listen}")
    server.socket_address = host_of(settings.listen), int(settings.listen.rpartition(":")[2])
    server.iserver.max_connections, server.limits.max_message_size = MAX_CLIENTS, MAX_REQUEST_BYTES
    server.set_security_policy(_ENCRYPTED if settings.tls else [ua.SecurityPolicyType.NoSecurity])
    server.set_identity_tokens([ua.UserNameIdentityToken if settings.tls else ua.AnonymousIdentityToken])
    if settings.tls:
        identity = read_identity(settings.tls)
        if not isinstance(identity.key, RSAPrivateKey):
            raise FlawlineError(f"{settings.tls.certificate}: OPC UA needs a certificate with an RSA key.")
        server.iserver.certificate, server.iserver.private_key = identity.chain[0], identity.key
        with suppress(x509.ExtensionNotFound, IndexError):  # clients compare the two
            names = identity.chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            application = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    await server.init()
    await server.set_application_uri(application)
    return server
