"""With weights, `network_g` needs only its type."""

import pytest
import torch

from eaformer_arch import EAFormer, load
from tests.helpers import TINY
from tests.training.options import support

TYPE_ONLY = "network_g={type: EAFormer}"
WEIGHTS = "path:pretrain_network_g=weights.pth"


@pytest.fixture
def gray_net():
    net = EAFormer(**TINY, inp_channels=1, out_channels=1, use_afnm=False)
    torch.save({"params": net.state_dict()}, "weights.pth")
    return net


@pytest.mark.parametrize("how", [{}, {"options": support.TEST, "is_train": False}], ids=["train", "test"])
def test_the_shape_and_the_colour_come_from_the_weights(gray_net, how):
    options = support.load_test_options(TYPE_ONLY, WEIGHTS, **how)
    assert options["network_g"].pop("type") == "EAFormer"
    assert EAFormer(**options["network_g"]).config == gray_net.config
    assert {dataset["color"] for dataset in options["datasets"].values()} == {"gray"}


def test_a_conflict_names_the_arguments(gray_net):
    assert support.get_error_message(WEIGHTS, "network_g:dim=16", "network_g:use_afnm=true").splitlines()[
        1:
    ] == [
        "  network_g:dim: is 16, but weights.pth has 8; remove it",
        "  network_g:use_afnm: is True, but weights.pth has False; remove it",
    ]


def test_a_factor_that_rounds_to_the_same_widths_is_no_conflict(gray_net):
    network = support.load_test_options(WEIGHTS, "network_g:ffn_expansion_factor=2.661")["network_g"]
    assert network["ffn_expansion_factor"] == 2.661


def test_without_strict_loading_the_network_stays_as_written(gray_net):
    assert (
        support.load_test_options(WEIGHTS, "path:strict_load_g=false")["network_g"]
        == support.TRAIN["network_g"]
    )


def test_a_bundled_model_gives_its_shape_by_name():
    network = support.load_test_options(TYPE_ONLY, "path:pretrain_network_g=denoise")["network_g"]
    del network["type"]
    assert EAFormer(**network).config == load("denoise").config
