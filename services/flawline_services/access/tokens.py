"""Tokens, in the store: one object grants a token, and a second revokes it. Neither holds the token itself."""

import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from flawline.errors import FlawlineError, suggest
from flawline.files import printable
from flawline_services.access.users import Role, User
from flawline_services.store import Store

TRUSTED_FOR_S = 1.0  # before a running server asks the store again whether a token is revoked
MAX_NAME = 100

_GRANTED, _REVOKED = "tokens/granted", "tokens/revoked"
_TOKEN = re.compile(r"flawline_([0-9a-f]{12})_[0-9a-f]{64}")


@dataclass(frozen=True)
class Grant:
    token_id: str
    user: User
    sha256: str  # 256 random bits need no salt and no slow hash
    at: str
    by: str
    revoked_at: str = ""
    revoked_by: str = ""


class Tokens:
    """Keep one for the life of a server, since it spares the store most reads. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[str, tuple[Grant, float]] = {}

    def create(self, name: str, role: Role, lines: Collection[str] = (), by: str = "") -> str:
        """Returns the token, which cannot be had again."""
        if printable(name) != name or name != name.strip() or not 0 < len(name) <= MAX_NAME:
            raise FlawlineError(f"A user's name has 1 to {MAX_NAME} printable characters, and no space at either end.")
        while True:
            token_id = secrets.token_hex(6)
            token = f"flawline_{token_id}_{secrets.token_hex(32)}"
            facts = {"name": name, "role": str(role), "lines": sorted(set(lines)), "sha256": _hashed(token)}
            if self._write(_GRANTED, token_id, by, facts):
                return token

    def check(self, token: str) -> User | None:
        """None unless the token is valid. Raises if the store is away, so that nobody gets in by an outage."""
        if not (match := _TOKEN.fullmatch(token := token.strip())):
            return None
        grant = self._recently_read(match[1])
        if grant and hmac.compare_digest(grant.sha256, _hashed(token)) and not grant.revoked_at:
            return grant.user
        return None

    def any(self) -> bool:
        """Whether a token was ever created. Revoking the last one must not open the doors."""
        return bool(self._store.keys(_GRANTED))

    def grants(self) -> list[Grant]:
        """Oldest first, the revoked ones too."""
        grants = (self._grant(PurePosixPath(key).stem) for key in self._store.keys(_GRANTED))
        return sorted(filter(None, grants), key=lambda grant: grant.at)

    def revoke(self, which: str, by: str = "") -> list[Grant]:
        """By a token's id, the token itself, or a user's name, which revokes all of that user's."""
        which = match[1] if (match := re.match(r"\s*flawline_([0-9a-f]{12})", which)) else which
        valid = [grant for grant in self.grants() if not grant.revoked_at]
        if not (meant := [grant for grant in valid if which in (grant.token_id, grant.user.name)]):
            hint = suggest(which, {grant.user.name for grant in valid})
            raise FlawlineError(f"No valid token has that id or belongs to that user. {hint}")
        for grant in meant:
            self._write(_REVOKED, grant.token_id, by, {})
            self._recent.pop(grant.token_id, None)
        return meant

    def _recently_read(self, token_id: str) -> Grant | None:
        now = time.monotonic()
        if (recent := self._recent.get(token_id)) and now - recent[1] < TRUSTED_FOR_S:
            return recent[0]
        if grant := self._grant(token_id):
            self._recent[token_id] = grant, now
        return grant

    def _grant(self, token_id: str) -> Grant | None:
        if not (facts := self._read(_GRANTED, token_id)):
            return None
        user = User(facts["name"], Role.named(facts["role"]), tuple(facts["lines"]))
        revoked = self._read(_REVOKED, token_id) or {"at": "", "by": ""}
        return Grant(token_id, user, facts["sha256"], facts["at"], facts["by"], revoked["at"], revoked["by"])

    def _read(self, folder: str, token_id: str) -> Any:
        try:
            return json.loads(self._store.get(f"{folder}/{token_id}.json"))
        except KeyError:
            return None

    def _write(self, folder: str, token_id: str, by: str, facts: dict[str, Any]) -> bool:
        record = {"version": 1, "at": datetime.now(UTC).isoformat(timespec="seconds"), "by": by} | facts
        return self._store.put(f"{folder}/{token_id}.json", json.dumps(record).encode())


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
