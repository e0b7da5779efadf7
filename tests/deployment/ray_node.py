"""Stands in for KubeRay: starts Ray, hands it a Serve config, and keeps a file of how each deployment stands."""

import json
import signal
import sys
import time
from pathlib import Path

from flawline.files import write_replacing
from flawline_services.plant.servers import Ray
from flawline_services.serve.cluster import connected_to_ray

config, report = sys.argv[1], Path(sys.argv[2])
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with connected_to_ray(Ray()):
    from ray import serve
    from ray.serve.context import _get_global_client
    from ray.serve.schema import ServeDeploySchema

    schema = ServeDeploySchema.model_validate(json.loads(config))
    serve.start(proxy_location=schema.proxy_location)
    client = _get_global_client()
    client.deploy_apps(schema)  # as the dashboard does for the operator
    while True:
        application = client.get_serve_details()["applications"]["flawline"]
        write_replacing(report, json.dumps(application, default=str).encode())
        time.sleep(0.5)
