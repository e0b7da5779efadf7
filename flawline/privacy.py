"""Our dependencies report their use unless told not to. Call this before importing one of them."""

import os


def disable_telemetry() -> None:
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")  # the first covers NNCF too
