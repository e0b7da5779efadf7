"""Fits Anomalib's PatchCore and times it from image files to scores. Runs in the peer's own environment.

Reads a JSON job from standard input, and prints JSON. Each way of running it on a CPU is timed, OpenVINO's with one
image in flight for each core and OpenCV's decoder, which is faster than Anomalib's own inferencers.
"""

import json
import os
import sys
import time

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1", TQDM_DISABLE="1")

import anomalib
import cv2
import nncf
import numpy as np
import openvino
import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy

SIDE = 256
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class ScoreOnly(torch.nn.Module):
    """Without the blurred map, which an image's score does not need."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).pred_score


def update_distances(sampler, cluster_center):
    """The distances of KCenterGreedy's own method, without the copy of all features that makes it take many minutes."""
    if sampler.min_distances is None:
        sampler.lengths = sampler.features.square().sum(dim=1)
        sampler.min_distances = torch.full((len(sampler.features), 1), torch.inf)
    centre = sampler.features[cluster_center].squeeze()
    squares = torch.addmv(sampler.lengths + centre.square().sum(), sampler.features, centre, alpha=-2)
    sampler.min_distances = sampler.min_distances.minimum(squares.clamp(min=0).sqrt()[:, None])


def load(file):
    return peer.pre_processor.transform(read_image(file, as_tensor=True))[None]


def load_quickly(file):
    pixels = cv2.resize(cv2.imread(file, cv2.IMREAD_COLOR_RGB), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return ((pixels / np.float32(255) - MEAN) / SPREAD).transpose(2, 0, 1)[None]


def in_openvino(graph, precision):
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": cores, "INFERENCE_PRECISION_HINT": precision}
    queue = openvino.AsyncInferQueue(openvino.compile_model(graph, "CPU", settings), cores + 1)

    def run(files):
        scores = {}
        queue.set_callback(lambda request, file: scores.update({file: request.get_output_tensor().data.item()}))
        for file in files:
            queue.start_async(load_quickly(file), file)
        queue.wait_all()
        return [scores[file] for file in files]

    return run


def measure(run):
    run(job["test"][:4])
    began = time.perf_counter()
    scores = run(job["test"])
    return {"scores": scores, "rate": len(scores) / (time.perf_counter() - began)}


job, cores = json.load(sys.stdin), len(os.sched_getaffinity(0))
KCenterGreedy.update_distances = update_distances
torch.manual_seed(0)
torch.set_grad_enabled(False)
began = time.perf_counter()
peer = Patchcore(coreset_sampling_ratio=job["coreset"])
peer.model.train().feature_extractor.eval()
for file in job["train"]:
    peer.model(load(file))
peer.fit()
fitting = time.perf_counter() - began

network = ScoreOnly(peer.model).eval()
graph = openvino.convert_model(torch.export.export(network, (load(job["train"][0]),)), input=[1, 3, SIDE, SIDE])
some = [load_quickly(file) for file in job["train"][:: max(len(job["train"]) // 12, 1)]]
runs = {
    "torch": measure(lambda files: [network(load(file)).item() for file in files]),
    "OpenVINO f32": measure(in_openvino(graph, "f32")),
    "OpenVINO int8": measure(in_openvino(nncf.quantize(graph, nncf.Dataset(some), subset_size=len(some)), "f32")),
}
if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
    runs["OpenVINO bf16"] = measure(in_openvino(graph, "bf16"))
print(json.dumps({"version": anomalib.__version__, "backbone": peer.model.backbone, "seconds": fitting, "runs": runs}))
