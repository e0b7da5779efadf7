"""Both ends of a TLS connection, from a plant file's settings. A client always verifies its server."""

import secrets
import ssl
import tempfile
from pathlib import Path

from cryptography import x509

from flawline.errors import FlawlineError
from flawline_services.access.certificates import Identity, as_pem, read_certificates, read_identity
from flawline_services.plant.servers import ClientTls, ServerTls

_WRONG_HOST = (62, 64)  # OpenSSL's verification errors, for a name and for an address
_OUT_OF_DATE = (9, 10)


def server_identity(tls: ServerTls) -> Identity:
    identity = read_identity(tls)
    extensions = {type(extension.value): extension.value for extension in identity.chain[0].extensions}
    uses = extensions.get(x509.ExtendedKeyUsage)
    if uses is not None and x509.ExtendedKeyUsageOID.SERVER_AUTH not in uses:
        raise FlawlineError(f"{tls.certificate} was not issued for a server. Have it reissued with serverAuth.")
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


def explain_handshake(error: ssl.SSLError, section: str, host: str) -> str:
    """Why TLS to the server of a plant file's section failed, and what to do."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        if "CERTIFICATE" in (reason := error.reason or "") or "UNKNOWN_CA" in reason:
            return f"It wants a client certificate that it trusts. Check {section}.tls.certificate."
        return "It does not speak TLS on that port."
    if error.verify_code in _WRONG_HOST:
        return f"Its certificate is not for {host}. Use a host name that the certificate lists."
    if error.verify_code in _OUT_OF_DATE:
        return f"Its {error.verify_message}. Have it renewed, or set this machine's clock."
    return f"Its certificate is not trusted ({error.verify_message}). Give its authority's as {section}.tls.ca."


def _present(context: ssl.SSLContext, identity: Identity) -> None:
    """The ssl module takes a key only from a file, so it is there for a moment, under a password of its own."""
    password = secrets.token_hex().encode()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "identity.pem")
        file.write_bytes(as_pem(identity.chain) + identity.key_pem(password))
        context.load_cert_chain(file, password=password)
