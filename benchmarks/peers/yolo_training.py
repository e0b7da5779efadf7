"""Trains YOLO11n from scratch on the CPU for a given time, and gives its boxes on the val and test splits.

Arguments: YOLO_FOLDER MINUTES SIZE SEED
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
import ultralytics
from PIL import Image

data, minutes, size, seed = Path(sys.argv[1]), *sys.argv[2:]
cores, size = len(os.sched_getaffinity(0)), int(size)
ultralytics.settings.update(sync=False)
ultralytics.utils.torch_utils.NUM_THREADS = cores  # left to itself, it keeps one core idle
rotated = any(len(line.split()) > 5 for file in data.glob("train/labels/*") for line in file.read_text().splitlines())
usual = Image.open(next(data.glob("train/images/*"))).size
model, epochs = ultralytics.YOLO("yolo11n-obb.yaml" if rotated else "yolo11n.yaml"), []
model.add_callback("on_train_epoch_end", lambda trainer: epochs.append(len(trainer.train_loader.dataset)))

began, batch = time.monotonic(), 16 if size <= 320 else 8
model.train(
    data=data / "data.yaml",
    time=float(minutes) / 60,
    imgsz=size,
    seed=int(seed),
    device="cpu",
    project=Path.cwd(),
    name="run",
    exist_ok=True,
    # Changes from its defaults that serve a short run on a CPU: more steps, sooner, and less overhead.
    batch=batch,
    nbs=batch,
    warmup_epochs=1,
    rect=max(usual) > 2 * min(usual),
    flipud=0.5,
    cache="ram",
    plots=False,
    deterministic=False,
)
seconds = time.monotonic() - began

best, findings = ultralytics.YOLO("run/weights/best.pt"), {}
for split in ("val", "test"):
    for result in best.predict(data / split / "images", imgsz=size, conf=0.001, device="cpu", stream=True):
        found = result.obb if rotated else result.boxes
        shapes = found.xyxyxyxy if rotated else found.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2)
        labels = [best.names[number] for number in found.cls.int().tolist()]
        rows = zip(labels, found.conf.tolist(), shapes.tolist(), strict=True)
        findings[f"{split}/{Path(result.path).stem}"] = list(rows)
facts = {"version": ultralytics.__version__, "threads": torch.get_num_threads(), "seconds": seconds}
print(json.dumps(facts | {"images_seen": sum(epochs), "findings": findings}))
