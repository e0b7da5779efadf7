"""Identities, and users' names made safe for object keys and topics."""

import hashlib
import re

_UNSAFE = re.compile(r"[^A-Za-z0-9-]+")


def identity(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def request_identity(line: str, idempotency_key: str) -> str:
    return identity("request", line, idempotency_key)


def slug(name: str) -> str:
    """The name itself where that is safe. Different names always give different slugs."""
    plain = _UNSAFE.sub("-", name).strip("-")[:60]
    return plain if plain == name else f"{plain}_{identity(name)[:12]}"
