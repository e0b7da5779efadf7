"""The gRPC server, with health and reflection, on a thread of its own."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flawline.errors import FlawlineError
from flawline.v1 import inspection_pb2, inspection_pb2_grpc
from flawline.v1.results_pb2 import Result
from flawline_services.backends import Backends
from flawline_services.gateway.service import InspectionService
from flawline_services.plant import Plant

MAX_MESSAGE_BYTES = 512 << 20
MAX_REQUESTS = 1024

_SERVICE = inspection_pb2.DESCRIPTOR.services_by_name["InspectionService"].full_name
_GRACE_S = 2.0


@contextmanager
def running_gateway(plant: Plant, backends: Backends) -> Iterator[str]:
    """Gives the address that it listens on."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="flawline-gateway", daemon=True)
    thread.start()
    try:
        server, address = asyncio.run_coroutine_threadsafe(_start(plant, backends), loop).result()
        try:
            yield address
        finally:
            asyncio.run_coroutine_threadsafe(_stop(server), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(plant: Plant, backends: Backends) -> tuple[grpc.aio.Server, str]:
    options = [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.so_reuseport", 0),  # or two plants would share a port, and each get some of the other's requests
    ]
    server = grpc.aio.server(options=options, maximum_concurrent_rpcs=MAX_REQUESTS)
    try:
        port = server.add_insecure_port(plant.gateway.listen)
    except RuntimeError:
        raise FlawlineError(
            f"The gateway cannot listen on {plant.gateway.listen}. Stop what is using it, or choose another port in "
            "the plant file: gateway: {listen: 127.0.0.1:50052}"
        ) from None

    service, loop = InspectionService(plant, backends), asyncio.get_running_loop()

    def announce(results: Sequence[Result]) -> None:
        with suppress(RuntimeError):  # the gateway has stopped, and the lines not yet
            loop.call_soon_threadsafe(service.announce, results)

    await asyncio.to_thread(backends.bus.listen, announce)
    inspection_pb2_grpc.add_InspectionServiceServicer_to_server(service, server)
    status = health.aio.HealthServicer()
    await status.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    await server.start()
    return server, f"{plant.gateway.listen.rpartition(':')[0]}:{port}"


async def _stop(server: grpc.aio.Server) -> None:
    await server.stop(_GRACE_S)
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
