"""The service of protos/flawline/v1/lines.proto."""

import asyncio

from flawline.v1 import lines_pb2 as api
from flawline.v1.lines_pb2_grpc import LineServiceServicer
from flawline_services.access import Role
from flawline_services.gateway import checks
from flawline_services.gateway.guard import CALLER
from flawline_services.gateway.refusals import Code, Context, blaming
from flawline_services.notes import Notes
from flawline_services.plant import Line, Plant
from flawline_services.setups import Changeovers, change_over


class LineService(LineServiceServicer):
    def __init__(self, plant: Plant, notes: Notes) -> None:
        self._plant, self._notes = plant, notes

    async def ListLines(self, request: api.ListLinesRequest, context: Context) -> api.ListLinesResponse:
        visible = [line for line in self._plant.lines if CALLER.get().may(Role.VIEWER, line.name)]
        return api.ListLinesResponse(lines=[await self._setting(line) for line in visible])

    async def ChangeOver(self, request: api.ChangeOverRequest, context: Context) -> api.ChangeOverResponse:
        line = checks.find_line(self._plant, request.line)
        checks.check_text("product", request.product)
        checks.check_text("lot", request.lot)
        product, by = request.product or (await self._setting(line)).product, CALLER.get().name
        with blaming("product", Code.NOT_FOUND):
            await asyncio.to_thread(change_over, self._plant, self._notes, line.name, product, request.lot, by)
        return api.ChangeOverResponse(setting=api.LineSetting(line=line.name, product=product, lot=request.lot))

    async def _setting(self, line: Line) -> api.LineSetting:
        product, lot = (await asyncio.to_thread(Changeovers, line, self._notes)).at()
        return api.LineSetting(line=line.name, product=product, lot=lot)
