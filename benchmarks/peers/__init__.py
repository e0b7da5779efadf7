"""The peers' side of the benchmarks. Each script runs in an environment of its own, and prints JSON last."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from flawline.threads import cores

_SETTINGS = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # What Flawline's training sets for itself.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


def ultralytics(script, *arguments):
    """FLAWLINE_PEER_PYTHON may name an interpreter that has the peer. Otherwise it is installed, once."""
    python = os.environ.get("FLAWLINE_PEER_PYTHON") or _installed()
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, Path(__file__).with_name(script).absolute(), *map(str, arguments)]
        settings = os.environ | _SETTINGS | {"YOLO_CONFIG_DIR": scratch, "OMP_NUM_THREADS": str(cores())}
        output = subprocess.run(command, cwd=scratch, env=settings, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def _installed():
    environment = Path(tempfile.gettempdir(), "flawline-ultralytics")
    if not (environment / "ready").exists():
        # Its export needs torch.jit, which later releases of torch lack.
        wanted = [
            "ultralytics==8.4.190",
            "sahi",
            "torch==2.14.*",
            *(f"{n}=={version(n)}" for n in ("openvino", "nncf")),
        ]
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)
        (environment / "ready").touch()
    return environment / "bin/python"
