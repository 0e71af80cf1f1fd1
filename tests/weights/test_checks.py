"""Weights are checked before they are trusted, and writing them loses nothing."""

import resource
import signal
import zipfile
from pathlib import Path

import pytest
import safetensors
import torch

from eaformer_arch import EAFormer, load
from eaformer_arch.errors import InputError, WeightsError, WriteError
from eaformer_arch.weights import containers
from eaformer_arch.weights.containers import CorruptFileError, read_pth
from eaformer_arch.weights.files import read_weights
from tests.helpers import TINY
from tests.inference.image_files import write_file


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
@pytest.mark.parametrize(
    "corrupt_file", [lambda chunk: bytes(len(chunk)), lambda chunk: bytes([chunk[0] ^ 1]) + chunk[1:]]
)
def test_corruption_inside_a_tensor_fails_the_checksum(eaformer, net, weights, name, corrupt_file):
    eaformer("convert", weights, "-o", name)
    chunk = net.stem.weight.detach().numpy().tobytes()[64:256]
    Path(name).write_bytes(Path(name).read_bytes().replace(chunk, corrupt_file(chunk)))
    write_file("a.png")
    with pytest.raises(CorruptFileError, match=f"{name}: is corrupt: .* checksum"):
        eaformer("restore", "a.png", "-m", name)


def test_tensors_that_declare_more_than_the_file_holds(eaformer):
    with torch.device("meta"):
        shapes = EAFormer(**TINY | {"dim": 96}).state_dict()
    torch.save({name: torch.zeros(1).expand(tensor.shape) for name, tensor in shapes.items()}, "expanded.pth")
    torch.save(dict.fromkeys(map(str, range(999)), torch.zeros(99_999)), "repeated.pth")
    with zipfile.ZipFile("packed.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/0", bytes(2**22))
    for name in ("expanded.pth", "repeated.pth", "packed.pth"):
        with pytest.raises(WeightsError, match=f"{name}: declares .* the limit is"):
            eaformer("inspect", name)


def test_a_file_past_the_limit_is_not_opened(weights, monkeypatch):
    monkeypatch.setattr(containers, "MAX_FILE_BYTES", 1000)
    with pytest.raises(WeightsError, match="larger than the limit"):
        load(weights)


@pytest.mark.parametrize(
    "odd",
    [
        lambda x: x.to_sparse(),
        lambda x: x.to("meta"),
        lambda x: x.to(torch.complex64),
        lambda x: x.to(torch.int8),
    ],
)
def test_tensors_that_are_not_plain_numbers(net, weights, odd):
    torch.save(net.state_dict() | {"stem.weight": odd(net.stem.weight.detach())}, weights)
    with pytest.raises(WeightsError, match=r"net_g\.pth: contains"):
        load(weights)


def test_the_format_from_before_zip_archives(net, weights):
    torch.save({"params": net.state_dict()}, weights, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(load(weights).state_dict(), net.state_dict(), atol=0, rtol=0)
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(WeightsError, match="incomplete"):
        load(weights)


def test_a_training_state_is_read_whole_or_called_corrupt(net, tmp_path):
    state = {"iter": 3, "optimizers": [torch.optim.AdamW(net.parameters()).state_dict()]}
    torch.save(state, tmp_path / "3.state")
    assert read_pth(tmp_path / "3.state") == state
    (tmp_path / "3.state").write_bytes((tmp_path / "3.state").read_bytes()[:-30])
    with pytest.raises(CorruptFileError):
        read_pth(tmp_path / "3.state")


def test_the_key_that_was_used_is_told_and_an_absent_one_is_rejected(eaformer, weights):
    assert read_weights(weights).key == "params"
    with pytest.raises(WeightsError, match="no weights under params_ema"):
        eaformer("convert", weights, "-o", "a.pth", "--param-key", "params_ema")


def test_an_older_safetensors_is_enough_and_internal_errors_are_not_called_the_files(monkeypatch):
    opened, offered = safetensors.safe_open, {"keys", "metadata", "get_tensor"}

    class Older:
        def __init__(self, *arguments):
            self.file = opened(*arguments)

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return False

        def __getattr__(self, name):
            if name not in offered:
                raise AttributeError(name)
            return getattr(self.file, name)

    monkeypatch.setattr(safetensors, "safe_open", Older)
    assert load("denoise").config["inp_channels"] == 3
    offered.clear()
    with pytest.raises(AttributeError):
        load("denoise")


def test_inspect_draws_the_weights_that_an_option_file_names(eaformer, weights):
    write_file("a.png")
    for text, message in [
        ("path: foo.pth", "path: should be a mapping of indented"),
        ("path: {pretrain_network_g: a.yml}", "not a weights file"),
        ("path: {pretrain_network_g: net_g.pth, param_key_g: params_ema}", "no weights under params_ema"),
    ]:
        Path("a.yml").write_text(f"network_g: {{type: EAFormer}}\n{text}")
        with pytest.raises(InputError, match=message):
            eaformer("inspect", "a.yml", "--image", "a.png")


def test_no_command_replaces_its_input(eaformer, weights):
    write_file("a.png")
    for arguments in (
        ["convert", weights, "-o", "net_g.pth"],
        ["inspect", weights, "--image", "a.png", "-o", "a.png"],
    ):
        with pytest.raises(InputError, match="is an input"):
            eaformer(*arguments, "--overwrite")


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_a_disk_that_takes_no_more_is_one_concise_error(eaformer, weights, name):
    Path(name).write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # Python's own setting: the write just fails.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(WriteError, match=f"^cannot write {name}: File too large$"):
            eaformer("convert", weights, "-o", name, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(name).read_text() == "earlier"
    assert not list(Path().glob(".*partial"))
