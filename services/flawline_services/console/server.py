"""The console's socket, and uvicorn on a thread of its own."""

import logging
import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from flawline.errors import FlawlineError
from flawline_services.backends import Backends
from flawline_services.plant import Plant
from flawline_services.plant.servers import Console, host_of

if TYPE_CHECKING:
    import ssl

    import uvicorn

MAX_CONNECTIONS = 256

_GRACE_S = 2


@contextmanager
def running_console(plant: Plant, backends: Backends) -> Iterator[str]:
    """Gives its URL. The web libraries take a second to load, so they wait for the first visitor."""
    tls = None
    if plant.console.tls:
        from flawline_services.access.tls import server_context

        tls = server_context(plant.console.tls)
    stop = threading.Event()
    with closing(_listen(plant.console)) as listener:
        port = listener.getsockname()[1]
        server = cache(lambda: _server(plant, backends, port, tls, stop))
        if any(line.deadline_ms for line in plant.lines):
            server()  # later, that second could make parts late

        def serve() -> None:
            while not stop.is_set():
                if select.select([listener], [], [], 0.1)[0]:
                    server().run([listener])
                    return

        thread = threading.Thread(target=serve, name="flawline-console", daemon=True)
        thread.start()
        try:
            host = plant.console.listen.rpartition(":")[0]
            host = socket.gethostname() if host in ("0.0.0.0", "[::]") else host
            yield f"{'https' if tls else 'http'}://{host}:{port}"
        finally:
            stop.set()
            thread.join()


def _listen(settings: Console) -> socket.socket:
    host, port = host_of(settings.listen), int(settings.listen.rpartition(":")[2])
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if "listen" not in settings.model_fields_set:  # nobody asked for this port, so any will do
        with suppress(OSError):
            return socket.create_server((host, port), family=family)
        port = 0
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise FlawlineError(
            f"The console cannot listen on {settings.listen}: {cause}. Stop what is using it, or choose another "
            "port in the plant file: console: {listen: 127.0.0.1:8081}"
        ) from None


def _server(
    plant: Plant, backends: Backends, port: int, tls: "ssl.SSLContext | None", stop: threading.Event
) -> "uvicorn.Server":
    import uvicorn

    from flawline_services.console.app import create_app

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or stop.is_set()

    config = uvicorn.Config(
        create_app(plant, backends, port),
        http="h11",  # which limits the size of a request's head
        ws="none",
        log_config=None,
        log_level=logging.CRITICAL,  # the app says in one line why a request failed
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=_GRACE_S,
    )
    config.load()
    config.ssl = tls
    return Server(config)
