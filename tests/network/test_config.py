"""The record of the arguments, and the limits on a network's size."""

import inspect
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from eaformer_arch.network import EAFormer, NetworkConfig
from eaformer_arch.network.config import estimate_parameters
from tests.helpers import TINY


def test_the_record_holds_every_argument_as_plain_data():
    config = EAFormer(**TINY | {"heads": (1, 2, 2, 4)}).config
    assert list(config) == list(NetworkConfig.__annotations__) == list(inspect.signature(EAFormer).parameters)
    assert json.loads(json.dumps(config)) == config == EAFormer(**config).config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": 4800}, "dim 4800 .* limit is 500 million"),
        ({"dim": 2 * 10**400}, "dim is too large"),
        ({"dim": 2, "heads": [1] * 4, "num_blocks": [1, 1, 1, 10**6]}, "limit is 500$"),
        ({"num_refinement_blocks": 461}, "501 blocks"),
        ({"ffn_expansion_factor": 1e4}, "limit is 500 million"),
        ({"ffn_expansion_factor": 1e300}, "ffn_expansion_factor"),
        ({"inp_channels": 10**7, "out_channels": 10**7}, "limit is 500 million"),
    ],
)
def test_too_large_a_network_is_refused_before_anything_is_allocated(monkeypatch, arguments, message):
    monkeypatch.setattr(torch, "empty", lambda *_, **__: pytest.fail("allocated"))
    with pytest.raises(ValueError, match=message):
        EAFormer(**arguments)


@settings(max_examples=10)
@given(
    st.fixed_dictionaries(
        {
            "num_blocks": st.lists(st.integers(0, 2), min_size=4, max_size=4),
            "num_refinement_blocks": st.integers(0, 2),
            "ffn_expansion_factor": st.floats(0.5, 8),
        }
        | dict.fromkeys(["use_dmfef", "use_bdca", "use_afnm", "bias"], st.booleans())
    )
)
def test_the_estimate_is_close_for_networks_near_the_limit(arguments):
    with torch.device("meta"):
        net = EAFormer(dim=192, **arguments)
    assert estimate_parameters(net.config) == pytest.approx(
        sum(p.numel() for p in net.parameters()), rel=0.02
    )
