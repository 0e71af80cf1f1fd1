import copy

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from eaformer_arch.network import AFNM, BDCA, DMFEF, EAFormer
from eaformer_arch.network.cost import count_multiply_adds
from eaformer_arch.training.model.memory import saved_bytes
from tests.helpers import TINY, randomise
from tests.network import reference


def test_default_network_has_the_papers_size():
    with torch.device("meta"):
        net = EAFormer()
    assert sum(p.numel() for p in net.parameters()) == pytest.approx(35.87e6, rel=0.005)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (8, 1000), (9, 2)])
def test_any_size_comes_back_finite_and_trains(size):
    net, image = randomise(EAFormer(**TINY)), torch.rand(1, 3, *size)
    restored = net(image)
    restored.sum().backward()
    assert restored.shape == image.shape
    assert restored.isfinite().all()
    assert all(p.grad.isfinite().all() for p in net.parameters())


@pytest.mark.parametrize("norm", ["WithBias", "BiasFree"])
def test_a_black_image_gives_finite_gradients(norm):
    net = EAFormer(**TINY, LayerNorm_type=norm)
    (net(torch.zeros(1, 3, 16, 16)) - 0.5).abs().mean().backward()
    assert all(p.grad.isfinite().all() for p in net.parameters())


def test_every_parameter_has_a_gradient_by_the_third_step():
    torch.manual_seed(0)
    net = EAFormer(**TINY)
    optimiser = torch.optim.AdamW(net.parameters(), 3e-4)
    for _ in range(3):
        optimiser.zero_grad()
        (net(torch.rand(2, 3, 32, 32)) - torch.rand(2, 3, 32, 32)).abs().mean().backward()
        optimiser.step()
    assert [name for name, p in net.named_parameters() if not p.grad.any()] == []


def test_an_image_does_not_depend_on_its_batch_mates():
    net, images = randomise(EAFormer(**TINY)), torch.rand(3, 3, 20, 28)
    images[1:] *= 5
    torch.testing.assert_close(net(images)[:1], net(images[:1]), rtol=0, atol=1e-5)


def test_checkpointing_keeps_the_gradients_and_saves_far_less():
    def gradients_and_saved_bytes(net):
        gradients = torch.autograd.grad(net(image).square().mean(), list(net.parameters()))
        return gradients, saved_bytes(net, lambda: net(image))

    plain, image = randomise(EAFormer(**TINY)), torch.rand(1, 3, 64, 64)
    lean = copy.deepcopy(plain)
    lean.set_gradient_checkpointing()
    (expected, full), (actual, kept) = gradients_and_saved_bytes(plain), gradients_and_saved_bytes(lean)
    torch.testing.assert_close(actual, expected)
    assert kept < full / 5


@pytest.mark.parametrize("changes", [{}, {"use_bdca": False}])
def test_convolution_count_matches_the_plain_equations(changes):
    net = EAFormer(**TINY | changes, use_dmfef=False)
    with FlopCounterMode(display=False) as counter:
        reference.eaformer(reference.weights_of(net), torch.rand(1, 3, 60, 64))
    expected = counter.get_flop_counts()["Global"][torch.ops.aten.convolution] / 2
    counted = count_multiply_adds(net, 60, 64)
    assert counted.convolutions == pytest.approx(expected, rel=1e-3)
    assert counted.total > counted.convolutions


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dim", 7),
        ("dim", "48"),
        ("inp_channels", 0),
        ("inp_channels", 6),
        ("num_blocks", [1, 1, 1]),
        ("num_blocks", [1, -1, 1, 1]),
        ("num_refinement_blocks", 1.5),
        ("heads", [3, 2, 4, 8]),
        ("ffn_expansion_factor", 0),
        ("ffn_expansion_factor", float("nan")),
        ("LayerNorm_type", "biasfree"),
        ("bias", "false"),
        ("use_afnm", None),
        ("num_block", [1, 1, 1, 1]),
    ],
)
def test_a_wrong_argument_is_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        EAFormer(**TINY | {name: value})


@pytest.mark.parametrize(
    ("build", "name"),
    [(lambda: DMFEF(0), "dim"), (lambda: BDCA(8, 3), "heads"), (lambda: AFNM(8, 0), "image_channels")],
)
def test_modules_alone_refuse_wrong_arguments(build, name):
    with pytest.raises(ValueError, match=name):
        build()


@pytest.mark.parametrize(
    "image", [torch.rand(1, 1, 8, 8), torch.rand(3, 8, 8), torch.zeros(1, 3, 8, 8, dtype=torch.uint8)]
)
def test_a_wrong_input_is_refused(image):
    with pytest.raises(ValueError, match="N×3×H×W"):
        EAFormer(**TINY)(image)
