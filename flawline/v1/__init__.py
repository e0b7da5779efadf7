"""The contracts of protos/flawline/v1. `make protos` generates the other files."""
