"""The inspection service of protos/flawline/v1/inspection.proto."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import accumulate
from typing import Any

import grpc

from flawline.v1 import inspection_pb2 as api
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2_grpc import InspectionServiceServicer
from flawline.v1.results_pb2 import Result
from flawline_services.backends import Backends
from flawline_services.gateway import checks
from flawline_services.gateway.checks import RefusedError
from flawline_services.names import request_identity
from flawline_services.plant import Camera, Plant
from flawline_services.retrying import describe

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

DEFAULT_PAGE = 100
MAX_PAGE = 1000
MAX_PAGE_BYTES = 3_000_000  # clients take 4 MiB by default
STREAM_WINDOW = 64  # requests of one stream that are in flight at once

_RECHECK_S = 2.0  # the bus only wakes us early; the index has the last word


class InspectionService(InspectionServiceServicer):
    def __init__(self, plant: Plant, backends: Backends) -> None:
        self._plant, self._backends, self._index = plant, backends, backends.index
        self._awaited: dict[str, set[asyncio.Future[Result]]] = {}
        self._news = asyncio.Event()

    def announce(self, results: Sequence[Result]) -> None:
        """Call on the event loop with each batch of verdicts from the bus."""
        for result in results:
            for view in result.views:
                for waiter in self._awaited.pop(view.frame_id, ()):
                    waiter.set_result(result)
        self._news.set()
        self._news = asyncio.Event()

    async def Inspect(self, request: api.InspectRequest, context: Context) -> api.InspectResponse:
        async with _statuses(context):
            return api.InspectResponse(result=await self._inspect(request))

    async def InspectStream(
        self, request_iterator: AsyncIterator[api.InspectStreamRequest], context: Context
    ) -> AsyncIterator[api.InspectStreamResponse]:
        answers: asyncio.Queue[tuple[str, asyncio.Task[Result]] | None] = asyncio.Queue(STREAM_WINDOW)

        async def read() -> None:
            try:
                async for message in request_iterator:
                    published = asyncio.Event()
                    answer = asyncio.create_task(self._inspect(message.request, published))
                    await answers.put((message.request.idempotency_key, answer))
                    await published.wait()  # so that the line gets the frames in the stream's order
            except Exception:
                await answers.put(None)
                raise RefusedError("request", "the message cannot be read") from None
            await answers.put(None)

        reader = asyncio.create_task(read())
        try:
            async with _statuses(context):
                while entry := await answers.get():
                    yield api.InspectStreamResponse(idempotency_key=entry[0], result=await entry[1])
                await reader
        finally:
            reader.cancel()
            while not answers.empty():
                if entry := answers.get_nowait():
                    entry[1].cancel()

    async def GetResult(self, request: api.GetResultRequest, context: Context) -> api.GetResultResponse:
        async with _statuses(context):
            field = request.WhichOneof("name") or "result_id"
            checks.check_text(field, getattr(request, field), required=True)
            if field == "idempotency_key":
                checks.check_text("line", request.line, required=True)
            result = await self._recorded(request.result_id or request_identity(request.line, request.idempotency_key))
            if not result:
                raise RefusedError(field, "no result is recorded under it, or not yet", grpc.StatusCode.NOT_FOUND)
            return api.GetResultResponse(result=result)

    async def ListResults(self, request: api.ListResultsRequest, context: Context) -> api.ListResultsResponse:
        async with _statuses(context):
            checks.check_filter(request.filter)
            if request.page_size < 0:
                raise RefusedError("page_size", f"expected 0 to {MAX_PAGE}")
            size, after = min(request.page_size or DEFAULT_PAGE, MAX_PAGE), checks.page_start(request.page_token)
            found = await asyncio.to_thread(self._index.page, request.filter, after, size + 1)
            fitting = sum(total <= MAX_PAGE_BYTES for total in accumulate(result.ByteSize() for result in found))
            page = found[: min(size, max(fitting, 1))]
            token = str(page[-1].position) if len(page) < len(found) else ""
            return api.ListResultsResponse(results=page, next_page_token=token)

    async def WatchResults(
        self, request: api.WatchResultsRequest, context: Context
    ) -> AsyncIterator[api.WatchResultsResponse]:
        async with _statuses(context):
            checks.check_filter(request.filter)
            after = request.after_position
            if after > (last := await asyncio.to_thread(self._index.last_position)):
                problem = f"the last recorded position is {last}"  # going on would skip results without a word
                raise RefusedError("after_position", problem, grpc.StatusCode.OUT_OF_RANGE)
            while True:
                news = self._news
                last = await asyncio.to_thread(self._index.last_position)
                page = await asyncio.to_thread(self._index.page, request.filter, after, MAX_PAGE)
                for result in page:
                    yield api.WatchResultsResponse(result=result)
                    after = result.position
                if len(page) < MAX_PAGE:
                    after = max(after, last)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(news.wait(), _RECHECK_S)

    async def _inspect(self, request: api.InspectRequest, published: asyncio.Event | None = None) -> Result:
        frame = _frame(request, checks.check_inspection(self._plant, request))
        waiter: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        waiters = self._awaited.setdefault(frame.frame_id, set())
        waiters.add(waiter)
        try:
            # Shielded, so that a request that has arrived is inspected even if its client gives up.
            result = await asyncio.shield(asyncio.to_thread(self._submit, frame))
            if published:
                published.set()
            while not result:
                await asyncio.wait([waiter], timeout=_RECHECK_S)
                result = waiter.result() if waiter.done() else await self._recorded(frame.frame_id)
        finally:
            waiters.discard(waiter)
            if not waiters and self._awaited.get(frame.frame_id) is waiters:
                del self._awaited[frame.frame_id]
        others = (view.frame_id == frame.frame_id and view.image.sha256 != frame.sha256 for view in result.views)
        if any(others) or result.part_id != frame.part_id:
            raise RefusedError("idempotency_key", "was used for another image or part", grpc.StatusCode.ALREADY_EXISTS)
        return result

    def _submit(self, frame: Frame) -> Result | None:
        """Returns the recorded result if the request is a repeat."""
        frame.sha256 = hashlib.sha256(frame.image).hexdigest()
        if recorded := self._index.result_of_frame(frame.frame_id):
            return recorded
        self._backends.submit(frame.line, [frame], only_copy=True)
        return None

    async def _recorded(self, frame_id: str) -> Result | None:
        return await asyncio.to_thread(self._index.result_of_frame, frame_id)


def _frame(request: api.InspectRequest, camera: Camera | None) -> Frame:
    frame = Frame(
        frame_id=request_identity(request.line, request.idempotency_key),
        line=request.line,
        camera=camera.name if camera else "",
        bit_depth=(camera.bit_depth if camera else None) or 0,
        source=request.idempotency_key,
        part_id=request.part_id or request.idempotency_key,
        image=request.image,
    )
    frame.captured_at.GetCurrentTime()
    return frame


@asynccontextmanager
async def _statuses(context: Context) -> AsyncIterator[None]:
    """Turn failures into statuses. A server's own errors go to the log, and never to the client."""
    try:
        yield
    except RefusedError as refusal:
        await context.abort(refusal.code, str(refusal))
    except Exception as error:
        log.warning("A request failed: %s", describe(error))
        await context.abort(grpc.StatusCode.UNAVAILABLE, "the plant's servers did not answer; try again")
