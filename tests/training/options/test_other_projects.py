import pytest
from basicsr.models.sr_model import SRModel
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, MODEL_REGISTRY

from tests.training.options.support import get_error_message, load_test_options


class TheirModel(SRModel):
    def describe(self):
        return self.opt["train"]["ema_decays"]


class TheirDataset:
    pass


@pytest.fixture
def expected(monkeypatch):
    monkeypatch.setitem(MODEL_REGISTRY._obj_map, "TheirModel", TheirModel)
    monkeypatch.setitem(DATASET_REGISTRY._obj_map, "TheirDataset", TheirDataset)
    dataset = {"name": "a", "type": "TheirDataset", "batch_size_per_gpu": 2, "dataroot_gt": ["x", "y"]}
    dataset |= {"gt_size": [32, 64], "degradation": {"kernel": 3}, "cache": "/somewhere", "frames": None}
    train = {"total_iter": 9, "precision": 16, "ema_decays": [0.9], "optim_d": {"type": "Lion"}}
    train |= {"scheduler": {"type": "TheirSchedule", "power": 2}}
    return {
        "name": "b",
        "model_type": "TheirModel",
        "datasets": {"train": dataset},
        "train": train,
        "extra": 1,
    }


def test_their_keys_and_values_pass_unchanged(expected):
    options = load_test_options(options=expected)
    assert expected["datasets"]["train"].items() <= options["datasets"]["train"].items()
    assert expected["train"].items() <= options["train"].items()
    assert options["extra"] == 1


def test_their_network_may_take_null_as_a_value(monkeypatch):
    monkeypatch.setitem(ARCH_REGISTRY._obj_map, "TheirNet", lambda norm="batch": None)
    options = load_test_options(
        "network_g={type: TheirNet, norm: null}", "path:pretrain_network_g=weights.pth"
    )
    assert options["network_g"] == {"type": "TheirNet", "norm": None}


def test_a_typo_in_a_basicsr_key_is_still_caught(expected):
    assert "did you mean 'warmup_iter'" in get_error_message("train:warmupiter=5", options=expected)


def test_a_key_that_is_only_close_to_one_of_basicsrs_passes_with_a_note(expected, capsys):
    assert load_test_options("train:warmup_itre=5", options=expected)["train"]["warmup_itre"] == 5
    assert "Did you mean 'warmup_iter'?" in capsys.readouterr().err
    assert "write train:total_iter=5" in get_error_message("train.total_iter=5", options=expected)


def test_their_dataset_feeds_eaformer_model(expected):
    dataset = load_test_options("datasets:train={name: a, type: TheirDataset, frames: 5}")["datasets"][
        "train"
    ]
    assert (dataset["frames"], dataset["gt_size"]) == (5, 8)


def test_an_upstream_model_with_two_networks_passes():
    options = load_test_options(
        "model_type=SRGANModel",
        "network_g={type: MSRResNet, upscale: 4}",
        "network_d={type: UNetDiscriminatorSN, num_in_ch: 3}",
        "train:progressive=null",
        "train:optim_d={type: Adam, lr: 1e-4}",
        "datasets:train:gt_size=8",
        "datasets:train:batch_size_per_gpu=1",
        "path:pretrain_network_d=weights.pth",
    )
    assert options["train"]["optim_d"] == {"type": "Adam", "lr": 0.0001}
