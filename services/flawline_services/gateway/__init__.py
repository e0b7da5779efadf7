"""The gRPC way in for MES clients. It is one more source of frames, and waits for their verdicts."""

from flawline_services.gateway.server import running_gateway

__all__ = ["running_gateway"]
