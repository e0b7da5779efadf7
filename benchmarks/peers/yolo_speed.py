"""Ultralytics' nano models on OpenVINO. Arguments: YOLO_FOLDER SIZE EXPORTS [LARGE_FRAMES SCALE]

The weights are untrained, so they find next to nothing, which spares the peer its NMS.
"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import openvino
import torch
import ultralytics

sys.path.append(str(Path(__file__).parents[1]))
from figures import rates

data, size, exports = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
ultralytics.settings.update(sync=False)
files = (sorted(data.glob("val/images/*")) * 4)[: max(20_000_000 // size**2 // 16, 4) * 16]
Path("files.txt").write_text("\n".join(map(str, files)))


def exported(name, precision, batch):
    """By default OpenVINO runs a float export at bf16, where the processor has it."""
    kept = exports / f"{name}-{size}-{precision}-{batch}_openvino_model"
    if not kept.exists():
        model = ultralytics.YOLO(f"{name}.yaml")
        with torch.no_grad():
            for _ in range(60):  # without statistics in its batch norms, the activations would fade to nothing
                model.model.train()(torch.rand(2, 3, 64, 64))
        int8 = {"quantize": 8, "data": data / "data.yaml", "fraction": 0.2} if precision == "int8" else {}
        Path(model.export(format="openvino", imgsz=size, batch=batch, **int8)).rename(kept)
    return kept


def predict(model, batch):
    return sum(1 for _ in model.predict(Path("files.txt"), imgsz=size, batch=batch, stream=True, verbose=False))


def bare_rates(folder):
    """No decoding, scaling or boxes: only the graph, on a tensor that is ready."""
    graph = openvino.compile_model(next(folder.glob("*.xml")), "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue = openvino.AsyncInferQueue(graph, 2 * graph.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
    for request in queue:
        request.get_input_tensor().data[:] = np.random.default_rng(0).random((1, 3, size, size))

    def run():
        for _ in files * 2:
            queue.start_async()
        queue.wait_all()
        return 2 * len(files)

    return rates(run)


def sliced_rates(folder, frames, scale):
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", model_path=str(folder), image_size=size, task="detect")

    def run():
        for frame in frames:
            image = cv2.resize(cv2.imread(frame, cv2.IMREAD_COLOR_RGB), None, fx=scale, fy=scale)
            get_sliced_prediction(image, model, size, size, perform_standard_pred=False, verbose=0)
        return len(frames)

    return rates(run)


figures = {"version": ultralytics.__version__, "predict": {}, "bare": {}, "sliced": {}}
for name in ("yolo11n", "yolo26n"):
    for precision, batch in (("float", 1), ("int8", 1), ("int8", 8)):
        model = ultralytics.YOLO(exported(name, precision, batch), task="detect")
        figures["predict"][f"{name}, {precision}, batch {batch}"] = rates(partial(predict, model, batch))
    figures["bare"][f"{name}, int8"] = bare_rates(exported(name, "int8", 1))
    if len(sys.argv) > 4:
        frames = sorted(Path(sys.argv[4]).glob("*.jpg"))
        figures["sliced"][f"SAHI, {name}, int8"] = sliced_rates(exported(name, "int8", 1), frames, float(sys.argv[5]))
print(json.dumps(figures))
