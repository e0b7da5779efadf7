"""Certificates as people save them."""

import textwrap
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
    pkcs7,
    pkcs12,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline import FlawlineError
from flawline_services.access.certificates import as_pem, read_identity
from flawline_services.plant.servers import KeyPair

LOCK = BestAvailableEncryption("Größe 1".encode())


@pytest.fixture
def pair(certificates):
    content = (certificates / "server.pem").read_bytes()
    return x509.load_pem_x509_certificates(content), load_pem_private_key(content, None)


@pytest.fixture
def read(tmp_path):
    def read(certificate, key=None, **keys):
        for name, content in {"certificate": certificate, "key": key}.items():
            if content is not None:
                (tmp_path / name).write_bytes(content)
                keys[name] = name
        return read_identity(KeyPair.model_validate(keys, context={"folder": tmp_path}))

    return read


def saved(key, encoding=Encoding.PEM, format=PrivateFormat.PKCS8, lock=None):
    return key.private_bytes(encoding, format, lock or NoEncryption())


def test_every_usual_form_gives_the_same_identity(pair, read):
    chain, key = pair
    pem, password = as_pem(chain), {"key_password": "Größe 1"}
    old_style = saved(key, format=PrivateFormat.TraditionalOpenSSL, lock=LOCK)
    for identity in [
        read(pem, saved(key)),
        read(as_pem(chain[::-1]), saved(key), **password),
        read(pem + saved(key)),
        read(b"Bag Attributes\n    friendlyName: \xfc\n" + pem.replace(b"-\n-", b"--"), saved(key)),
        read(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"), saved(key).decode().encode("utf-16")),
        read(textwrap.indent(pem.decode(), "    ").encode(), saved(key, Encoding.DER)),
        read(pem, saved(key, lock=LOCK), **password),
        read(pem, saved(key, Encoding.DER, lock=LOCK), **password),
        read(pem, old_style.replace(b"\n", b"\r\n"), **password),
        read(pkcs7.serialize_certificates(chain, Encoding.DER), saved(key)),
        read(pkcs7.serialize_certificates(chain, Encoding.PEM), saved(key)),
        read(pkcs12.serialize_key_and_certificates(b"gateway", key, chain[0], chain[1:], LOCK), **password),
    ]:
        assert (identity.chain, identity.key_pem(), identity.hosts) == (chain, saved(key), ["127.0.0.1"])
    assert read(chain[0].public_bytes(Encoding.DER), saved(key)).chain == chain[:1]


def test_each_mistake_is_named(pair, read, authority):
    chain, key = pair
    pem, yesterday = as_pem(chain), datetime.now(UTC) - timedelta(days=1)
    expired = authority.issue_cert("127.0.0.1", not_after=yesterday).private_key_and_cert_chain_pem.bytes()
    request = x509.CertificateSigningRequestBuilder().subject_name(chain[0].subject).sign(key, hashes.SHA256())
    for files, keys, message in [
        ((pem, expired), {}, "belongs to no certificate"),
        ((pem, saved(key, lock=LOCK)), {}, "is encrypted, and `key_password` is missing"),
        ((pem, saved(key, lock=LOCK)), {"key_password": "hunter2"}, "`key_password` does not open it"),
        ((pkcs12.serialize_key_and_certificates(None, key, chain[0], None, LOCK),), {}, "`key_password` is missing"),
        ((saved(key), pem), {}, "holds a private key and no certificate"),
        ((pem,), {}, "holds no private key"),
        ((request.public_bytes(Encoding.PEM), saved(key)), {}, "holds a signing request"),
        ((pem[:300], saved(key)), {}, "holds no whole certificate"),
        ((b"", saved(key)), {}, "holds no whole certificate"),
        ((expired,), {}, f"is valid only from .* to {yesterday:%Y-%m-%d}"),
    ]:
        with pytest.raises(FlawlineError, match=message) as caught:
            read(*files, **keys)
        assert "hunter2" not in str(caught.value)


def test_a_damaged_file_is_read_or_refused_in_words(pair, read):
    chain, key = pair
    files = [chain[0].public_bytes(Encoding.DER), saved(key, Encoding.DER)]

    @settings(max_examples=300)
    @given(st.integers(0, 1), st.integers(0, 500), st.binary(min_size=1, max_size=1))
    def check(which, position, noise):
        damaged, position = files[:], position % len(files[which])
        damaged[which] = files[which][:position] + noise + files[which][position + 1 :]
        with suppress(FlawlineError):
            identity = read(*damaged)
            assert identity.chain[0].public_key() == key.public_key() and "valid until" in str(identity)

    check()
