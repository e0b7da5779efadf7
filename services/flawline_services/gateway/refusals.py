"""How failures become statuses. A server's own errors go to the log, and never to the client."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import grpc

from flawline.errors import FlawlineError
from flawline_services.retrying import describe
from flawline_services.store import StoreFullError

log = logging.getLogger(__name__)

Code = grpc.StatusCode
Context = grpc.aio.ServicerContext[Any, Any]

_MAX_DETAILS = 600  # characters. A status travels in headers, of which a client takes 8 KiB.


class RefusedError(Exception):
    def __init__(self, field: str, problem: str, code: Code = Code.INVALID_ARGUMENT) -> None:
        super().__init__(f"{field}: {problem}")
        self.field, self.problem, self.code = field, problem, code


@contextmanager
def blaming(field: str, code: Code = Code.INVALID_ARGUMENT, kind: type[Exception] = FlawlineError) -> Iterator[None]:
    """For code that the command line calls too, and whose complaints are worded for users already."""
    try:
        yield
    except StoreFullError:
        raise
    except kind as error:
        raise RefusedError(field, str(error), code) from None


@asynccontextmanager
async def as_statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except RefusedError as refusal:
        await context.abort(refusal.code, str(refusal)[:_MAX_DETAILS])
    except (grpc.aio.BaseError, grpc.RpcError):
        pass  # the client has gone, or gRPC has refused its message
    except Exception as error:
        log.warning("A request failed: %s", describe(error))
        cause = (
            "the plant's store is full" if isinstance(error, StoreFullError) else "the plant's servers did not answer"
        )
        await context.abort(Code.UNAVAILABLE, f"{cause}; try again")
