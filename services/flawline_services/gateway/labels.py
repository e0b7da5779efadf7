"""The service of protos/flawline/v1/labels.proto."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from flawline.data.dataset import Shape, Split
from flawline.data.parsing import LabelError
from flawline.data.shapes import box, outline
from flawline.errors import ImageError
from flawline.v1 import labels_pb2 as api
from flawline.v1.labels_pb2_grpc import LabelServiceServicer
from flawline_services.access import Role
from flawline_services.backends import Backends
from flawline_services.gateway import checks
from flawline_services.gateway.guard import CALLER
from flawline_services.gateway.inspection import find_result, fitting
from flawline_services.gateway.refusals import Code, Context, RefusedError, blaming
from flawline_services.label_queue import MAX_COUNT, label_queue
from flawline_services.labels import MAX_POINTS, MAX_SHAPES, Label, Labels, label_part
from flawline_services.plant import Plant

DEFAULT_COUNT = 20

_DECODED_AT_ONCE = 2  # a small file may hold half a gigapixel
_SPLITS: dict[api.Split.ValueType, Split] = {api.SPLIT_TRAIN: "train", api.SPLIT_VAL: "val", api.SPLIT_TEST: "test"}
_SPLIT_NUMBERS = {split: number for number, split in _SPLITS.items()}

Adding = Callable[[Sequence[Shape], str], Label]


class LabelService(LabelServiceServicer):
    def __init__(self, plant: Plant, backends: Backends) -> None:
        self._plant, self._backends = plant, backends
        self._decoding = asyncio.Semaphore(_DECODED_AT_ONCE)

    async def AddLabel(self, request: api.AddLabelRequest, context: Context) -> api.AddLabelResponse:
        add = await self._to_part(request.part) if request.HasField("part") else self._to_image(request.image)
        async with self._decoding:
            label = await asyncio.to_thread(_add, add, request)
        return api.AddLabelResponse(sha256=label.sha256, split=_SPLIT_NUMBERS[label.split])

    async def AddLabels(
        self, request_iterator: AsyncIterator[api.AddLabelsRequest], context: Context
    ) -> api.AddLabelsResponse:
        added = 0
        try:
            async for message in request_iterator:
                await self.AddLabel(message.request, context)
                added += 1
        except RefusedError as refusal:
            problem = f"in request {added + 1:,}; those before it are kept. {refusal.problem}"
            raise RefusedError(refusal.field, problem, refusal.code) from None
        return api.AddLabelsResponse(added=added)

    async def ListLabelQueue(self, request: api.ListLabelQueueRequest, context: Context) -> api.ListLabelQueueResponse:
        checks.check_product(self._plant, request.product, Role.VIEWER)
        count = checks.page_size("count", request.count, DEFAULT_COUNT, MAX_COUNT)
        queue = await asyncio.to_thread(label_queue, self._backends, request.product, count)
        queue = [each for each in queue if CALLER.get().may(Role.VIEWER, each.result.line)]
        entries = [api.ListLabelQueueResponse.Entry(result=each.result, why=each.why) for each in queue]
        return api.ListLabelQueueResponse(entries=entries[: fitting(entries)])

    async def _to_part(self, part: api.RecordedView) -> Adding:
        checks.check_text("part.result_id", part.result_id, required=True)
        result = await find_result(self._backends.index, "part.result_id", part.result_id)
        cameras = {view.camera: view for view in reversed(result.views)}  # of each, its worst view
        checks.check_text("part.camera", part.camera, required=len(cameras) > 1)
        view = cameras.get(part.camera) if part.camera else next(iter(cameras.values()), None)
        if not view:
            problem = f"the part has no such view; it was seen by: {', '.join(cameras) or 'no camera'}"
            raise RefusedError("part.camera", problem, Code.NOT_FOUND)
        return partial(label_part, self._backends, result, view)

    def _to_image(self, loose: api.LooseImage) -> Adding:
        if not (image := loose.image):
            raise RefusedError("image", "expected an image's bytes, or a recorded part")
        checks.check_product(self._plant, loose.product, Role.ENGINEER)
        checks.check_text("image.part_id", loose.part_id)
        checks.check_text("image.lot", loose.lot)
        if loose.split and loose.split not in _SPLITS:
            raise RefusedError("image.split", f"{loose.split} is not a split")
        if loose.bit_depth and not 8 <= loose.bit_depth <= 16:
            raise RefusedError("image.bit_depth", "expected 8 to 16")
        add, split = Labels(self._backends.store, loose.product).add, _SPLITS.get(loose.split)
        return partial(add, image, part_id=loose.part_id, lot=loose.lot, split=split, bit_depth=loose.bit_depth)


def _add(add: Adding, request: api.AddLabelRequest) -> Label:
    if request.good == bool(request.defects):
        raise RefusedError("defects", "expected either the image's defects, or good = true for one that has none")
    if len(request.defects) > MAX_SHAPES or sum(len(defect.polygon) for defect in request.defects) > MAX_POINTS:
        raise RefusedError("defects", f"expected at most {MAX_SHAPES:,}, with {MAX_POINTS:,} points in all")
    shapes = [_shape(f"defects[{position}]", defect) for position, defect in enumerate(request.defects)]
    with blaming("defects"), blaming("image", kind=ImageError):
        return add(shapes, CALLER.get().name)


def _shape(field: str, defect: api.LabelledDefect) -> Shape:
    checks.check_text(f"{field}.label", defect.label.strip(), required=True)
    try:
        if defect.HasField("box") and not defect.polygon:
            return box(defect.label, defect.box.left, defect.box.top, defect.box.right, defect.box.bottom)
        if len(defect.polygon) >= 3 and not defect.HasField("box"):
            return outline(defect.label, "polygon", [(point.x, point.y) for point in defect.polygon])
    except LabelError as error:
        raise RefusedError(f"{field}.label", str(error)) from None
    raise RefusedError(field, "expected either a box or a polygon of three points or more")
