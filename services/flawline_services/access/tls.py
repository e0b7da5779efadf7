"""Both ends of a TLS connection, from a plant file's settings. A client always verifies its server."""

import secrets
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from flawline.errors import FlawlineError
from flawline_services.access.certificates import Identity, as_pem, read_certificates, read_identity
from flawline_services.plant.servers import ClientTls, ServerTls

_HANDSHAKE_S = 5
_WRONG_HOST = (62, 64)  # OpenSSL's verification errors, for a name and for an address
_OUT_OF_DATE = (9, 10)


def server_identity(tls: ServerTls) -> Identity:
    identity = read_identity(tls)
    extensions = {type(extension.value): extension.value for extension in identity.chain[0].extensions}
    uses = extensions.get(x509.ExtendedKeyUsage)
    if uses is not None and ExtendedKeyUsageOID.SERVER_AUTH not in uses:
        raise FlawlineError(f"{tls.certificate} was not issued for a server. Have it reissued with serverAuth.")
    curve = identity.key.curve.name if isinstance(identity.key, ec.EllipticCurvePrivateKey) else None
    if curve not in ("secp256r1", "secp384r1") and not isinstance(identity.key, rsa.RSAPrivateKey):
        raise FlawlineError(f"gRPC clients and browsers reject the key of {tls.certificate}. Use RSA, P-256 or P-384.")
    return identity


def server_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _present(context, server_identity(tls))
    if tls.client_ca:
        context.load_verify_locations(cadata=as_pem(read_certificates(tls.client_ca)).decode())
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(tls: ClientTls) -> ssl.SSLContext:
    """It trusts `ca` alone, or without it the authorities that this machine trusts."""
    context = ssl.create_default_context(cadata=as_pem(read_certificates(tls.ca)).decode() if tls.ca else None)
    if tls.certificate:
        _present(context, read_identity(tls))
    return context


@contextmanager
def as_pem_files(tls: ClientTls) -> Iterator[dict[str, str]]:
    """For libraries that take only files: "ca", "certificate" and "password", as far as there are any."""
    with ExitStack() as cleanup:
        files = {}
        if tls.ca:
            files["ca"] = cleanup.enter_context(_briefly_on_disk(as_pem(read_certificates(tls.ca))))
        if tls.certificate:
            files["certificate"], files["password"] = cleanup.enter_context(_identity_file(read_identity(tls)))
        yield files


def handshake_problem(tls: ClientTls, section: str, host: str, port: int) -> str:
    """Why TLS to the server of a plant file's section fails, and what to do; empty if TLS is not to blame."""
    context = client_context(tls)
    with suppress(OSError), socket.create_connection((host, port), _HANDSHAKE_S) as connection:
        try:
            with context.wrap_socket(connection, server_hostname=host) as secured, suppress(TimeoutError):
                secured.settimeout(1)
                secured.recv(1)  # in TLS 1.3, a server refuses a client's certificate only after the handshake
        except OSError as error:
            return _explain(error, section, host)
    return ""


def _explain(error: OSError, section: str, host: str) -> str:
    if not isinstance(error, ssl.SSLCertVerificationError):
        if "CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error):
            return f"It wants a client certificate that it trusts. Check {section}.tls.certificate."
        return "It does not speak TLS on that port."
    if error.verify_code in _WRONG_HOST:
        return f"Its certificate is not for {host}. Use a host name that the certificate lists."
    if error.verify_code in _OUT_OF_DATE:
        return f"Its {error.verify_message}. Have it renewed, or set this machine's clock."
    return f"Its certificate is not trusted ({error.verify_message}). Give its authority's as {section}.tls.ca."


def _present(context: ssl.SSLContext, identity: Identity) -> None:
    with _identity_file(identity) as (file, password):
        try:
            context.load_cert_chain(file, password=password)
        except ssl.SSLError as error:
            raise FlawlineError(f"OpenSSL refuses the {identity}: {error.reason}. Have it reissued.") from None


@contextmanager
def _identity_file(identity: Identity) -> Iterator[tuple[str, str]]:
    """With the password, which keeps the key secret should a crash leave the file behind."""
    password = secrets.token_hex()
    with _briefly_on_disk(as_pem(identity.chain) + identity.key_pem(password.encode())) as file:
        yield file, password


@contextmanager
def _briefly_on_disk(content: bytes) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="flawline-") as folder:
        (file := Path(folder, "tls.pem")).touch(mode=0o600)
        file.write_bytes(content)
        yield str(file)
