"""The `flawline` command: parses, calls, prints."""
