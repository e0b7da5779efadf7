"""Each archive here is a plant as one release left it, made from drawn parts. Add archives; never change one.

It holds `plant.yaml`, its models and images, `data/`, and in `results.jsonl` what `flawline results --json` printed.
A later archive carries on from the one before, and has only the files that are new or changed.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import create_engine, make_url, text

import flawline as library
from flawline.v1.inspection_pb2 import ResultFilter
from flawline_services.access import Tokens
from flawline_services.backends import open_records
from flawline_services.complaints import pinned
from flawline_services.evidence import read_evidence
from flawline_services.labels import Labels
from flawline_services.plant import load_plant
from flawline_services.registry import Registry
from flawline_services.reindexing import reindex
from flawline_services.replaying import Replayer
from flawline_services.shelf import setup_of
from tests.helpers import recorded, run_until_idle

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def old(request, tmp_path):
    for path in ARCHIVES[: ARCHIVES.index(request.param) + 1]:
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    return load_plant(tmp_path / "plant.yaml")


def is_within(then, now):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(is_within(value, now[key]) for key, value in then.items())
    if isinstance(then, list):
        return len(then) == len(now) and all(map(is_within, then, now))
    return then == now


def assert_whole(plant, folder):
    then = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    assert {result["verdict"] for result in then} >= {"OK", "NG", "NOT_INSPECTED"}
    assert is_within(then, recorded(plant))


def test_the_index_opens_and_the_plant_goes_on_where_it_was(old, tmp_path):
    assert_whole(old, tmp_path)
    count = len(recorded(old))
    shutil.copy(tmp_path / "incoming/part-2.jpg", tmp_path / "incoming/new.jpg")
    (new,) = run_until_idle(old)[count:]
    assert (new["source"], new["position"], new["verdict"]) == ("new.jpg", count + 1, "NG")


def test_the_store_alone_gives_the_same_index(old, tmp_path):
    for file in old.data.glob("index.sqlite*"):
        file.unlink()
    with open_records(old) as records:
        assert not reindex(records.store, records.index).damaged
    assert_whole(old, tmp_path)


def test_evidence_and_models_still_give_the_recorded_verdicts(old):
    with open_records(old) as records:
        assert Registry(records.store, "flange").versions()[0].recipe == "fast"
        for result in records.index.every(ResultFilter()):
            assert all(read_evidence(view.image, records.store) for view in result.views)
            replayed = Replayer(old, records).judge(result, setup_of(result))
            assert (replayed.verdict, replayed.score) == (result.verdict, pytest.approx(result.score, abs=0.02))


def test_the_model_file_inspects_and_its_weights_load(old, tmp_path):
    from flawline.recipes import load_net

    model = library.load(tmp_path / "flange.flawline")
    assert [model.inspect(tmp_path / f"incoming/part-{n}.jpg").verdict for n in (1, 2)] == ["OK", "NG"]
    assert (
        sum(each.numel() for each in load_net(model.file).parameters()) == model.card.metrics["training"]["parameters"]
    )


@pytest.mark.parametrize("old", ARCHIVES[1:], indirect=True)
def test_notes_labels_and_tokens_open(old):
    with open_records(old) as records:
        (part,) = pinned(records, "flange")
        assert [note.WhichOneof("kind") for note in records.notes.on_parts([part.result_id])] == [
            "review",
            "pin",
            "labelled",
        ]
        (label,) = (labels := Labels(records.store, "flange")).current()
        assert (labels.image(label), len(label.shapes)) == (read_evidence(part.image, records.store), 1)
        assert [(grant.user.name, bool(grant.revoked_at)) for grant in Tokens(records.store).grants()] == [
            ("engineer", True)
        ]


@pytest.mark.parametrize("old", ARCHIVES[:1], indirect=True)
def test_the_first_index_migrates_on_postgresql(old, tmp_path, cluster):
    path = tmp_path / "plant.yaml"
    path.write_text(path.read_text() + cluster[cluster.index("database:") : cluster.index("ray:")])
    plant = load_plant(path)
    url = make_url(plant.database.url).set("postgresql+psycopg", password=plant.database.password.get_secret_value())
    with create_engine(url).begin() as connection, closing(sqlite3.connect(old.data / "index.sqlite")) as first:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "flawline_services.index:migrations")
        command.upgrade(settings, "1")
        connection.execute(text("DELETE FROM commit_order"))
        for table in ("results", "commit_order", "lines", "files"):
            for row in first.execute(f"SELECT * FROM {table}"):
                connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
    assert_whole(plant, tmp_path)
