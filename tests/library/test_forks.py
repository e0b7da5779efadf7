import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

from flawline import FlawlineError, forks


@pytest.fixture(autouse=True)
def two_forks_after_five_items(monkeypatch):
    monkeypatch.setattr(forks, "cores", lambda: 4)
    monkeypatch.setattr(forks, "_WORTH_FORKS", 5)
    yield
    deadline = time.monotonic() + 5
    while multiprocessing.active_children():
        assert time.monotonic() < deadline


def network(tiles):
    return (tile + np.array([0, os.getpid()]) for tile in tiles)


def test_the_work_moves_to_forks_in_order_and_the_network_stays_here():
    def work(network, numbers):
        return [(*output, os.getpid()) for output in network(np.array([number, 0]) for number in numbers)]

    numbers, networks, workers = zip(*forks.map_chunks_in_forks(work, network, range(300)), strict=True)
    assert list(numbers) == list(range(300))
    assert set(networks) == set(workers[:5]) == {os.getpid()}
    assert os.getpid() not in workers[5:]


@pytest.mark.parametrize(
    ("mishap", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(9), FlawlineError)]
)
def test_a_failure_in_a_fork_is_raised_and_skips_nothing(mishap, error):
    def work(_, numbers):
        return [mishap() if number == 100 else number for number in numbers]

    done = []
    with pytest.raises(error):
        done.extend(forks.map_chunks_in_forks(work, network, range(300)))
    assert done == list(range(len(done)))
    assert 5 <= len(done) <= 100
