"""Changeovers, labels and models over gRPC."""

import hashlib

import grpc
import pytest

from flawline.modelfile import ModelFile
from flawline.v1 import labels_pb2, lines_pb2, models_pb2
from flawline_services.access import Role
from flawline_services.labels import Labels
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from tests.gateways import Client, Code, failure, refusal, serving
from tests.helpers import flanges, saved, wait_for

PIT = {"label": "pit", "box": {"left": 10, "top": 20, "right": 40, "bottom": 44}}
CRACK = {"label": "crack", "polygon": [{"x": 5, "y": 5}, {"x": 60, "y": 9}, {"x": 30, "y": 50}]}


@pytest.fixture
def gateway(write_plant):
    with serving(load_plant(write_plant())) as gateway:
        yield gateway


@pytest.fixture
def client(gateway):
    with grpc.insecure_channel(gateway.address) as channel:
        yield Client(channel, gateway.tokens.create("quality", Role.ENGINEER))


def loose(image, product="flange", **fields):
    return labels_pb2.AddLabelRequest(image={"product": product, "image": image}, **fields)


def test_a_changeover_takes_effect_with_the_next_part(gateway, client, bad):
    client.ChangeOver(lines_pb2.ChangeOverRequest(line="a", product="capitals", lot="L1"))
    first = client.inspect("1", bad)
    setting = client.ChangeOver(lines_pb2.ChangeOverRequest(line="a", lot="L2")).setting
    results = first, client.inspect("2", bad), client.inspect("3", bad, lot="own")
    assert [(result.product, result.lot) for result in results] == [("capitals", lot) for lot in ("L1", "L2", "own")]
    assert first.defects[0].label.isupper()
    assert client.ListLines(lines_pb2.ListLinesRequest()).lines[0] == setting
    assert [note.by for note in gateway.backends.notes.latest("changeover", None)] == ["quality"] * 2
    unknown = failure(lambda: client.ChangeOver(lines_pb2.ChangeOverRequest(line="a", product="flang")))
    assert (unknown.code(), 'Did you mean "flange"?' in unknown.details()) == (Code.NOT_FOUND, True)


def test_a_labelled_part_leaves_the_queue(gateway, client, good, bad):
    results = client.inspect("bad", bad), client.inspect("good", good)
    asked = labels_pb2.ListLabelQueueRequest(product="flange")
    assert {entry.result.part_id for entry in client.ListLabelQueue(asked).entries if entry.why} == {"bad", "good"}
    added = client.AddLabel(labels_pb2.AddLabelRequest(part={"result_id": results[0].result_id}, defects=[PIT, CRACK]))
    assert [entry.result for entry in client.ListLabelQueue(asked).entries] == [results[1]]
    [label] = Labels(gateway.backends.store, "flange").current()
    assert label.sha256 == added.sha256 == hashlib.sha256(bad).hexdigest()
    assert (label.by, label.part_id) == ("quality", "bad")
    drawn = [(shape.label, *shape.xyxy) for shape in label.shapes]
    assert drawn == [("pit", 10, 20, 40, 44), ("crack", 5, 5, 60, 50)]


def test_a_stream_of_labels_says_how_far_it_came(gateway, client, good):
    requests = [loose(saved(picture, "PNG"), good=True) for picture in flanges([0] * 4)]
    requests[0].image.split = labels_pb2.SPLIT_TEST

    def send(requests):
        return client.AddLabels(labels_pb2.AddLabelsRequest(request=request) for request in requests)

    assert send(requests[:2]).added == 2
    assert failure(lambda: send([requests[2], loose(good), requests[3]])).details().startswith("defects: in request 2;")
    labels = Labels(gateway.backends.store, "flange").current()
    assert (len(labels), labels[0].split, labels[0].shapes) == (3, "test", ())

    off_the_image = {"label": "pit", "box": {"left": 9000, "top": 9000, "right": 9100, "bottom": 9100}}
    for request, expected in [
        (labels_pb2.AddLabelRequest(good=True), (Code.INVALID_ARGUMENT, "image")),
        (loose(b"no picture", good=True), (Code.INVALID_ARGUMENT, "image")),
        (loose(good, "steel", good=True), (Code.NOT_FOUND, "product")),
        (loose(good, good=True, defects=[PIT]), (Code.INVALID_ARGUMENT, "defects")),
        (loose(good, defects=[PIT, {"label": "pit"}]), (Code.INVALID_ARGUMENT, "defects[1]")),
        (loose(good, defects=[PIT | {"label": " "}]), (Code.INVALID_ARGUMENT, "defects[0].label")),
        (loose(good, defects=[PIT | {"box": {"right": float("nan")}}]), (Code.INVALID_ARGUMENT, "defects")),
        (loose(good, defects=[off_the_image]), (Code.INVALID_ARGUMENT, "defects")),
        (labels_pb2.AddLabelRequest(part={"result_id": "none"}, good=True), (Code.NOT_FOUND, "part.result_id")),
    ]:
        assert refusal(lambda request=request: client.AddLabel(request)) == expected
    assert len(Labels(gateway.backends.store, "flange").history()) == 3


def test_models_move_only_from_where_the_caller_saw_them(gateway, client, model, other_model_path, bad):
    first, candidate = model.file.hash, ModelFile.read(other_model_path)
    promotion = models_pb2.PromoteModelRequest(product="flange", expected_live=first, why="fewer escapes")
    assert refusal(lambda: client.PromoteModel(promotion)) == (Code.FAILED_PRECONDITION, "version")
    gate = {"passed": True, "reasons": []}
    Registry(gateway.backends.store, "flange").add_candidate(candidate, first, "sha256:0", gate, b"", "nightly")
    listed = client.ListModels(models_pb2.ListModelsRequest(product="flange"))
    assert (listed.live, listed.shadow.model) == (first, candidate.hash)
    assert [(each.number, each.parent, each.gate.passed) for each in listed.versions] == [
        (1, "", False),
        (2, first, True),
    ]
    assert listed.versions[0].metrics["map50"] == model.card.metrics["validation"]["map50"]

    assert client.PromoteModel(promotion).live.number == 2
    assert refusal(lambda: client.PromoteModel(promotion)) == (Code.ABORTED, "expected_live")
    keys = iter(range(10**6))
    wait_for(lambda: client.inspect(str(next(keys)), bad).model == candidate.hash)
    rollback = models_pb2.RollBackModelRequest(product="flange", expected_live=candidate.hash)
    assert client.RollBackModel(rollback).live.model == first
    assert refusal(lambda: client.RollBackModel(rollback)) == (Code.ABORTED, "expected_live")
    listed = client.ListModels(models_pb2.ListModelsRequest(product="flange"))
    assert not listed.HasField("shadow")
    moves = [(move.action, move.by, move.why) for move in listed.history[2:]]
    assert moves == [("promote", "quality", "fewer escapes"), ("rollback", "quality", "")]
