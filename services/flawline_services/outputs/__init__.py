"""Verdicts and a heartbeat for the PLC, over OPC UA and MQTT."""

from flawline_services.outputs.service import running_plc

__all__ = ["running_plc"]
