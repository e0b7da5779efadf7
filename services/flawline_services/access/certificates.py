"""Reading certificates and keys as people save them: PEM, DER, PKCS #7 or PKCS #12, with a chain in any order."""

import codecs
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import pkcs7, pkcs12

from flawline.errors import FlawlineError
from flawline_services.plant.servers import KeyPair

MAX_FILE_BYTES = 4 << 20

_PEM_KEY = re.compile(rb"-----BEGIN ([A-Z ]*PRIVATE KEY)-----.*?-----END \1-----", re.DOTALL)
_PKCS12 = re.compile(rb"\x30(\x80|\x82..|\x83...)\x02\x01\x03", re.DOTALL)  # a sequence that starts with version 3


@dataclass(frozen=True)
class Identity:
    chain: list[x509.Certificate]  # its own first, then each one's issuer
    key: PrivateKeyTypes = field(repr=False)

    def __str__(self) -> str:
        names = ", ".join(self.hosts) or self.chain[0].subject.rfc4514_string()
        return f"certificate for {names}, valid until {self.chain[0].not_valid_after_utc:%Y-%m-%d}"

    @property
    def hosts(self) -> list[str]:
        with suppress(x509.ExtensionNotFound):
            names = self.chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            return [str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]
        return []

    def key_pem(self, password: bytes | None = None) -> bytes:
        cipher = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        return self.key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, cipher)


def as_pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def read_certificates(path: Path) -> list[x509.Certificate]:
    content = _content(path)
    for load in (
        x509.load_pem_x509_certificates,
        lambda content: [x509.load_der_x509_certificate(content)],
        pkcs7.load_pem_pkcs7_certificates,
        pkcs7.load_der_pkcs7_certificates,
    ):
        with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion), warnings.catch_warnings(action="ignore"):
            return load(content)
    found = "no whole certificate"
    if b"CERTIFICATE REQUEST-----" in content:
        found = "a signing request, and not the certificate that was issued for it"
    elif _PEM_KEY.search(content) and b"CERTIFICATE-----" not in content:
        found = "a private key and no certificate"
    raise FlawlineError(f"{path} holds {found}. Expected certificates as PEM, DER or PKCS #7.")


def read_identity(pair: KeyPair) -> Identity:
    """Refuses what the other side of a connection would, since a failed handshake tells neither side why."""
    if not (path := pair.certificate):
        raise FlawlineError("The plant file names no certificate.")
    password = pair.key_password.get_secret_value().encode() if pair.key_password else None
    if _PKCS12.match(content := _content(path)):
        certificates, key = _unpacked(path, content, password)
    else:
        certificates, key = read_certificates(path), _read_key(pair.key or path, password)
    if not all(map(_is_whole, certificates)):
        raise FlawlineError(f"{path} is damaged. Export or copy it again.")
    own = [certificate for certificate in certificates if certificate.public_key() == key.public_key()]
    if not own:
        raise FlawlineError(f"The key in {pair.key or path} belongs to no certificate in {path}. Use the pair's own.")
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size < 2048:
        raise FlawlineError(f"{path} has an RSA key of {key.key_size} bits. Expected 2,048 or more; have it reissued.")
    newest = max(own, key=lambda certificate: certificate.not_valid_after_utc)
    if not (since := newest.not_valid_before_utc) <= datetime.now(UTC) <= (until := newest.not_valid_after_utc):
        period = f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC"
        raise FlawlineError(f"{path} is valid only from {period}. Renew it, or set this machine's clock.")
    return Identity(_chain_of(newest, [other for other in certificates if other not in own]), key)


def _is_whole(certificate: x509.Certificate) -> bool:
    """Its fields are parsed only when they are asked for, and each fails in its own way."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        _ = certificate.public_key(), certificate.subject, certificate.issuer, certificate.extensions
        return certificate.not_valid_before_utc <= certificate.not_valid_after_utc
    return False


def _chain_of(own: x509.Certificate, others: list[x509.Certificate]) -> list[x509.Certificate]:
    chain = [own]
    while issuer := next((one for one in others if one.subject == chain[-1].issuer and one not in chain), None):
        chain.append(issuer)
    return chain


def _read_key(path: Path, password: bytes | None) -> PrivateKeyTypes:
    pem = _PEM_KEY.search(content := _content(path))
    load = serialization.load_pem_private_key if pem else serialization.load_der_private_key
    content = pem[0] if pem else content
    try:
        return load(content, None)
    except (ValueError, UnsupportedAlgorithm):
        raise FlawlineError(f"{path} holds no private key as PEM or DER. Give the key's file as `key`.") from None
    except TypeError:  # it is encrypted
        with suppress(TypeError, ValueError, UnsupportedAlgorithm):
            return load(content, password)
        raise _locked(path, password) from None


def _unpacked(path: Path, content: bytes, password: bytes | None) -> tuple[list[x509.Certificate], PrivateKeyTypes]:
    try:
        with warnings.catch_warnings(action="ignore"):
            key, own, others = pkcs12.load_key_and_certificates(content, password)
    except (ValueError, UnsupportedAlgorithm):
        raise _locked(path, password) from None
    if not key or not own:
        raise FlawlineError(f"{path} lacks the private key or its certificate. Export it again, with both.")
    return [own, *others], key


def _locked(path: Path, password: bytes | None) -> FlawlineError:
    return FlawlineError(f"{path} is encrypted, and `key_password` {'does not open it' if password else 'is missing'}.")


def _content(path: Path) -> bytes:
    """PEM loses what editors and mail add to it: UTF-16, a byte order mark, indentation and Windows line ends."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FlawlineError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise FlawlineError(f"{path} has over {MAX_FILE_BYTES >> 20} MiB, and so is no certificate or key.")
    text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8", "ignore")
    if "-----BEGIN " not in text:
        return content
    lines = (line.strip() for line in text.replace("----------", "-----\n-----").splitlines())
    return "".join(f"{line}\n" for line in lines).encode("ascii", "ignore")
