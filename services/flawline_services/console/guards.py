"""What every request has to pass, and the headers that every answer gets."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawline_services.plant.servers import Console, is_loopback

MAX_BODY_BYTES = 1 << 20
MAX_QUERY_BYTES = 8 << 10

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guards:
    def __init__(self, app: ASGIApp, settings: Console) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if scope["path"].startswith("/static/"):
                    headers["cache-control"] = "no-cache"
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._app
        if scope["type"] == "http":
            if scope["path"] == "/healthz":
                answer = PlainTextResponse("ok")
            elif refusal := self._refusal(scope, Headers(scope=scope)):
                answer = PlainTextResponse(*refusal, {"connection": "close"})
        await answer(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[str, int] | None:
        host = headers.get("host", "")
        if not self._settings.admits(scope["client"][0]):
            return "Reach the console through its proxy.", 403
        if not self._settings.needs_tokens and not _names_loopback(host):  # a foreign site may resolve to loopback
            return "Without a login the console answers only to localhost or a loopback address.", 403
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            return f"A query may have at most {MAX_QUERY_BYTES:,} bytes.", 414
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return f"A request has to state its length, of at most {MAX_BODY_BYTES:,} bytes.", 413
        if scope["method"] in ("GET", "HEAD"):
            is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
            is_own |= headers.get("sec-fetch-dest") == "document"  # a link that a person has followed
        elif "origin" in headers:
            is_own = headers["origin"].partition("://")[2].lower() == host.lower()
        else:
            is_own = headers.get("authorization", "").lower().startswith("bearer ")  # which no browser adds by itself
        return None if is_own else ("That request did not come from the console's own pages.", 403)


def _names_loopback(host: str) -> bool:
    try:
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
