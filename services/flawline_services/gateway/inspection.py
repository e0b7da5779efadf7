"""The service of protos/flawline/v1/inspection.proto."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import accumulate

from google.protobuf.message import Message

from flawline.v1 import inspection_pb2 as api
from flawline.v1.inspection_pb2_grpc import InspectionServiceServicer
from flawline.v1.results_pb2 import Result
from flawline_services.access import Role
from flawline_services.gateway import checks
from flawline_services.gateway.guard import CALLER
from flawline_services.gateway.intake import Intake, Ticket
from flawline_services.gateway.refusals import Code, Context, RefusedError
from flawline_services.gateway.verdicts import RECHECK_S, Verdicts
from flawline_services.index import Index
from flawline_services.names import request_identity

DEFAULT_PAGE = 100
MAX_PAGE = 1000
MAX_PAGE_BYTES = 3_000_000  # clients take 4 MiB by default
STREAM_WINDOW = 64  # unanswered requests of one stream
JOINING_WINDOW = 10_000  # while the oldest of them may be waiting for a view that is further on in the stream


class InspectionService(InspectionServiceServicer):
    def __init__(self, index: Index, intake: Intake, verdicts: Verdicts) -> None:
        self._index, self._intake, self._verdicts = index, intake, verdicts

    async def Inspect(self, request: api.InspectRequest, context: Context) -> api.InspectResponse:
        return api.InspectResponse(result=await self._intake.result(await self._intake.take(request)))

    async def InspectStream(
        self, request_iterator: AsyncIterator[api.InspectStreamRequest], context: Context
    ) -> AsyncIterator[api.InspectStreamResponse]:
        unanswered: deque[Ticket] = deque()
        arrived, answered = asyncio.Event(), asyncio.Event()

        async def read() -> None:
            async for message in request_iterator:
                unanswered.append(await self._intake.take(message.request))
                arrived.set()
                while len(unanswered) >= (JOINING_WINDOW if unanswered and unanswered[0].joins else STREAM_WINDOW):
                    answered.clear()
                    await answered.wait()

        reader = asyncio.create_task(read())
        reader.add_done_callback(lambda _: arrived.set())
        try:
            while unanswered or not reader.done():
                if not unanswered:
                    arrived.clear()
                    await arrived.wait()
                    continue
                result = await self._intake.result(unanswered[0])
                yield api.InspectStreamResponse(idempotency_key=unanswered.popleft().key, result=result)
                answered.set()
            await reader
        finally:
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)

    async def GetResult(self, request: api.GetResultRequest, context: Context) -> api.GetResultResponse:
        field = request.WhichOneof("name") or "result_id"
        checks.check_text(field, getattr(request, field), required=True)
        if field == "idempotency_key":
            checks.check_line("line", request.line, required=True)
        frame_id = request.result_id or request_identity(request.line, request.idempotency_key)
        return api.GetResultResponse(result=await find_result(self._index, field, frame_id))

    async def ListResults(self, request: api.ListResultsRequest, context: Context) -> api.ListResultsResponse:
        checks.check_filter(request.filter)
        size = checks.page_size("page_size", request.page_size, DEFAULT_PAGE, MAX_PAGE)
        found = await self._page(request.filter, checks.page_start(request.page_token), size + 1)
        page = found[: min(size, fitting(found))]
        token = str(page[-1].position) if len(page) < len(found) else ""
        return api.ListResultsResponse(results=page, next_page_token=token)

    async def WatchResults(
        self, request: api.WatchResultsRequest, context: Context
    ) -> AsyncIterator[api.WatchResultsResponse]:
        checks.check_filter(request.filter)
        after = request.after_position
        if after > (last := await asyncio.to_thread(self._index.last_position)):
            problem = f"the last recorded position is {last}"  # going on would skip results without a word
            raise RefusedError("after_position", problem, Code.OUT_OF_RANGE)
        while True:
            news = self._verdicts.news
            last = await asyncio.to_thread(self._index.last_position)
            page = await self._page(request.filter, after, MAX_PAGE)
            for result in page:
                yield api.WatchResultsResponse(result=result)
                after = result.position
            if len(page) < MAX_PAGE:
                after = max(after, last)
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), RECHECK_S)

    async def _page(self, wanted: api.ResultFilter, after: int, size: int) -> list[Result]:
        return await asyncio.to_thread(self._index.page, wanted, after, size, lines=CALLER.get().lines)


async def find_result(index: Index, field: str, frame_id: str) -> Result:
    """To a token that is limited to other lines, a result looks like one that does not exist."""
    result = await asyncio.to_thread(index.result_of_frame, frame_id)
    if not result or not CALLER.get().may(Role.VIEWER, result.line):
        raise RefusedError(field, "no result is recorded under it, or not yet", Code.NOT_FOUND)
    return result


def fitting(messages: Sequence[Message]) -> int:
    """How many of them go into one response."""
    return max(sum(total <= MAX_PAGE_BYTES for total in accumulate(each.ByteSize() for each in messages)), 1)
