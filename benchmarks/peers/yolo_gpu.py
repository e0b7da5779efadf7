"""Ultralytics on a GPU: training images a second, and predict() from files. Arguments: YOLO_FOLDER SIZE

predict() runs untrained weights, which find nothing and so spare it its NMS.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import ultralytics

sys.path.append(str(Path(__file__).parents[1]))
from figures import rates

data, size, cores = Path(sys.argv[1]), int(sys.argv[2]), len(os.sched_getaffinity(0))
ultralytics.settings.update(sync=False)
described = (data / "data.yaml").read_text().replace("train: train/images", f"train: {['train/images'] * 4}")
(data / "repeated.yaml").write_text(described)  # so that little time goes to the ends of epochs
files = sorted(data.glob("train/images/*"))[:512]
encoded = [np.fromfile(file, np.uint8) for file in files]


def training_rates(batch):
    model, stamps, steps = ultralytics.YOLO("yolo11n.yaml"), [], 1024 // batch

    def note(_):
        stamps.append(time.perf_counter())
        if len(stamps) > 7 * steps:
            raise InterruptedError

    model.add_callback("on_train_batch_end", note)
    settings = {"cache": "ram", "workers": cores, "amp": "bf16", "val": False, "plots": False, "deterministic": False}
    with suppress(InterruptedError):
        model.train(data=data / "repeated.yaml", imgsz=size, batch=batch, project=Path.cwd(), save=False, **settings)
    return (2 * steps * batch / np.diff(stamps[steps :: 2 * steps])).tolist()


def predict_rates(name, threads):
    model, settings = ultralytics.YOLO(f"{name}.yaml"), {"imgsz": size, "quantize": 16, "verbose": False, "device": 0}

    def from_files():
        return sum(1 for _ in model.predict(Path("files.txt"), batch=64, stream=True, **settings))

    def decoded_on_threads():
        images = threads.map(lambda content: cv2.imdecode(content, cv2.IMREAD_COLOR), encoded)
        return sum(len(model.predict(list(batch), **settings)) for batch in zip(*[images] * 64, strict=True))

    return {f"{name}, {way.__name__.replace('_', ' ')}": rates(way) for way in (from_files, decoded_on_threads)}


Path("files.txt").write_text("\n".join(map(str, files)))
with ThreadPoolExecutor(4) as threads:
    inspecting = predict_rates("yolo11n", threads) | predict_rates("yolo26n", threads)
training = {f"yolo11n, batch {batch}": training_rates(batch) for batch in (128, 256)}
print(json.dumps({"version": ultralytics.__version__, "inspecting": inspecting, "training": training}))
