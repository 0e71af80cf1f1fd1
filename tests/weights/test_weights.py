import pathlib

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from spandrel_extra_arches.architectures.Restormer import Restormer

from eaformer_arch import EAFormer, load
from eaformer_arch.errors import InputError
from eaformer_arch.weights import files as weights_module
from eaformer_arch.weights.files import read_weights
from eaformer_arch.weights.shapes import check_state_shapes, infer_config
from tests.helpers import TINY


def assert_same(state, other):
    torch.testing.assert_close(dict(state), dict(other), atol=0, rtol=0)


def zero_parameters(state):
    return {name: torch.zeros_like(tensor) for name, tensor in state.items()}


@given(
    dim=st.sampled_from([4, 12, 48]),
    num_blocks=st.lists(st.integers(1, 2), min_size=4, max_size=4),
    num_refinement_blocks=st.sampled_from([0, 1, 11]),
    heads=st.lists(st.sampled_from([1, 2, 4]), min_size=4, max_size=4),
    ffn_expansion_factor=st.floats(0.5, 5),
    inp_channels=st.sampled_from([1, 3]),
    LayerNorm_type=st.sampled_from(["WithBias", "BiasFree"]),
    bias=st.booleans(),
    dual_pixel_task=st.booleans(),
    use_dmfef=st.booleans(),
    use_bdca=st.booleans(),
    use_afnm=st.booleans(),
)
def test_the_configuration_follows_from_the_tensors(**config):
    with torch.device("meta"):
        net = EAFormer(out_channels=config["inp_channels"], **config)
    inferred = infer_config(net.state_dict())
    check_state_shapes(net.state_dict(), inferred)
    assert inferred | {"ffn_expansion_factor": config["ffn_expansion_factor"]} == net.config


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"params": state},
        lambda state: {"params": zero_parameters(state), "params_ema": state, "iter": 5},
        lambda state: {"params": {f"module._orig_mod.{name}": tensor for name, tensor in state.items()}},
    ],
)
def test_checkpoint_forms(net, tmp_path, wrap):
    torch.save(wrap(net.state_dict()), tmp_path / "a.pth")
    loaded = load(tmp_path / "a.pth")
    assert_same(loaded.state_dict(), net.state_dict())
    assert loaded.config == net.config


def test_a_key_chooses_between_sets_of_weights(net, tmp_path):
    state = net.state_dict()
    torch.save({"params": state, "params_ema": zero_parameters(state)}, tmp_path / "a.pth")
    assert_same(read_weights(tmp_path / "a.pth", "params").state, state)
    with pytest.raises(InputError, match=r"no weights under parms \(its keys: params, params_ema\)"):
        load(tmp_path / "a.pth", "parms")


@pytest.mark.parametrize("name", ["a.safetensors", "a.pth"])
def test_convert_keeps_the_tensors_and_records_task_and_origin(eaformer, net, weights, name):
    eaformer("convert", weights, "-o", name, "--task", "rain")
    converted = read_weights(name)
    assert_same(converted.state, net.state_dict())
    assert converted.metadata == {"task": "rain", "origin": "net_g.pth"}
    with pytest.raises(InputError, match="--overwrite"):
        eaformer("convert", weights, "-o", name)


def test_converted_weights_stay_described_as_restormers(eaformer):
    torch.save({"params": Restormer(**TINY).state_dict()}, "deraining.pth")
    eaformer("convert", "deraining.pth", "-o", "once.safetensors")
    eaformer("convert", "once.safetensors", "-o", "twice.safetensors")
    assert (
        "Restormer's weights (deraining.pth)"
        in eaformer("inspect", "twice.safetensors", "--size", "8x8").output
    )


def test_a_bundled_name_loads_half_precision_storage_as_float32(
    eaformer, net, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(weights_module, "BUNDLED_DIRECTORY", tmp_path / "models")
    eaformer("convert", weights, "-o", "models/snow.safetensors", "--half")
    assert_same(load("snow").state_dict(), net.half().float().state_dict())
    with pytest.raises(InputError, match=r"snwo: no such weights file \(models by name: snow, restormer/"):
        load("snwo")


def test_weights_too_large_for_half_precision_are_not_written(eaformer, net, tmp_path):
    net.stem.weight.data[0] = 1e6
    torch.save(net.state_dict(), "a.pth")
    with pytest.raises(InputError, match=r"stem\.weight"):
        eaformer("convert", "a.pth", "-o", "a.safetensors", "--half")
    assert not (tmp_path / "a.safetensors").exists()


def test_pickled_code_is_not_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save({"params": Toucher()}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="objects besides tensors"):
        load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda state: b"", "not a weights file"),
        (lambda state: b"<!DOCTYPE html><title>Sign in</title>", "not a weights file"),
        (lambda state: safetensors.torch.save(state)[:-9], "not a weights file"),
        (lambda state: safetensors.torch.save(state, {"eaformer_version": "2"}), "format version 2"),
        (lambda state: torch.ones(3), "contains a Tensor"),
        (lambda state: {"iter": 3, "optimizers": []}, "is a training state"),
        (lambda state: torch.nn.Linear(2, 2).state_dict(), "neither an EAFormer nor a Restormer"),
        (lambda state: dict(list(state.items())[:-1]), "output.weight' is missing"),
        (lambda state: state | {"joins.1.weight": torch.ones(2)}, "joins.1.weight has shape"),
        (lambda state: state | {"stem.weight": state["stem.weight"] / 0}, "stem.weight .* not finite"),
    ],
)
def test_other_files_get_one_line_that_names_them(net, tmp_path, content, message):
    path = tmp_path / "other.pth"
    made = content(net.state_dict())
    path.write_bytes(made) if isinstance(made, bytes) else torch.save(made, path)
    with pytest.raises(InputError, match=f"other.pth: .*{message}") as raised:
        load(path)
    assert "\n" not in str(raised.value)
