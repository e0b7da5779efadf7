"""A running gateway, and what a client does with it."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest

from flawline.v1 import inspection_pb2 as api
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline.v1.labels_pb2_grpc import LabelServiceStub
from flawline.v1.lines_pb2_grpc import LineServiceStub
from flawline.v1.models_pb2_grpc import ModelServiceStub
from flawline_services.access import Tokens
from flawline_services.backends import open_backends
from flawline_services.gateway import running_gateway
from flawline_services.stages import Detect, Stages
from flawline_services.worker import running_workers

Code = grpc.StatusCode


@contextmanager
def serving(plant):
    """The lines' workers and the gateway. Gives its `address` and the `backends`."""
    with (
        open_backends(plant) as backends,
        running_workers(plant, Stages.in_process(plant, backends.store), backends),
        running_gateway(plant, backends) as address,
    ):
        yield SimpleNamespace(address=address, backends=backends, plant=plant, tokens=Tokens(backends.store))


class Client:
    """Every service's calls, with a token if one is given."""

    def __init__(self, channel, token=None):
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        stubs = InspectionServiceStub, LabelServiceStub, LineServiceStub, ModelServiceStub
        self._calls = {name: call for stub in stubs for name, call in vars(stub(channel)).items()}

    def __getattr__(self, name):
        return lambda request, timeout=60: self._calls[name](request, timeout=timeout, metadata=self._metadata)

    def inspect(self, key, image, line="a", timeout=60, **fields):
        return self.Inspect(api.InspectRequest(line=line, idempotency_key=key, image=image, **fields), timeout).result

    def stream(self, requests):
        return self.InspectStream(api.InspectStreamRequest(request=request) for request in requests)


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value


def refusal(call):
    """The status, and the field that it names."""
    error = failure(call)
    return error.code(), error.details().partition(":")[0]


@contextmanager
def detector_held(monkeypatch):
    gate, detect = threading.Event(), Detect.__call__
    monkeypatch.setattr(Detect, "__call__", lambda *arguments: gate.wait() and detect(*arguments))
    try:
        yield
    finally:
        gate.set()
