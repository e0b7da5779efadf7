"""The service of protos/flawline/v1/models.proto."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial

from flawline.v1 import models_pb2 as api
from flawline.v1.models_pb2_grpc import ModelServiceServicer
from flawline_services.access import Role
from flawline_services.backends import Backends
from flawline_services.gateway import checks
from flawline_services.gateway.guard import CALLER
from flawline_services.gateway.refusals import Code, Context, blaming
from flawline_services.plant import Plant
from flawline_services.registry import ModelChangedError, Move, Registry, Version, open_registry
from flawline_services.shadow import shadow_status


class ModelService(ModelServiceServicer):
    def __init__(self, plant: Plant, backends: Backends) -> None:
        self._plant, self._backends = plant, backends
        self._registry = cache(partial(open_registry, plant, backends.store))

    async def ListModels(self, request: api.ListModelsRequest, context: Context) -> api.ListModelsResponse:
        checks.check_product(self._plant, request.product, Role.VIEWER)
        with blaming("product", Code.FAILED_PRECONDITION):
            return await asyncio.to_thread(self._list, request.product)

    async def PromoteModel(self, request: api.PromoteModelRequest, context: Context) -> api.PromoteModelResponse:
        wanted = str(request.version) if request.version else None
        live = await self._move(request, "version", lambda registry: partial(registry.promote, wanted))
        return api.PromoteModelResponse(live=live)

    async def RollBackModel(self, request: api.RollBackModelRequest, context: Context) -> api.RollBackModelResponse:
        return api.RollBackModelResponse(live=await self._move(request, "product", lambda registry: registry.rollback))

    def _list(self, product: str) -> api.ListModelsResponse:
        history, versions = (registry := self._registry(product)).history(), registry.versions()
        listed = api.ListModelsResponse(
            live=history[-1].model, versions=map(_pack_version, versions), history=map(_pack_move, history)
        )
        if status := shadow_status(self._backends, product):
            listed.shadow.model, listed.shadow.parts = status.model, status.parts
            listed.shadow.passes_more, listed.shadow.rejects_more = status.passes_more, status.rejects_more
        return listed

    async def _move(
        self,
        request: api.PromoteModelRequest | api.RollBackModelRequest,
        field: str,
        method: Callable[[Registry], Callable[[str, str, str], Version]],
    ) -> api.ModelVersion:
        checks.check_product(self._plant, request.product, Role.ENGINEER)
        checks.check_hash("expected_live", request.expected_live)
        checks.check_text("why", request.why)
        with blaming(field, Code.FAILED_PRECONDITION), blaming("expected_live", Code.ABORTED, ModelChangedError):
            move = method(await asyncio.to_thread(self._registry, request.product))
            return _pack_version(await asyncio.to_thread(move, CALLER.get().name, request.why, request.expected_live))


def _pack_version(version: Version) -> api.ModelVersion:
    packed = api.ModelVersion(
        number=version.number,
        model=version.model,
        recipe=version.recipe,
        data_version=version.data_version,
        parent=version.parent or "",
        gate=api.GateOutcome(passed=version.gate["passed"], reasons=version.gate["reasons"]) if version.gate else None,
    )
    packed.metrics.update(version.metrics)
    return packed


def _pack_move(move: Move) -> api.ModelMove:
    packed = api.ModelMove(action=move.action, model=move.subject, by=move.by, why=move.why)
    packed.at.FromDatetime(datetime.fromisoformat(move.at))
    return packed
