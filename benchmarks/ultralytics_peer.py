"""Times Ultralytics' predict() on its OpenVINO exports. Runs in the peer's own environment, and prints JSON.

The networks are built from their .yaml with untrained weights. They find nothing, which spares the peer its NMS.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", OPENVINO_TELEMETRY_OPTOUT="1")

import ultralytics

folder, size, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
ultralytics.settings.update(sync=False)
rates = {}
for name in ("yolo11n", "yolo26n"):
    for batch in (1, 16):
        exported = ultralytics.YOLO(f"{name}.yaml").export(
            format="openvino", imgsz=size, batch=batch, dynamic=batch > 1
        )
        model = ultralytics.YOLO(exported, task="detect")
        measured = []
        for _ in range(1 + rounds):
            began = time.perf_counter()
            count = sum(1 for _ in model.predict(folder, imgsz=size, batch=batch, stream=True, verbose=False))
            measured.append(count / (time.perf_counter() - began))
        rates[f"{name}, batch {batch}"] = measured[1:]  # the first round loads the model
print(json.dumps({"version": ultralytics.__version__, "rates": rates}))
