import pytest
import torch

from eaformer_arch.network import AFNM, BDCA, DMFEF, EAFormer
from eaformer_arch.network.backends.operators import fold_dmfef
from eaformer_arch.network.model import apply_low_pass
from tests.helpers import TINY, randomise
from tests.network import reference


def assert_same_outputs_and_gradients(module, equations, *shapes):
    torch.manual_seed(0)
    module = randomise(module).double()
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    actual, expected = module(*inputs), equations(reference.weights_of(module), *inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)

    direction, leaves = torch.randn_like(expected), [*inputs, *module.parameters()]
    gradients = [torch.autograd.grad(output, leaves, direction) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-9)
    with torch.no_grad():
        first = module(*(x[:1] for x in inputs))
    torch.testing.assert_close(first, expected[:1], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("bias", [False, True])
def test_dmfef(bias):
    assert_same_outputs_and_gradients(DMFEF(6, bias), reference.dmfef, (2, 6, 7, 5))


@pytest.mark.parametrize(("heads", "bias"), [(1, False), (3, True)])
def test_bdca(heads, bias):
    assert_same_outputs_and_gradients(BDCA(12, heads, bias), reference.bdca, (2, 12, 5, 9))


@pytest.mark.parametrize("size", [(6, 9), (7, 4), (1, 1)])
def test_afnm(size):
    assert_same_outputs_and_gradients(AFNM(10), reference.afnm, (2, 10, *size), (2, 3, 20, 27))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"LayerNorm_type": "BiasFree", "inp_channels": 1, "out_channels": 1},
        {"bias": True, "dual_pixel_task": True, "inp_channels": 6, "num_blocks": [2, 0, 1, 1]},
        {"use_dmfef": False},
        {"use_bdca": False},
        {"use_afnm": False},
    ],
    ids=str,
)
def test_whole_network(changes):
    shape = (2, changes.get("inp_channels", 3), 19, 26)
    assert_same_outputs_and_gradients(EAFormer(**TINY | changes), reference.eaformer, shape)


def test_low_pass_holds_on_a_long_axis_in_float32():
    x, cutoffs = torch.randn(1, 2, 3, 2501), torch.tensor([[0.7, 0.3]])
    with torch.no_grad():
        actual = apply_low_pass(x, cutoffs)
    expected = reference.low_band(x.double(), cutoffs.double())
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=5e-5)


def test_edge_operators_and_the_identity_span_every_3x3_kernel():
    module = DMFEF(10)
    with torch.no_grad():
        module.alpha.copy_(torch.eye(10)[:9])
        module.beta[0] = torch.eye(10)[9]
    assert torch.linalg.matrix_rank(fold_dmfef([module])[module][0].flatten(1)) == 9
