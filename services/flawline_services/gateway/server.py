"""The gRPC server, with health and reflection, on a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager, suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2_grpc import add_InspectionServiceServicer_to_server
from flawline.v1.labels_pb2_grpc import add_LabelServiceServicer_to_server
from flawline.v1.lines_pb2_grpc import add_LineServiceServicer_to_server
from flawline.v1.models_pb2_grpc import add_ModelServiceServicer_to_server
from flawline.v1.results_pb2 import Result
from flawline_services.access import Tokens
from flawline_services.backends import Backends
from flawline_services.gateway.credentials import server_credentials
from flawline_services.gateway.guard import Guard
from flawline_services.gateway.inspection import InspectionService
from flawline_services.gateway.intake import Intake
from flawline_services.gateway.labels import LabelService
from flawline_services.gateway.lines import LineService
from flawline_services.gateway.models import ModelService
from flawline_services.gateway.verdicts import Verdicts
from flawline_services.plant import Plant
from flawline_services.plant.servers import ServerTls

log = logging.getLogger(__name__)

_SERVICES = [f"flawline.v1.{name}Service" for name in ("Inspection", "Line", "Label", "Model")]
_GRACE_S = 2.0
_UNADMITTED_CALLS = 1024  # health checks, and calls whose token is being looked up
_THREADS = 16
_OWN_PORT = ("grpc.so_reuseport", 0)  # or two plants would share a port, and each get some of the other's requests


@contextmanager
def running_gateway(plant: Plant, backends: Backends) -> Iterator[str]:
    """Gives the address that it listens on."""
    loop, cleanup = asyncio.new_event_loop(), AsyncExitStack()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS, "flawline-gateway"))
    thread = threading.Thread(target=loop.run_forever, name="flawline-gateway", daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(_start(plant, backends, cleanup), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(cleanup.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(plant: Plant, backends: Backends, cleanup: AsyncExitStack) -> str:
    settings, tokens = plant.gateway, Tokens(backends.store)
    if settings.needs_tokens and not tokens.any():
        log.warning("The gateway refuses every client until `flawline tokens create` has made a token.")
    cleanup.push_async_callback(_cancel_leftovers)

    options = [_OWN_PORT, ("grpc.max_receive_message_length", settings.max_message_mib << 20)]
    at_most = settings.max_requests + _UNADMITTED_CALLS
    server = grpc.aio.server(options=options, interceptors=[Guard(settings, tokens)], maximum_concurrent_rpcs=at_most)
    address = _bind(server, "listen", settings.listen, settings.tls)
    verdicts = await _following_verdicts(backends, cleanup)
    intake = cleanup.enter_context(closing(Intake(plant, backends, verdicts)))
    add_InspectionServiceServicer_to_server(InspectionService(backends.index, intake, verdicts), server)
    add_LineServiceServicer_to_server(LineService(plant, backends.notes), server)
    add_LabelServiceServicer_to_server(LabelService(plant, backends), server)
    add_ModelServiceServicer_to_server(ModelService(plant, backends), server)
    reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    servers, status = [server], health.aio.HealthServicer()
    if settings.health_listen:
        servers.append(grpc.aio.server(options=[_OWN_PORT]))
        _bind(servers[-1], "health_listen", settings.health_listen, None)
    for service in _SERVICES:
        await status.set(service, health_pb2.HealthCheckResponse.SERVING)
    for each in servers:
        health_pb2_grpc.add_HealthServicer_to_server(status, each)
        await each.start()
        cleanup.push_async_callback(each.stop, _GRACE_S)
    cleanup.push_async_callback(status.enter_graceful_shutdown)
    return address


def _bind(server: grpc.aio.Server, key: str, address: str, tls: ServerTls | None) -> str:
    try:
        port = server.add_secure_port(address, server_credentials(tls)) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise FlawlineError(
            f"The gateway cannot listen on {address}. Stop what is using it, or choose another port in "
            f"the plant file: gateway: {{{key}: 127.0.0.1:50052}}"
        ) from None
    return f"{address.rpartition(':')[0]}:{port}"


async def _following_verdicts(backends: Backends, cleanup: AsyncExitStack) -> Verdicts:
    verdicts, loop = Verdicts(backends.index), asyncio.get_running_loop()

    def announce(results: Sequence[Result]) -> None:
        with suppress(RuntimeError):  # the gateway has stopped, and the lines not yet
            loop.call_soon_threadsafe(verdicts.announce, results)

    await asyncio.to_thread(backends.bus.listen, announce)
    cleanup.callback(asyncio.create_task(verdicts.keep_looking()).cancel)
    return verdicts


async def _cancel_leftovers() -> None:
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
