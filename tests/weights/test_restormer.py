import pytest
import torch
from spandrel_extra_arches.architectures.Restormer import Restormer

from eaformer_arch import EAFormer, load
from eaformer_arch.errors import InputError
from eaformer_arch.weights.files import read_weights
from tests.helpers import TINY, randomise

VARIANTS = {
    "with bias": {},
    "bias-free": {"LayerNorm_type": "BiasFree"},
    "grey": {"inp_channels": 1, "out_channels": 1, "LayerNorm_type": "BiasFree"},
    "dual-pixel": {"inp_channels": 6, "dual_pixel_task": True},
    "convolution biases": {"bias": True, "inp_channels": 6, "dual_pixel_task": True},
    "odd width": {"dim": 10, "ffn_expansion_factor": 1.7, "num_blocks": [2, 1, 1, 2]},
    "published width": {"dim": 48, "heads": [1, 2, 4, 8]},
}


def save_restormer(directory, **arguments):
    restormer = randomise(Restormer(**TINY | arguments))
    torch.save({"params": restormer.state_dict()}, directory / "deraining.pth")
    return restormer, directory / "deraining.pth"


@pytest.mark.parametrize("variant", VARIANTS)
def test_conversion_has_restormers_output(tmp_path, caplog, variant):
    restormer, path = save_restormer(tmp_path, **VARIANTS[variant])
    net = load(path)
    image = torch.rand(2, net.config["inp_channels"], 24, 40, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(net(image), restormer(image), atol=1e-5, rtol=0)
    assert "Restormer's weights" in caplog.text
    EAFormer(**TINY | VARIANTS[variant]).load_state_dict(net.state_dict())


@pytest.mark.parametrize("variant", list(VARIANTS)[:-1])
def test_conversion_trains_with_every_parameter_alive(tmp_path, variant):
    net = load(save_restormer(tmp_path, **VARIANTS[variant])[1]).train()
    optimiser = torch.optim.AdamW(net.parameters(), lr=1e-3, weight_decay=0)
    image = torch.rand(2, net.config["inp_channels"], 32, 32, generator=torch.Generator().manual_seed(0))
    for _ in range(2):
        optimiser.zero_grad()
        net(image).square().mean().backward()
        optimiser.step()
    # Row by row, so that a dead hidden channel or edge operator shows too.
    dead = [name for name, p in net.named_parameters() if not p.grad.reshape(len(p), -1).any(1).all()]
    assert dead == []


def test_conversion_is_repeatable_and_leaves_the_random_state_alone(tmp_path):
    _, path = save_restormer(tmp_path)
    before = torch.get_rng_state()
    first = load(path).state_dict()
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    torch.testing.assert_close(read_weights(path).state, dict(first), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("latent.0.attn.qkv.weight"), "is missing"),
        (lambda state: state.pop("latent.0.ffn.dwconv.weight"), "is missing"),
        (
            lambda state: state.update({"fre1.rate.weight": torch.ones(2)}),
            "fre1.rate.weight belongs to no layer",
        ),
    ],
)
def test_a_network_that_only_resembles_restormer_is_rejected(tmp_path, change, message):
    restormer, path = save_restormer(tmp_path)
    state = restormer.state_dict()
    change(state)
    torch.save(state, path)
    with pytest.raises(InputError, match=message):
        load(path)
