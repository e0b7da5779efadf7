from dataclasses import replace

import numpy as np
import pytest
import torch

import flawline
from flawline import FlawlineError, Verdict
from flawline.cuda import CudaNetwork
from flawline.modelfile import Graph, ModelFile
from flawline.recipes import RECIPES
from flawline.training.step import RecordedStep, Step
from flawline.training.validation import as_network

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")


@without_a_gpu
def test_a_model_for_a_gpu_is_refused_without_one(model, model_path, parts):
    with pytest.raises(FlawlineError, match=r"No CUDA device.*flawline export"):
        flawline.Model(ModelFile.pack(model.card, Graph(b"", b"", "cuda"), model.file.weights))
    with pytest.raises(FlawlineError, match=r"No CUDA device.*--precision"):
        flawline.export(model_path, parts, precision="cuda")


def test_an_anomaly_model_is_not_trained_for_a_gpu(parts):
    with pytest.raises(FlawlineError, match="CPU only"):
        flawline.train(parts, recipe="anomaly", precision="cuda")


@on_a_gpu
def test_a_model_trains_and_inspects_on_a_gpu_whatever_its_batch_mates(parts, tmp_path, good, bad):
    flawline.train(parts, steps=300, precision="cuda").save(tmp_path / "model.flawline")
    model = flawline.load(tmp_path / "model.flawline")
    images = [good, bad, b"damaged", *sorted(parts.glob("test/*.jpg")), model.card.preprocessing.load(bad)[:200]]
    images *= 20  # so many that forks take over
    together = [result.to_json() for result in model.inspect_many(images)]
    assert together == [model.inspect(image).to_json() for image in images]
    assert [result["verdict"] for result in together[:3]] == [Verdict.OK, Verdict.NG, Verdict.NOT_INSPECTED]
    assert model.card.metrics["validation"] == model.evaluate(parts, "val").to_json()


@on_a_gpu
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_learns_on_a_gpu_and_runs_there_as_on_the_cpu(name):
    torch.manual_seed(0)
    net = replace(RECIPES[name].small(), pretrained=False).build(1, 2).cuda()
    images, labels = (
        torch.randint(0, 255, (4, 96, 96, 1), dtype=torch.uint8),
        torch.tensor([[[40.0, 50, 30, 20, 0, 1]]]),
    )
    step = Step(net.train().loss, torch.optim.AdamW(net.parameters()))
    losses = [step(images, labels.expand(4, -1, -1), 1e-3).item() for _ in range(20)]
    assert losses[-1] < losses[0]
    on_cpu = list(as_network(net.cpu().eval())(images.numpy()))
    for output, expected in zip(CudaNetwork(net, (96, 96), 1)(images.numpy()), on_cpu, strict=True):
        assert np.sort(output[5:].max(axis=0))[-3:] == pytest.approx(np.sort(expected[5:].max(axis=0))[-3:], abs=0.1)


@on_a_gpu
def test_a_recorded_step_learns_as_a_plain_one_does_while_the_labels_and_the_rate_change():
    def losses(kind):
        torch.manual_seed(0)
        net = replace(RECIPES["fast"], pretrained=False, rotated=False).build(1, 2).cuda().train()
        step = kind(net.loss, torch.optim.AdamW(net.parameters(), fused=True))
        for count, rate in [(1, 1e-4), (3, 0), (40, 1e-3), (2, 1e-4), (50, 1e-3), (1, 0)]:
            labels = torch.rand(8, count, 6) * torch.tensor([96, 96, 40, 40, 0, 0])
            yield step(torch.randint(0, 255, (8, 96, 96, 1), dtype=torch.uint8), labels, rate).item()

    assert list(losses(RecordedStep)) == pytest.approx(list(losses(Step)), rel=0.03)
