"""Real Kafka, MinIO and PostgreSQL on this machine's loopback, for trials and tests."""

from flawline_services.stack.certificates import Certificates
from flawline_services.stack.servers import Stack, default_folder

__all__ = ["Certificates", "Stack", "default_folder"]
