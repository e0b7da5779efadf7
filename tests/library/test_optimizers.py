import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from flawline.recipes import RECIPES
from flawline.training.optimizers import make_optimizer, orthogonalised

MUON = replace(RECIPES["fast"], optimizer="muon")


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Conv2d(32, 1, 1)).to(memory_format=torch.channels_last)


def losses(net, optimizer, steps):
    images = torch.randn(8, 16, 5, 5, generator=torch.Generator().manual_seed(1))
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := (net(images) - images[:, :1, :3, :3]).square().mean()).backward()
        optimizer.step()
        yield loss.item()


@given(st.integers(2, 40), st.integers(2, 40), st.sampled_from([1e-3, 1, 1e4]))
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(rows, columns, size):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    evened = left.T @ orthogonalised(left * size * torch.linspace(1, 0.1, len(right)) @ right) @ right.T
    assert evened.numpy() == pytest.approx(evened.diag().diag().numpy(), abs=0.01)
    assert 0.6 < evened.diag().min() <= evened.diag().max() < 1.3


def test_a_gradient_of_zero_stays_zero():
    assert not orthogonalised(torch.zeros(16, 32)).any()


def test_muon_trains_every_weight():
    net, before = layers(), layers()
    first, *_, last = losses(net, make_optimizer(net, MUON), 100)
    assert last < first / 10
    assert all((ours - old).abs().max() > 0.01 for ours, old in zip(net.parameters(), before.parameters(), strict=True))


def test_muon_goes_on_from_a_checkpoint_as_if_it_had_never_stopped():
    net = layers()
    list(losses(net, optimizer := make_optimizer(net, MUON), 5))
    twin = copy.deepcopy(net)
    (resumed := make_optimizer(twin, MUON)).load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert list(losses(twin, resumed, 5)) == list(losses(net, optimizer, 5))
