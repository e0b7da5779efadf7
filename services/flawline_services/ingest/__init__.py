"""Cameras in, frames out onto the bus."""

from flawline_services.ingest.service import check_source, ingest

__all__ = ["check_source", "ingest"]
