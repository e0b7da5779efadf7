"""A line's OPC UA nodes, which are read-only, and in which a verdict lapses at its deadline.

asyncua queues a notification by reference, and encodes it only when the client collects it, perhaps after an outage.
So a verdict is taken back by changing the values that were written, in place, which reaches those queues too.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from asyncua import Node, Server, ua
from asyncua.common.structures104 import load_custom_struct, new_struct, new_struct_field

from flawline.v1.results_pb2 import VERDICT_OK, VERDICT_UNSPECIFIED
from flawline_services.outputs.signals import Signal, escaped

NAMESPACE = "urn:flawline:plc"
LISTED = 256  # the length of the two arrays

_INDEX = 2  # of the namespace: the first after OPC UA's and the server's own
_Type = ua.VariantType
_FIELDS = {
    "Sequence": _Type.UInt32,
    "Verdict": _Type.Int32,
    "ValidMs": _Type.UInt32,
    "Deadline": _Type.DateTime,
    "Count": _Type.UInt32,
    **dict.fromkeys(["Reason", "PartId", "ResultId", "ProductId", "JobId", "InternalRecipeId"], _Type.String),
    "CreationTime": _Type.DateTime,
}
_BLANKS = {_Type.String: "", _Type.DateTime: datetime.fromtimestamp(0, UTC)}
_TAKEN_BACK = {"Verdict": VERDICT_UNSPECIFIED, "ValidMs": 0}


@dataclass(eq=False)
class _Shown:
    signal: Signal
    structure: Any
    variants: dict[str, ua.Variant]


class LineNodes:
    """Nothing in here waits, so no client's request falls between two writes."""

    def __init__(self, server: Server, line: str, structure: Any) -> None:
        self._server, self._line, self._structure = server, line, structure
        self._in_force = deque[_Shown](maxlen=LISTED)  # newest first
        self._latest: _Shown | None = None
        self._lists: dict[str, ua.Variant] = {
            "OkSequences": ua.Variant([0] * LISTED, _Type.UInt32),
            "OkPartIds": ua.Variant([""] * LISTED, _Type.String),
        }
        self._announcing: asyncio.Task[None] | None = None

    async def create(self, folder: Node) -> None:
        line = await folder.add_object(self._id(), ua.QualifiedName(self._line, _INDEX))
        await self._add(line, "Heartbeat", ua.Variant(0, _Type.UInt32))
        await self._add(line, "Ready", ua.Variant(False))
        for name, variant in self._lists.items():
            node = await self._add(line, name, variant)
            await node.write_value_rank(ua.ValueRank.OneDimension)
            await node.write_array_dimensions([LISTED])
        blank = {name: _BLANKS.get(kind, 0) for name, kind in _FIELDS.items()}
        result = await self._add(line, "Result", ua.Variant(self._structure(**blank)), self._structure.data_type)
        for name, kind in _FIELDS.items():
            await self._add(result, f"Result/{name}", ua.Variant(blank[name], kind))

    async def beat(self, heartbeat: int | None, ready: bool) -> None:
        if heartbeat is not None:
            await self._write("Heartbeat", ua.Variant(heartbeat, _Type.UInt32))
        await self._write("Ready", ua.Variant(ready))

    async def show(self, signals: Sequence[Signal]) -> None:
        for signal in signals:
            if signal.remaining_s <= 0:
                continue
            fields = signal.fields()
            variants = {name: ua.Variant(fields[name], kind) for name, kind in _FIELDS.items()}
            self._latest = shown = _Shown(signal, self._structure(**fields), variants)
            self._in_force.appendleft(shown)
            asyncio.get_running_loop().call_later(signal.remaining_s, self._take_back, shown)
            await self._write("Result", ua.Variant(shown.structure))
        self._list_those_that_pass()
        await self._announce()

    def _take_back(self, shown: _Shown) -> None:
        for name, value in _TAKEN_BACK.items():
            setattr(shown.structure, name, value)
            shown.variants[name].Value = value
        if shown in self._in_force:
            self._in_force.remove(shown)
            self._list_those_that_pass()
        if not self._announcing or self._announcing.done():
            self._announcing = asyncio.create_task(self._announce())

    def _list_those_that_pass(self) -> None:
        """Of two verdicts under one number or id, the one that diverts the part holds."""
        signals = [shown.signal for shown in self._in_force]
        passed = [signal for signal in signals if signal.result.verdict == VERDICT_OK]
        diverted = [signal for signal in signals if signal.result.verdict != VERDICT_OK]
        numbers, ids = {0, *(signal.sequence for signal in diverted)}, {signal.result.part_id for signal in diverted}
        sequences = [signal.sequence for signal in passed if signal.sequence not in numbers]
        part_ids = [signal.result.part_id for signal in passed if signal.result.part_id not in ids]
        self._lists["OkSequences"].Value[:] = sequences + [0] * (LISTED - len(sequences))
        self._lists["OkPartIds"].Value[:] = part_ids + [""] * (LISTED - len(part_ids))

    async def _announce(self) -> None:
        """Subscribers hear of those values that have changed."""
        for name, variant in self._lists.items():
            await self._write(name, variant)
        if self._latest:
            await self._write("Result", ua.Variant(self._latest.structure))
            for name, variant in self._latest.variants.items():
                await self._write(f"Result/{name}", variant)

    async def _add(self, parent: Node, path: str, value: ua.Variant, data_type: ua.NodeId | None = None) -> Node:
        name = ua.QualifiedName(path.rpartition("/")[2], _INDEX)
        return await parent.add_variable(self._id(path), name, value, datatype=data_type)

    async def _write(self, path: str, value: ua.Variant) -> None:
        await self._server.write_attribute_value(self._id(path), ua.DataValue(value, SourceTimestamp=datetime.now(UTC)))

    def _id(self, *path: str) -> ua.NodeId:
        return _node_id("/".join(["Lines", escaped(self._line), *path]))


async def add_lines(server: Server, lines: Sequence[str]) -> dict[str, LineNodes]:
    await server.register_namespace(NAMESPACE)
    fields = [new_struct_field(name, kind) for name, kind in _FIELDS.items()]
    data_type, _ = await new_struct(
        server, _node_id("FlawlineResult"), ua.QualifiedName("FlawlineResult", _INDEX), fields
    )
    structure = await load_custom_struct(data_type)
    folder = await server.nodes.objects.add_folder(_node_id("Lines"), ua.QualifiedName("Lines", _INDEX))
    nodes = {line: LineNodes(server, line, structure) for line in lines}
    for each in nodes.values():
        await each.create(folder)
    return nodes


def _node_id(text: str) -> ua.NodeId:
    return ua.NodeId(text, _INDEX)
