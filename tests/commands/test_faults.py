"""A short run of benchmarks/faults.py."""

import pytest

from benchmarks import faults


@pytest.mark.parametrize(
    "strikes",
    [["kill plant"] * 4, ["kill kafka", "rebalance", "junk", "kill detector", "fill", "pause postgres", "kill ingest"]],
    ids=["one PC", "servers"],
)
def test_no_part_is_lost_doubled_or_passed_unseen(model_path, strikes, request):
    if "kill kafka" in strikes:
        request.getfixturevalue("stack")  # skips where the servers cannot be fetched
    audit, _ = faults.run(model_path, strikes, parts=400, rate=40, seed=1, outage_s=(1, 2))
    assert audit.pop("parts") >= 400
    del audit["late"]
    assert audit == dict.fromkeys(audit, 0)
    assert len(audit) == 6
