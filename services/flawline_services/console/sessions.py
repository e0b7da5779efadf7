"""Who is signed in. The cookie holds their token under a key of the plant's, so it is of no use to the gateway."""

import json
from contextlib import suppress
from functools import cached_property

from cryptography.fernet import Fernet, InvalidToken
from fastapi import HTTPException, Request, Response

from flawline.errors import FlawlineError
from flawline.files import printable
from flawline_services.access import Role, Tokens, User
from flawline_services.access.tokens import MAX_NAME
from flawline_services.plant.servers import Console
from flawline_services.store import Store

LASTS_S = 30 * 86400

_KEY = "console/cookie.key"


class Sessions:
    def __init__(self, settings: Console, store: Store, port: int) -> None:
        self._settings, self._store, self._tokens = settings, store, Tokens(store)
        self._cookie = f"flawline-{port}"  # cookies know no ports, and two plants may share a PC

    @property
    def takes_names(self) -> bool:
        """On one PC, until the plant has a token, people say who they are."""
        return not self._settings.needs_tokens and not self._tokens.any()

    def user_of(self, request: Request) -> User | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if user := self._tokens.check(token):
                return user
            raise HTTPException(401, "The token is not valid. It may have been revoked.")
        if cookie := request.cookies.get(self._cookie):
            with suppress(InvalidToken):
                return self._user(**json.loads(self._fernet.decrypt(cookie.encode(), LASTS_S)))
        return None

    def sign_in(self, response: Response, token: str, name: str) -> None:
        token, name = token.strip(), " ".join(name.split())
        if name and (printable(name) != name or len(name) > MAX_NAME or name.startswith("flawline_")):
            raise FlawlineError(f"A name has 1 to {MAX_NAME} printable characters, and is not a token.")
        if not self._user(token, name):
            raise FlawlineError(
                "Give your name." if self.takes_names else "That token is not valid. It may have been revoked."
            )
        sealed = self._fernet.encrypt(json.dumps({"token": token, "name": name}).encode()).decode()
        is_secure = bool(self._settings.tls or self._settings.tls_proxies)
        response.set_cookie(self._cookie, sealed, LASTS_S, secure=is_secure, httponly=True, samesite="lax")

    def sign_out(self, response: Response) -> None:
        response.delete_cookie(self._cookie)

    def _user(self, token: str, name: str) -> User | None:
        if token:
            return self._tokens.check(token)
        return User(f"{name} (no token)", Role.ENGINEER) if name and self.takes_names else None

    @cached_property
    def _fernet(self) -> Fernet:
        with suppress(KeyError):
            return Fernet(self._store.get(_KEY))
        self._store.put(_KEY, Fernet.generate_key())  # unless another replica is quicker
        return Fernet(self._store.get(_KEY))
