import pytest
import torch
from torch.nn import functional

from kgd.backends import kernels
from kgd.backends.kernels import GRUStep, PickAndTotal, dropout, linear
from kgd.recurrence import PlainKernels


@pytest.mark.parametrize("with_bias", [False, True])
def test_a_large_product_and_its_gradients_are_pytorchs(with_bias):
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(3, 200, 14), (5, 7), (5,)][: 2 + with_bias]]
    arguments, weights = [leaves[0][..., ::2], *leaves[1:]], torch.randn(3, 200, 5)
    ours, theirs = linear(*arguments), functional.linear(*arguments)
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(result, leaves, weights) for result in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_handwritten_gradients_are_the_numerical_ones():
    torch.manual_seed(0)
    first, second, state = (torch.randn(2, size, dtype=torch.double, requires_grad=True) for size in (9, 9, 3))
    assert torch.autograd.gradcheck(GRUStep.apply, (first, second, state))
    assert torch.autograd.gradcheck(PickAndTotal.apply, (first, torch.tensor([[4], [0]])))


def test_they_give_what_a_checkpoints_own_code_does():
    torch.manual_seed(0)
    step, picked = (
        (torch.randn(2, 9), torch.randn(2, 9), torch.randn(2, 3)),
        (torch.randn(2, 9), torch.tensor([[4], [0]])),
    )
    torch.testing.assert_close(kernels.gru_step(*step), PlainKernels.gru_step(*step))
    torch.testing.assert_close(kernels.pick_and_total(*picked), PlainKernels.pick_and_total(*picked))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = dropout(torch.ones(100_000), 0.2)
    assert kept.unique().tolist() == [0, 1.25]
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
