import queue
from functools import partial

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given
from hypothesis import strategies as st

from flawline import FlawlineError
from flawline.v1 import inspection_pb2 as api
from flawline.v1 import labels_pb2, lines_pb2, models_pb2
from flawline_services.access import Role, Tokens, User
from flawline_services.store import open_store
from flawline_services.store.folder import FolderStore
from tests.gateways import Client, Code, failure, refusal
from tests.helpers import flawline

METHODS = {
    method.name: method
    for module in (api, labels_pb2, lines_pb2, models_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
READING = {"GetResult", "ListResults", "WatchResults", "ListLines", "ListLabelQueue", "ListModels"}
INSPECTING = {"Inspect", "InspectStream"}


def let_in(client):
    """The calls that get past the guard."""

    def passes(name, method):
        request = GetMessageClass(method.input_type)(**({"after_position": 9} if name == "WatchResults" else {}))
        try:
            answer = getattr(client, name)(iter([request]) if method.client_streaming else request)
            if method.server_streaming:
                list(answer)
        except grpc.RpcError as error:
            return error.code() not in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED)
        return True

    return {name for name, method in METHODS.items() if passes(name, method)}


def test_on_loopback_only_changes_need_a_token(start):
    gateway, channel = start()
    gateway.tokens.create("someone else", Role.VIEWER)
    assert let_in(Client(channel)) == READING | INSPECTING
    assert let_in(Client(channel, "mistyped")) == set()


def test_each_role_has_its_calls(start):
    gateway, channel = start("require_tokens: true")
    clients = {role: Client(channel, gateway.tokens.create(str(role), role)) for role in Role}
    assert let_in(Client(channel)) == set()
    assert let_in(clients[Role.VIEWER]) == READING
    assert let_in(clients[Role.OPERATOR]) == set(METHODS) - {"PromoteModel", "RollBackModel"}
    assert let_in(clients[Role.ENGINEER]) == set(METHODS)
    loose = labels_pb2.AddLabelRequest(image={"product": "flange", "image": b"x"}, good=True)
    assert refusal(lambda: clients[Role.OPERATOR].AddLabel(loose)) == (Code.PERMISSION_DENIED, "product")
    assert failure(ProtoReflectionDescriptorDatabase(channel).get_services).code() == Code.UNAUTHENTICATED
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_a_token_for_one_line_sees_and_changes_no_other(start, good):
    gateway, channel = start()
    everyone, client = Client(channel), Client(channel, gateway.tokens.create("cell b", Role.ENGINEER, ["b"]))
    client.ChangeOver(lines_pb2.ChangeOverRequest(line="b", lot="ours"))
    Client(channel, gateway.tokens.create("x", Role.OPERATOR)).ChangeOver(
        lines_pb2.ChangeOverRequest(line="a", product="capitals")
    )
    hidden, *_ = results = [everyone.inspect(str(n), good, "ab"[n % 2]) for n in range(4)]
    watch = client.WatchResults(api.WatchResultsRequest())
    assert [next(watch).result for _ in range(2)] == results[1::2]
    watch.cancel()
    page = client.ListResults(api.ListResultsRequest(page_size=1))
    assert [
        *page.results,
        *client.ListResults(api.ListResultsRequest(page_token=page.next_page_token)).results,
    ] == results[1::2]
    assert [line.line for line in client.ListLines(lines_pb2.ListLinesRequest()).lines] == ["b"]
    entries = client.ListLabelQueue(labels_pb2.ListLabelQueueRequest(product="capitals")).entries
    assert {entry.result.line for entry in entries} == {"b"}

    on_hidden = labels_pb2.AddLabelRequest(part={"result_id": hidden.result_id}, good=True)
    for call, request, code in [
        (client.GetResult, api.GetResultRequest(result_id=hidden.result_id), Code.NOT_FOUND),
        (client.AddLabel, on_hidden, Code.NOT_FOUND),
        (client.GetResult, api.GetResultRequest(line="a", idempotency_key="0"), Code.PERMISSION_DENIED),
        (client.Inspect, api.InspectRequest(line="a", idempotency_key="0", image=good), Code.PERMISSION_DENIED),
        (client.ListResults, api.ListResultsRequest(filter={"line": "a"}), Code.PERMISSION_DENIED),
        (client.ChangeOver, lines_pb2.ChangeOverRequest(line="a"), Code.PERMISSION_DENIED),
        (client.ListModels, models_pb2.ListModelsRequest(product="flange"), Code.PERMISSION_DENIED),
        (client.RollBackModel, models_pb2.RollBackModelRequest(product="flange"), Code.PERMISSION_DENIED),
    ]:
        assert failure(partial(call, request)).code() == code


def test_the_commands_let_a_client_in_and_end_its_streams(start, tmp_path, good):
    gateway, channel = start("require_tokens: true")
    path = tmp_path / "plant.yaml"
    token = flawline("tokens", "create", path, "MES 1", "--role", "Operator", "--line", "a").stdout.strip()
    client, more = Client(channel, token), queue.SimpleQueue()
    watch, stream = client.WatchResults(api.WatchResultsRequest()), client.stream(iter(more.get, None))
    more.put({"line": "a", "idempotency_key": "k", "image": good})
    assert next(stream).result == next(watch).result

    flawline("tokens", "revoke", path, "MES 1")
    for call in (partial(next, watch), partial(next, stream), partial(client.inspect, "next", good)):
        assert refusal(call) == (Code.UNAUTHENTICATED, "authorization")
    more.put(None)
    [grant] = gateway.tokens.grants()
    assert flawline("tokens", "list", path).stdout.split()[6:11] == ["MES", "1", grant.token_id, "operator", "a"]
    secret = token.rpartition("_")[2].encode()
    assert not any(secret in file.read_bytes() for file in gateway.plant.data.rglob("*") if file.is_file())


def test_tokens_are_revoked_one_by_one_or_by_user(plant):
    tokens = Tokens(open_store(plant))
    assert not tokens.any()
    old, new, third = (tokens.create("mes", Role.OPERATOR, ["b", "a"]) for _ in range(3))
    tokens.revoke(old.split("_")[1], by="it")
    assert [tokens.check(old), tokens.check(f"{new}\r\n")] == [None, User("mes", Role.OPERATOR, ("a", "b"))]
    assert len(tokens.revoke("mes")) == 2
    assert (Tokens(open_store(plant)).check(third), tokens.any()) == (None, True)
    with pytest.raises(FlawlineError, match="No valid token") as caught:
        tokens.revoke(old)
    assert old not in str(caught.value)


def test_only_the_very_token_is_taken(tmp_path):
    tokens = Tokens(FolderStore(tmp_path))
    token = tokens.create("mes", Role.VIEWER)

    @given(st.integers(0, len(token) - 1), st.text("0a_f./é", max_size=2))
    def check(position, typed):
        changed = token[:position] + typed + token[position + 1 :]
        assert bool(tokens.check(changed)) == (changed == token)

    check()
