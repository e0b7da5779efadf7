from types import SimpleNamespace

import torch

from flawline.training import sharing


def test_training_leaves_busy_cores_alone_and_takes_them_back(monkeypatch):
    clock, threads = SimpleNamespace(now=0.0, spent=0.0), [4]
    monkeypatch.setattr(sharing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(sharing, "_spent_by_others", lambda: clock.spent)
    monkeypatch.setattr(sharing, "os", SimpleNamespace(cpu_count=lambda: 6))
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    cores = sharing.FreeCores()
    for busy_cores in (0, 2.2, 2.7, 6, 0, 4):
        clock.now, clock.spent = clock.now + 2, clock.spent + 2 * busy_cores
        cores.follow()
    cores.close()
    assert threads == [4, 3, 1, 4, 2, 4]
