"""What every call passes through: who is calling, whether they may, and whether there is room."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health

from flawline_services.access import Role, Tokens, User
from flawline_services.access.tokens import TRUSTED_FOR_S
from flawline_services.gateway.refusals import Code, Context, RefusedError, as_statuses
from flawline_services.plant.servers import Gateway, host_of

CALLER: ContextVar[User] = ContextVar("caller")

_WITHOUT_TOKEN = User("", Role.OPERATOR)  # on loopback, and never for a change
_USES = {
    "ServerReflectionInfo": Role.VIEWER,
    "GetResult": Role.VIEWER,
    "ListResults": Role.VIEWER,
    "WatchResults": Role.VIEWER,
    "ListLines": Role.VIEWER,
    "ListLabelQueue": Role.VIEWER,
    "ListModels": Role.VIEWER,
    "Inspect": Role.OPERATOR,
    "InspectStream": Role.OPERATOR,
}
# Any other call is a change too, and takes an engineer.
_CHANGES = {"ChangeOver": Role.OPERATOR, "AddLabel": Role.OPERATOR, "AddLabels": Role.OPERATOR}


class _Allowance:
    def __init__(self, limit: int, wording: str) -> None:
        self._limit, self._wording, self._used = limit, wording, 0

    @contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        if self._used and self._used + amount > self._limit:
            problem = f"the gateway is at its limit of {self._wording}; try again shortly"
            raise RefusedError("request", problem, Code.RESOURCE_EXHAUSTED)
        self._used += amount
        try:
            yield
        finally:
            self._used -= amount


class Guard(grpc.aio.ServerInterceptor):
    """Serves every call as a stream of requests, so that none is read before its caller is let in."""

    def __init__(self, settings: Gateway, tokens: Tokens) -> None:
        self._settings, self._tokens = settings, tokens
        self._calls = _Allowance(settings.max_requests, f"{settings.max_requests:,} open calls")
        self._bytes = _Allowance(settings.max_in_flight_mib << 20, f"{settings.max_in_flight_mib:,} MiB in flight")

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        handler = await continuation(handler_call_details)
        service, _, method = handler_call_details.method.removeprefix("/").partition("/")
        if not handler or service == health.SERVICE_NAME:
            return handler
        kind = (
            grpc.stream_stream_rpc_method_handler
            if handler.response_streaming
            else grpc.stream_unary_rpc_method_handler
        )
        return kind(partial(self._serve, method, handler), response_serializer=handler.response_serializer)

    async def _serve(self, method: str, handler: Any, _: object, context: Context) -> Any:
        async with as_statuses(context):
            CALLER.set(await self._admit(method, context))
            with self._calls.taking(1):
                work = asyncio.create_task(self._answer(handler, context))
                work.add_done_callback(lambda _: work.cancelled() or work.exception())  # or asyncio logs a traceback
                try:
                    while not (await asyncio.wait([work], timeout=TRUSTED_FOR_S))[0]:
                        await self._admit(method, context)  # so that a revoked token's streams end
                    return work.result()
                finally:
                    work.cancel()
        return None

    async def _admit(self, method: str, context: Context) -> User:
        if not self._settings.admits(host_of(unquote(context.peer()).partition(":")[2])):
            raise RefusedError("authorization", "connect through the plant's TLS proxy", Code.PERMISSION_DENIED)
        header = next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")
        if not header and method in _USES and not self._settings.needs_tokens:
            return _WITHOUT_TOKEN
        scheme, _, token = header.partition(" ")
        if scheme.lower() != "bearer":
            problem = 'expected "Bearer TOKEN" in the metadata. `flawline tokens create` makes a token'
            raise RefusedError("authorization", problem, Code.UNAUTHENTICATED)
        if not (user := await asyncio.to_thread(self._tokens.check, token)):
            raise RefusedError("authorization", "the token is unknown or revoked", Code.UNAUTHENTICATED)
        if not user.may(role := _USES.get(method) or _CHANGES.get(method, Role.ENGINEER)):
            problem = f"{method} needs the role {role}, and the token has {user.role}"
            raise RefusedError("authorization", problem, Code.PERMISSION_DENIED)
        return user

    async def _answer(self, handler: Any, context: Context) -> Any:
        method = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        async with aclosing(self._requests(handler, context)) as requests:
            given = requests if handler.request_streaming else await anext(requests, None)
            if given is None:
                raise RefusedError("request", "required")
            if not handler.response_streaming:
                return await method(given, context)
            async with aclosing(method(given, context)) as responses:
                async for response in responses:
                    await context.write(response)
        return None

    async def _requests(self, handler: Any, context: Context) -> AsyncGenerator[Any, None]:
        """Each counts as in flight until the next is asked for, or the call ends."""
        while (encoded := await context.read()) is not grpc.aio.EOF:
            with self._bytes.taking(len(encoded)):
                try:
                    request = handler.request_deserializer(encoded)
                except DecodeError:
                    raise RefusedError("request", "the message cannot be read") from None
                del encoded
                yield request
                del request
