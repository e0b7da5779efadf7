import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from itertools import chain, repeat

import psutil
import pytest
import safetensors.torch
import torch

from flawline import FlawlineError
from flawline.modelfile import ModelFile
from flawline.recipes import RECIPES
from flawline.training.warm_start import widened
from flawline_services.plant import load_plant
from flawline_services.plant.retraining import Retraining
from flawline_services.store import open_store
from flawline_trainers import claims, schedule
from flawline_trainers.claims import BusyError, Claim, claimed
from tests.helpers import wait_for


@pytest.mark.parametrize("name", RECIPES)
def test_a_widened_head_keeps_what_it_knew(name, model):
    recipe = replace(RECIPES[name].small(), pretrained=False)
    net = recipe.build(1, 3).eval()
    for parameter in net.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)  # or the biases would be equal by construction
    weights = safetensors.torch.save({key: tensor.contiguous() for key, tensor in net.state_dict().items()})
    file = ModelFile.pack(replace(model.card, recipe=name, settings=asdict(recipe)), model.file.graph, weights)
    image = torch.randint(0, 255, (1, 64, 64, 1), dtype=torch.uint8)
    with torch.no_grad():
        before, after = net(image), widened(file, 2).eval()(image)
    assert after.shape[1] == before.shape[1] + 2
    assert torch.allclose(before[:, :5], after[:, :5], atol=1e-3)
    ratios = [guesses[:, 5:8].sigmoid() / guesses[:, 5:6].sigmoid() for guesses in (before, after)]  # a softmax shrinks
    assert torch.allclose(*ratios, rtol=1e-2)


def test_one_of_many_racing_runs_gets_the_claim(plant):
    def take(_):
        with suppress(BusyError):
            return Claim(store, "flange")

    store = open_store(plant)
    for _ in range(3):
        with ThreadPoolExecutor(6) as threads:
            (winner,) = filter(None, threads.map(take, range(6)))
        with claimed(store, "capitals"):
            winner.renew(0)


def test_a_silent_run_loses_its_claim_and_cannot_come_back(plant, monkeypatch):
    store = open_store(plant)
    monkeypatch.setattr(claims, "LEASE_S", 0.0)
    silent = Claim(store, "flange")
    monkeypatch.undo()
    with claimed(store, "flange") as successor:
        successor.renew()
        with pytest.raises(BusyError, match="taken over"):
            silent.renew()
        successor.renew()


def test_a_killed_run_on_this_machine_blocks_nothing(write_plant):
    plant = load_plant(path := write_plant())
    code = (
        "import pathlib, sys; from flawline_services import plant, store; from flawline_trainers.claims import Claim;"
        "Claim(store.open_store(plant.load_plant(pathlib.Path(sys.argv[1]))), 'flange'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with pytest.raises(BusyError, match=f"process {run.pid}"):
            Claim(open_store(plant), "flange")
        run.kill()
    Claim(open_store(plant), "flange")


def test_a_schedule_follows_its_time_zone_through_summer_time():
    nightly = Retraining(schedule="0 4 * * *", time_zone="Europe/Berlin")
    saturday = nightly.next_run(datetime(2027, 3, 27, tzinfo=UTC))
    assert saturday == datetime(2027, 3, 27, 3, tzinfo=UTC)
    assert nightly.next_run(saturday) - saturday == timedelta(hours=23)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("schedule: nightly", "expected minute, hour"),
        ("schedule: '0 25 * * *'", "bad hour"),
        ("schedule: '0 2 30 2 *'", "bad day-of-month"),
        ("time_zone: Berlin", "such as Europe/Berlin"),
    ],
)
def test_a_wrong_schedule_stops_start_up(write_plant, setting, message):
    path = write_plant()
    path.write_text(path.read_text().replace("flange: {", f"flange: {{retraining: {{{setting}}}, "))
    with pytest.raises(FlawlineError, match=message):
        load_plant(path)


def test_the_schedule_runs_the_command_at_the_lowest_priority(write_plant, monkeypatch, caplog):
    path = write_plant()
    path.write_text(path.read_text().replace("flange: {", "flange: {retraining: {schedule: 0 2 * * *}, "))
    today = datetime.now(UTC)
    clock = chain([today] * 2, repeat(today + timedelta(days=1, hours=1)))
    monkeypatch.setattr(schedule, "_now", lambda: next(clock))
    others = set(psutil.Process().children())
    with caplog.at_level(logging.INFO), schedule.running_schedule(path, load_plant(path)):
        (run,) = wait_for(lambda: set(psutil.Process().children()) - others)
        wait_for(lambda: run.nice() == 19 or os.name != "posix")
        wait_for(lambda: "flange: Too few new labels: 0" in caplog.text, 300)
    assert caplog.text.count("as scheduled") == 1
