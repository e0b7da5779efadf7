import subprocess
import sys

HEAD = """
import os, sys
from flawline_services.plant.servers import Ray
from flawline_services.serve.cluster import connected_to_ray
with connected_to_ray(Ray()):
    import ray
    print(ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"], flush=True)
    sys.stdin.read()
"""
JOIN = """
import sys
from flawline import FlawlineError
from flawline_services.plant.servers import Ray
from flawline_services.serve.cluster import connected_to_ray
try:
    with connected_to_ray(Ray(address=sys.argv[1], token=sys.stdin.read() or None)):
        print("joined")
except FlawlineError as error:
    print(error)
"""


def test_an_existing_cluster_is_joined_only_with_its_token(tmp_path, monkeypatch):
    """Each in a process of its own, since Ray reads its settings once."""
    monkeypatch.setenv("HOME", str(tmp_path))  # where Ray would look for a token of its own
    with subprocess.Popen(
        [sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address, token = head.stdout.readline().split()
        for given, expected in {token: "joined", "hunter2": "refuses the token", "": "wants its token"}.items():
            done = subprocess.run([sys.executable, "-c", JOIN, address], input=given, capture_output=True, text=True)
            assert expected in done.stdout
            assert not any(shown in done.stdout + done.stderr for shown in (token, "hunter2", "Traceback"))
