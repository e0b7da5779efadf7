"""Starting or joining Ray, without letting it reach beyond this machine unasked."""

import importlib
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flawline.errors import FlawlineError
from flawline_services.plant.servers import Ray, host_of, is_loopback
from flawline_services.retrying import describe

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_RUN_SYNC_IN_THREADPOOL": "1",  # so that one line's large frame does not hold up the others
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Serve's controller warns about Ray's own calls
    "RAY_worker_niceness": "0",  # at Ray's own 15, inspection would give way to every other process
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def connected_to_ray(settings: Ray) -> Iterator[None]:
    """Ray reads its settings when it is imported, so nothing may have imported it before."""
    os.environ.update(_QUIET)
    with ExitStack() as cleanup:
        options = _confine(cleanup) if settings.address == "local" else _join(settings)
        import ray

        try:
            ray.init(settings.address, logging_level=logging.ERROR, **options)
        except ray.exceptions.AuthenticationError:
            problem = "refuses the token" if settings.token else "wants its token"
            raise FlawlineError(f"Ray at {settings.address} {problem}. Check ray.token.") from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise FlawlineError(f"Ray did not start or answer at {settings.address}: {describe(error)}") from error
        cleanup.callback(ray.shutdown)
        yield


def _join(settings: Ray) -> dict[str, Any]:
    if settings.token:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=settings.token.get_secret_value())
    return _on_loopback() if is_loopback(host_of(settings.address)) else {}


def _confine(cleanup: ExitStack) -> dict[str, Any]:
    """Settings for a Ray that listens and connects on loopback only."""
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flawline-ray-", ignore_cleanup_errors=True)))
    # Without this file in its home folder, the head asks three clouds' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    cleanup.callback(os.environ.update, HOME=str(Path.home()))
    os.environ.update(HOME=str(home), RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    return _on_loopback() | {"include_dashboard": False}


def _on_loopback() -> dict[str, Any]:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray swaps 127.0.0.1 for the machine's routable address
    return {
        "_node_ip_address": "127.0.0.1",
        "runtime_env": {"worker_process_setup_hook": f"{__name__}.keep_replicas_on_loopback"},
    }


def keep_replicas_on_loopback() -> None:
    """Each Serve replica opens a gRPC port on all interfaces, and has no setting for it."""
    replica: Any = importlib.import_module("ray.serve._private.replica")
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
