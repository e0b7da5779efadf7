"""The pages put together, and what a person sees when one fails."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlencode

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from flawline.errors import FlawlineError
from flawline_services.backends import Backends
from flawline_services.console.guards import Guards
from flawline_services.console.pages import complaints, lines, models, parts, quality, review, search, sign_in, storage
from flawline_services.console.site import Site
from flawline_services.console.visits import Visit
from flawline_services.plant import Plant
from flawline_services.retrying import describe

log = logging.getLogger(__name__)

_THREADS = 8  # which leaves the lines some of the index's connections


def create_app(plant: Plant, backends: Backends, port: int) -> Guards:
    site = Site(plant, backends, port)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        tidying = asyncio.create_task(site.pictures.keep_tidy())
        with closing(site.replayer):
            yield
        tidying.cancel()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.site = site
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for page in (lines, quality, search, parts, review, models, complaints, storage, sign_in):
        app.include_router(page.router)
    for kind in (HTTPException, RequestValidationError, FlawlineError, Exception):
        app.add_exception_handler(kind, _explain)
    return Guards(app, plant.console)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 400, f"{first['loc'][-1]}: {first['msg'].replace('Input should be', 'expected')}."
    elif isinstance(error, FlawlineError):
        status, message = 400, str(error)
    else:
        log.warning("The console could not answer %r: %s", request.url.path, describe(error))
        log.debug("In full:", exc_info=error)
        status, message = 503, "The console cannot answer; its index or store may be away. The server's log says more."
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(message, status)
    visit: Visit = getattr(request.state, "visit", None) or Visit(request.app.state.site, request, None)
    if status == 401 and request.method == "GET":
        return RedirectResponse(f"/sign-in?{urlencode({'next': visit.here})}", 303)
    return visit.page(
        "problem.html", status=status, message="There is no such page." if message == "Not Found" else message
    )
