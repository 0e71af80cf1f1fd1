"""A backend never ignores a modification. A hook gets the full features, and they are never overwritten."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from eaformer_arch import EAFormer, register_part, restore
from eaformer_arch.network import AFNM, DMFEF, strip_size
from eaformer_arch.network.backends.signatures import find_unmodified
from tests.helpers import TINY, Operations, randomise


def collect_features(run, register):
    """Return what the hook holds after the call has ended."""
    tensors = []

    def store_tensors(module, *values):
        flat = [x for value in values for x in (value if isinstance(value, tuple) else [value])]
        tensors.extend(x for x in flat if isinstance(x, torch.Tensor))

    with register(store_tensors):
        run()
    assert tensors
    return tensors


def assert_same_without_gradients(run, register):
    expected = collect_features(run, register)
    with torch.no_grad(), strip_size(8, 8):
        torch.testing.assert_close(collect_features(run, register), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["register_forward_hook", "register_forward_pre_hook"])
@pytest.mark.parametrize(
    "name",
    [
        "stem",
        "encoders.0.0",
        "refinement",
        "downsamplers.1",
        "upsamplers.0",
        "joins.0",
        "bottleneck.0.attention",
        "decoders.0.0.edge_filter",
        "refinement.0.feed_forward.value",
        "navigators.0",
    ],
)
def test_a_hook_on_one_module(net, name, method):
    image = torch.rand(2, 3, 24, 32)
    assert_same_without_gradients(lambda: net(image), getattr(net.get_submodule(name), method))


def test_a_hook_on_every_module(net):
    image = torch.rand(1, 3, 24, 32)
    assert_same_without_gradients(lambda: net(image), register_module_forward_hook)


def test_a_hook_inside_a_module_that_is_used_alone():
    module, x = randomise(AFNM(3)), torch.rand(1, 3, 24, 32)
    assert_same_without_gradients(lambda: module(x, x), module.low_unit.gate.register_forward_hook)


def test_a_hook_during_restore(net):
    image, register = torch.rand(24, 32, 3), net.encoders[0][0].register_forward_hook
    expected = collect_features(lambda: net(image.permute(2, 0, 1)[None]), register)
    with strip_size(8, 8):
        actual = collect_features(lambda: restore(net, image.numpy(), device="cpu"), register)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def patch_forward(net):
    module = net.refinement[0].feed_forward
    module.forward = lambda x, forward=module.forward: forward(x) - x.mean((2, 3), keepdim=True)


def dilate_depthwise(net):
    layer = net.refinement[0].edge_filter.depthwise
    layer.dilation = layer.padding = 3, 3


def replace_depthwise(net):
    net.refinement[0].edge_filter.depthwise = nn.Conv2d(16, 16, 5, padding=2)


def add_bias(net):
    net.refinement[0].edge_filter.depthwise.bias = nn.Parameter(torch.ones(16))


def change_stencils(net):
    net.refinement[0].edge_filter.stencils[1, 1, 1] = 9


def share_a_module(net):
    net.refinement[0].attention = net.decoders[0][0].attention


def pad_circularly(net):
    net.downsamplers[0].padding_mode = net.navigators[0].low_unit.gate.depthwise.padding_mode = "circular"


def modify_skip_in_place(net):
    net.requires_grad_(False).downsamplers[0] = nn.Sequential(nn.ReLU(inplace=True), net.downsamplers[0])


def parametrize_weight(net):
    layer = net.bottleneck[0].attention.first.value.pointwise
    nn.utils.parametrize.register_parametrization(layer, "weight", nn.ReLU())


def repeat_block(net):
    net.encoders[0].append(net.encoders[0][0])


def replace_stage(net):
    net.encoders[0] = nn.Conv2d(8, 8, 5, padding=2)


def append_block(net):
    net.encoders[0].append(nn.GroupNorm(1, 8))


@pytest.mark.parametrize("with_gradients", [False, True])
@pytest.mark.parametrize(
    "modify",
    [
        *(patch_forward, dilate_depthwise, replace_depthwise, add_bias, change_stencils, share_a_module),
        *(
            pad_circularly,
            modify_skip_in_place,
            parametrize_weight,
            append_block,
            repeat_block,
            replace_stage,
        ),
    ],
)
def test_no_modification_is_ignored(net, monkeypatch, modify, with_gradients):
    image = torch.rand(1, 3, 24, 32)
    original = net(image)
    modify(net)
    with torch.set_grad_enabled(with_gradients), strip_size(8, 16):
        actual = net(image)
        monkeypatch.setenv("EAFORMER_BACKEND", "eager")
        expected = net(image)
    assert (expected - original).abs().max() > 2e-5
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-6)


@torch.no_grad()
def test_a_patched_class_is_not_ignored(net, monkeypatch):
    image = torch.rand(1, 3, 16, 16)
    original = net(image)
    monkeypatch.setattr(DMFEF, "forward", lambda self, x: x)
    assert (net(image) - original).abs().max() > 1e-3


@torch.no_grad()
def test_the_rest_of_a_modified_network_still_runs_in_tiles(net):
    replace_depthwise(net)
    counts = []
    for size in 64, 8:
        with strip_size(size, size), Operations() as operations:
            net(torch.rand(1, 3, 16, 16))
        counts.append(operations.counts["convolution"])
    assert counts[1] > 1.5 * counts[0]


def test_copies_are_as_unmodified_as_the_original(net):
    for duplicate in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net.double().eval():
        assert all(map(find_unmodified(duplicate, duplicate._signature).get, duplicate.children()))


@torch.no_grad()
def test_a_built_in_type_that_user_code_builds_is_called_as_written(monkeypatch):
    def build_filter(dim):
        module = DMFEF(dim)
        module.depthwise.dilation = module.depthwise.padding = 2, 2
        return module

    class Subclass(EAFormer):
        def build_component(self, component_type, dim, *arguments):
            is_filter = component_type == "edge_filter"
            return (
                build_filter(dim) if is_filter else super().build_component(component_type, dim, *arguments)
            )

    register_part("edge_filter", "dilated")(build_filter)
    nets, image = (
        [randomise(EAFormer(**TINY, edge_filter="dilated")), randomise(Subclass(**TINY))],
        torch.rand(1, 3, 16, 16),
    )
    actual = [net(image) for net in nets]
    monkeypatch.setenv("EAFORMER_BACKEND", "eager")
    torch.testing.assert_close(actual, [net(image) for net in nets])


def test_a_data_parallel_replica_runs(net):
    replicas = {module: module._replicate_for_data_parallel() for module in net.modules()}
    for module, replica in replicas.items():
        replica._modules.update({name: replicas.get(child) for name, child in module._modules.items()})
        vars(replica).update(module._parameters)
    image = torch.rand(1, 3, 8, 8)
    torch.testing.assert_close(replicas[net](image), net(image))


def test_a_backward_hook_fires(net):
    calls = []
    net.refinement[0].attention.output.register_full_backward_hook(lambda *_: calls.append(1))
    net(torch.rand(1, 3, 8, 8)).sum().backward()
    assert calls == [1]
