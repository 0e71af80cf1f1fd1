import json
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from basicsr.utils.registry import ARCH_REGISTRY
from spandrel.architectures.NAFNet import NAFNet
from spandrel_extra_arches.architectures.Restormer import Restormer
from torch import nn

from eaformer_arch import EAFormer
from eaformer_arch.inference.padding import run_padded
from tests.helpers import TINY
from tests.training.runs import RecordingNet

SMALL_NAFNET = {"width": 4, "middle_blk_num": 1, "enc_blk_nums": [1, 2], "dec_blk_nums": [1, 1]}


@pytest.mark.parametrize(("cls", "shape"), [(Restormer, TINY), (NAFNet, SMALL_NAFNET)])
def test_a_baseline_trains_resumes_and_tests_on_sizes_that_it_cannot_take(workspace, capsys, cls, shape):
    workspace.options["network_g"] = {"type": cls.__name__, **shape}
    workspace.train("train:total_iter=1", "datasets:train:gt_size=11", "datasets:val=~")
    workspace.train("train:total_iter=2", "datasets:val=~", "--auto_resume")
    workspace.options["network_g"] = {"type": cls.__name__}
    workspace.test(workspace.get_path("models/net_g_2.pth"))
    assert "not found" not in capsys.readouterr().out

    net, scores = cls(**shape), []
    net.load_state_dict(workspace.load_weights()["params_ema"])
    for file in Path("gt").iterdir():
        lq = cv2.imread(f"lq/{file.name}")[..., ::-1] / np.float32(255)
        lq = np.pad(lq, [(0, 4 * (cls is Restormer)), (0, 0), (0, 0)], "reflect")  # NAFNet pads by itself.
        restored = net(torch.from_numpy(lq).permute(2, 0, 1)[None])[0].permute(1, 2, 0).detach().numpy()[:20]
        error = np.rint(255 * restored.clip(0, 1)) - cv2.imread(str(file))[..., ::-1]
        scores.append(10 * np.log10(255**2 / np.mean(error**2)))
    summary = json.loads(Path("results/test/summary.json").read_text())
    assert summary["datasets"]["val"]["mean"]["psnr"] == pytest.approx(np.mean(scores), abs=1e-3)


def test_a_diverged_baseline_is_not_saved_whatever_the_patch_size(workspace):
    net = Restormer(**TINY)
    net.output.weight.data.fill_(1e12)
    torch.save({"params": net.state_dict()}, "huge.pth")
    workspace.options |= {"network_g": {"type": "Restormer"}, "path": {"pretrain_network_g": "huge.pth"}}
    with pytest.raises(SystemExit, match="diverged"):
        workspace.train("train:total_iter=1", "datasets:train:gt_size=11", "datasets:val=~")
    assert workspace.list_saved() == []


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("{type: Restormer, LayerNorm_type: Biasfree}", "LayerNorm_type must be"),
        ("{type: Restormer, use_afnm: false}", "use_afnm: Restormer takes no such key"),
        ("{type: NAFNet, widht: 8}", "did you mean 'width'"),
        ("{type: NAFNet, enc_blk_nums: [1]}", "dec_blk_nums must list 1"),
        ("{type: NAFNet, width: 3200}", "at most 500 blocks"),
        ("{type: NAFNet, img_channel: 1}", "the images have 3 channel"),
    ],
)
def test_wrong_arguments_are_rejected(workspace, network, message):
    with pytest.raises(SystemExit, match=message):
        workspace.train(f"network_g={network}")


def test_a_missing_extra_is_named(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "spandrel.architectures.NAFNet", None)
    with pytest.raises(SystemExit, match="eaformer-setup spandrel"):
        workspace.train("network_g={type: NAFNet}")


def test_a_projects_custom_class_of_that_name_wins(workspace, monkeypatch):
    monkeypatch.setattr(ARCH_REGISTRY, "_obj_map", dict(ARCH_REGISTRY._obj_map))
    ARCH_REGISTRY.register(type("NAFNet", (RecordingNet,), {"__module__": "theirs"}))
    assert len(workspace.train("network_g={type: NAFNet, noisy: true}", "train:total_iter=2")) == 2


@pytest.mark.parametrize("size", [(1, 1), (3, 20), (16, 8), (9, 15)])
def test_any_network_may_state_its_multiple(size):
    net = nn.Sequential(nn.PixelUnshuffle(8), nn.PixelShuffle(8), nn.Upsample(scale_factor=2))
    net.size_multiple = 8
    images = torch.rand(2, 3, *size)
    assert torch.equal(run_padded(net, images), net[2](images))


def test_inspect_counts_as_the_papers_do(eaformer):
    """Restormer's paper gives 26.1 M and 141 G at 256×256, and NAFNet's 17.1 M and 16 G."""
    for name, published in (("Restormer", (26.1, 141)), ("NAFNet", (17.1, 16))):
        text = eaformer("inspect", name, "--size", "256x256").output
        parameters = int(re.search(r"parameters +(\S+)", text)[1].replace(",", ""))
        assert (
            round(parameters / 1e6, 1),
            round(float(re.search(r"256×256 +(\S+) G", text)[1])),
        ) == published


def test_inspect_counts_restormer_as_it_does_an_eaformer_without_its_modules(eaformer):
    def count_layer_macs(**network):
        Path("a.yml").write_text(json.dumps({"network_g": network | TINY | {"ffn_expansion_factor": 2}}))
        return re.search(r"1283×721 +(\S+) G", eaformer("inspect", "a.yml", "--size", "1283x721").output)[1]

    assert count_layer_macs(type="Restormer") == count_layer_macs(
        type="EAFormer", use_dmfef=False, use_bdca=False, use_afnm=False
    )


def test_inspect_takes_a_shape_from_the_weights_and_counts_any_registered_network(eaformer):
    def count_parameters(type_name, weights=None):
        Path("a.yml").write_text(
            json.dumps({"network_g": {"type": type_name}, "path": {"pretrain_network_g": weights}})
        )
        text = eaformer("inspect", "a.yml", "--size", "16x16").output
        return int(re.search(r"parameters +([\d,]+)", text)[1].replace(",", ""))

    for net in (NAFNet(**SMALL_NAFNET), EAFormer(**TINY), RecordingNet()):
        torch.save({"params": net.state_dict()}, "a.pth")
        assert count_parameters(type(net).__name__, "a.pth") == sum(p.numel() for p in net.parameters())
