import json

import pytest
from sqlalchemy import MetaData

from flawline import FlawlineError
from flawline.v1.notes_pb2 import Note, Review
from flawline.v1.results_pb2 import VERDICT_OK
from flawline_services.backends import open_records
from flawline_services.plant import load_plant
from flawline_services.reindexing import reindex
from flawline_services.setups import change_over
from tests.helpers import flawline, recorded, run_until_idle


def lose_the_index(plant):
    with open_records(plant) as records:
        tables = MetaData()
        tables.reflect(records.index.engine)
        tables.drop_all(records.index.engine)


def test_a_lost_index_comes_back_with_its_overrides_and_nothing_is_inspected_again(plant, tmp_path, good, bad):
    for name, content in {"a/1": good, "a/2": bad, "b/3": bad, "b/4": b"?"}.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    before = run_until_idle(plant)
    rejected = next(result["result_id"] for result in before if result["verdict"] == "NG")
    with open_records(plant) as records:
        records.notes.add(Note(by="qa", line="a", result_id=rejected, review=Review(verdict=VERDICT_OK, reason="dust")))
        change_over(plant, records.notes, "a", "capitals", "L2", "qa")
        notes = records.notes.latest("", None)
    path = tmp_path / "plant.yaml"
    summary = json.loads(flawline("results", path, "--summary", "--json").stdout)

    lose_the_index(plant)
    with pytest.raises(FlawlineError, match="flawline reindex"):
        run_until_idle(plant)
    assert "Added 4 results" in flawline("reindex", path).stdout
    with open_records(plant) as records:
        assert records.notes.latest("", None) == notes
        assert reindex(records.store, records.index).results == 0
    assert json.loads(flawline("results", path, "--summary", "--json").stdout) == summary
    (tmp_path / "a/5.jpg").write_bytes(good)
    *old, new = run_until_idle(plant)
    assert old == before
    assert (new["position"], new["product"], new["lot"]) == (5, "capitals", "L2")


def test_a_damaged_record_is_named_and_the_rest_comes_back(write_plant, tmp_path, good):
    plant = load_plant(path := write_plant())
    for name in ("a/1", "b/2"):
        (tmp_path / f"{name}.jpg").write_bytes(good)
    run_until_idle(plant)
    (file,) = (plant.data / "results/a").rglob("*.jsonl")
    file.write_bytes(file.read_bytes()[:100])
    lose_the_index(plant)
    assert f"{file.name}, line 1 in the store is damaged" in flawline("reindex", path, status=1).stderr
    assert [result["line"] for result in recorded(plant)] == ["b"]
