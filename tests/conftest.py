import os
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

import flawline
from flawline.drawn_parts import draw_part, write_labelled_parts
from flawline.images import encode_jpeg
from flawline.modelfile import ModelFile
from flawline_services.stack import Stack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.servers"]


def pytest_configure(config):
    """The processes of one run share a model and a stack. Setting these variables keeps them for the next run too."""
    if hasattr(config, "workerinput"):
        return
    folder = Path(tempfile.mkdtemp(prefix="flawline-tests-"))
    folder.chmod(0o755)  # under root, PostgreSQL runs as another user
    config.add_cleanup(partial(shutil.rmtree, folder))
    config.add_cleanup(Stack(folder / "stack").down)
    os.environ.setdefault("FLAWLINE_TEST_MODEL", str(folder / "flange.flawline"))
    os.environ.setdefault("FLAWLINE_TEST_STACK", str(folder / "stack"))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's threads would spin on a core that another test needs


@pytest.fixture(scope="session")
def public_sets():
    if "FLAWLINE_DATA" not in os.environ:
        pytest.skip("FLAWLINE_DATA does not name the folder of public data sets")
    return Path(os.environ["FLAWLINE_DATA"])


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for seed, (split, count) in enumerate({"train": 150, "val": 45, "test": 30}.items()):
        write_labelled_parts(folder / split, count, seed)
    return folder


@pytest.fixture(scope="session")
def model(parts):
    kept = Path(os.environ["FLAWLINE_TEST_MODEL"])
    with FileLock(f"{kept}.lock"):
        if not kept.exists():
            flawline.train(parts, steps=300, precision="f32").save(kept)  # the choice of precision goes by the clock
    return flawline.load(kept)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "flange.flawline"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def other_model_path(model, tmp_path_factory):
    """Finds the same defects under names in capitals, so that a result shows which model made it."""
    thresholds = {label.upper(): threshold for label, threshold in model.card.thresholds.items()}
    file = ModelFile.pack(replace(model.card, thresholds=thresholds), model.file.graph, model.file.weights)
    path = tmp_path_factory.mktemp("model") / "capitals.flawline"
    path.write_bytes(file.content)
    return path


@pytest.fixture(scope="session")
def good():
    return encode_jpeg(draw_part(np.random.default_rng(100), 0)[0])


@pytest.fixture(scope="session")
def bad():
    return encode_jpeg(draw_part(np.random.default_rng(101), 3)[0])
