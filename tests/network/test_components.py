"""No component gives another result without gradients than with them."""

import copy
import warnings
from itertools import count

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from eaformer_arch import BDCA, DMFEF, EAFormer, register_part, restore
from eaformer_arch.network import strip_size
from eaformer_arch.network.cost import count_multiply_adds, estimate_inference_bytes
from eaformer_arch.network.precision import autocast
from tests.helpers import TINY, randomise

COMPONENT_TYPES = ["edge_filter", "bottleneck_attention", "navigator"]
SMALL = TINY | {"dim": 4, "num_blocks": [1, 0, 0, 1], "num_refinement_blocks": 0}
NAMES = (f"custom{number}" for number in count())


def depthwise(dim, size, dilation=1, **more):
    return nn.Conv2d(dim, dim, size, padding=size // 2 * dilation, dilation=dilation, groups=dim, **more)


def apply(layer, x):
    return layer(x)


# Each component's layer, how it calls the layer, and its receptive-field radius if that is finite.
VARIANTS = {
    "pointwise": (lambda dim: depthwise(dim, 1), apply, 0),
    "wide": (lambda dim: depthwise(dim, 7), apply, 3),
    "dilated": (lambda dim: depthwise(dim, 3, 4), apply, 4),
    "far": (lambda dim: depthwise(dim, 3, 30), apply, 30),
    "reflecting": (lambda dim: depthwise(dim, 3, padding_mode="reflect"), apply, 1),
    "in place": (lambda dim: depthwise(dim, 3), lambda layer, x: layer(x.mul_(2)), 1),
    "one-sided": (nn.Identity, lambda _, x: F.pad(x, (0, 0, 2, -2)), 2),
    "circular": (lambda dim: depthwise(dim, 3, padding_mode="circular"), apply, None),
    "global": (nn.Identity, lambda _, x: x * x.mean((2, 3), keepdim=True).sigmoid(), None),
    "normalised": (lambda dim: nn.GroupNorm(1, dim), apply, None),
    "strided": (
        nn.Identity,
        lambda _, x: F.interpolate(x[..., ::2, ::2], scale_factor=2)[..., : x.shape[2], : x.shape[3]],
        None,
    ),
    "positional": (nn.Identity, lambda _, x: x + torch.linspace(0, 1, x.shape[3]), None),
    "built-in": (lambda dim: nn.Sequential(DMFEF(dim), DMFEF(dim)), apply, 2),
}


def build_network(component_type, layer, call=apply, halo=None):
    class Component(nn.Module):
        def __init__(self, dim):
            super().__init__()
            self.layer, self.halo, self.shapes = layer(dim), halo, []

        def forward(self, x, image=None):
            self.shapes.append(x.shape[2:])
            return call(self.layer, x) if image is None else call(self.layer, x + image[:, :1])

    register_part(component_type, name := next(NAMES))(Component)
    return randomise(EAFormer(**SMALL, **{component_type: name})).double().eval()


def assert_same_without_gradients(net, shape=(2, 3, 48, 80), tile_size=(24, 5)):
    image = torch.rand(shape, dtype=torch.float64)
    expected = net(image)
    with torch.no_grad(), strip_size(*tile_size):
        torch.testing.assert_close(net(image), expected, rtol=1e-9, atol=1e-9)


def check_component(component_type, variant, halo):
    layer, call, radius = VARIANTS[variant]
    if halo is not None and (radius is None or halo < radius):
        with pytest.raises(ValueError, match=f"{component_type} 'custom.*halo = {halo}"):
            build_network(component_type, layer, call, halo)
        return
    tile_size = (24, 8) if component_type == "bottleneck_attention" else (24, 20)
    with warnings.catch_warnings(action="error"):
        assert_same_without_gradients(
            build_network(component_type, layer, call, halo), (1, 3, 32, 80), tile_size
        )


@settings(max_examples=30)
@example("navigator", "in place", 1)
@example("edge_filter", "in place", 1)
@example("bottleneck_attention", "wide", 3)
@given(st.sampled_from(COMPONENT_TYPES), st.sampled_from(list(VARIANTS)), st.none() | st.integers(0, 5))
def test_any_component_gives_the_result_with_gradients_or_is_rejected(component_type, variant, halo):
    check_component(component_type, variant, halo)


@pytest.mark.parametrize("variant", [variant for variant, (*_, radius) in VARIANTS.items() if radius != 0])
def test_a_halo_that_is_just_too_small_is_rejected(variant):
    check_component("edge_filter", variant, (VARIANTS[variant][2] or 9) - 1)


@pytest.mark.parametrize("halo", [-1, 1.5, "3", True])
def test_a_halo_is_an_integer(halo):
    with pytest.raises(ValueError, match="an integer"):
        build_network("edge_filter", nn.Identity, halo=halo)


def test_a_layer_that_starts_at_zero_hides_nothing():
    def layer(dim):
        conv = depthwise(dim, 7, bias=False)
        nn.init.zeros_(conv.weight)
        return conv

    with pytest.raises(ValueError, match="halo = 1"):
        build_network("edge_filter", layer, halo=1)


@pytest.mark.parametrize("component_type", COMPONENT_TYPES)
@pytest.mark.parametrize("halo", [None, 1])
@torch.no_grad()
def test_only_a_component_with_a_halo_runs_in_tiles(component_type, halo):
    net = build_network(component_type, lambda dim: depthwise(dim, 3), halo=halo)
    with strip_size(64, 8):
        net(torch.rand(1, 3, 8, 160).double())
    last = next(module for module in net.modules() if hasattr(module, "shapes")).shapes[-1]
    assert last[1] < 12 if halo else last[1] == 20 * last[0]


def test_a_radius_that_shows_only_on_a_large_image_is_caught_there():
    net = build_network("edge_filter", lambda dim: depthwise(dim, 3, 150), halo=1)
    with pytest.warns(UserWarning, match="exceeds halo=1"):
        assert_same_without_gradients(net, (1, 3, 8, 200), (8, 100))


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    net = build_network("edge_filter", nn.BatchNorm2d, halo=0).train(training)
    assert_same_without_gradients(net, (2, 3, 16, 24), (16, 12))


def test_restore_turns_dropout_off_and_on_again():
    net, image = build_network("edge_filter", lambda dim: nn.Dropout()).float().train(), torch.rand(3, 16, 16)
    first = restore(net, image)
    assert all(module.training for module in net.modules()) and first.equal(restore(net.eval(), image))


def test_checkpointing_repeats_a_components_dropout():
    net, image = (
        build_network("edge_filter", lambda dim: nn.Dropout()).train(),
        torch.rand(1, 3, 16, 16).double(),
    )
    gradients = []
    for enabled in (False, True):
        net.set_gradient_checkpointing(enabled)
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(net(image).sum(), net.stem.weight))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "name",
    [
        "encoders.0.0.edge_filter",
        "encoders.0.0.edge_filter.pointwise",
        "encoders.0.0.feed_forward",
        "encoders.0.0",
    ],
)
def test_a_module_replaced_after_building(name):
    net = EAFormer(**SMALL)
    net.set_submodule(name, depthwise(4, 7))
    assert_same_without_gradients(randomise(copy.deepcopy(net)).double(), (1, 3, 16, 24), (8, 8))
    sizes = 3000, 4000, torch.device("cpu")
    assert estimate_inference_bytes(net, *sizes) > 5 * estimate_inference_bytes(EAFormer(**SMALL), *sizes)


def test_built_in_modules_inside_a_component_run_as_they_were_changed():
    def layer(dim):
        attention = BDCA(dim)
        attention.first.query.depthwise = attention.second.key.depthwise = depthwise(dim, 5)
        return attention

    net, image = build_network("bottleneck_attention", layer).float(), torch.rand(1, 3, 24, 24)
    with autocast(image.device, torch.bfloat16):
        expected = net(image)
        with torch.no_grad():
            torch.testing.assert_close(net(image), expected, rtol=0, atol=2e-2)


@torch.no_grad()
def test_a_hook_gets_a_components_whole_features_once():
    net, seen = build_network("edge_filter", lambda dim: depthwise(dim, 3), halo=1), []
    net.encoders[0][0].edge_filter.register_forward_hook(lambda *values: seen.append(values[2].shape))
    with strip_size(8, 8):
        net(torch.rand(1, 3, 16, 24).double())
    assert seen == [(1, 4, 16, 24)]


@pytest.mark.parametrize("halo", [None, 1])
def test_a_block_with_components_compiles_as_one_graph(halo):
    block = build_network("edge_filter", lambda dim: depthwise(dim, 3), halo=halo).encoders[0][0]
    x = torch.rand(1, 4, 8, 8).double()
    torch.testing.assert_close(torch.compile(block, backend="eager", fullgraph=True)(x), block(x))


def test_a_component_gets_the_arguments_that_it_names_and_is_counted():
    @register_part("navigator", name := next(NAMES))
    class Recording(nn.Module):
        def __init__(self, dim, heads, image_channels):
            super().__init__()
            self.arguments, self.mix = (dim, heads, image_channels), nn.Conv2d(dim, dim, 1)

        def forward(self, x, image):
            return self.mix(x)

    net = EAFormer(**SMALL, navigator=name)
    assert [component.arguments for component in net.navigators] == [(8, 2, 3), (16, 2, 3), (32, 4, 3)]
    with_it, without = (count_multiply_adds(n, 16, 16) for n in (net, EAFormer(**SMALL, use_afnm=False)))
    assert with_it.convolutions - without.convolutions == 3 * 8 * 8 * 64


def test_a_result_of_another_shape_is_rejected():
    with pytest.raises(ValueError, match="must return its input's shape"):
        build_network("navigator", lambda dim: nn.AdaptiveAvgPool2d(1))(torch.rand(1, 3, 16, 16).double())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_filter": "ebc"}, "one of dmfef, ecb.*--import"),
        ({"navigator": None}, "for none, use use_afnm"),
        ({"edge_filter": "ecb", "use_dmfef": False}, "disables that component"),
    ],
)
def test_wrong_choices_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        EAFormer(**SMALL, **arguments)


@pytest.mark.parametrize(
    ("component_type", "name"), [("filter", "a"), ("navigator", "a.b"), ("navigator", "afnm")]
)
def test_wrong_registrations_are_rejected(component_type, name):
    with pytest.raises(ValueError, match=r"slot must|name must|already"):
        register_part(component_type, name)(nn.Identity)


def test_channel_attention_by_name_is_ablation_b():
    EAFormer(**SMALL, bottleneck_attention="channel").load_state_dict(
        EAFormer(**SMALL, use_bdca=False).state_dict()
    )
    assert not isinstance(EAFormer(**SMALL, bottleneck_attention="channel").bottleneck[0].attention, BDCA)
