"""`eaformer convert` on option files written for Restormer's fork."""

import math
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eaformer_arch.errors import InputError
from eaformer_arch.training import launcher
from eaformer_arch.training.options.overrides import Overrides
from tests.helpers import TINY
from tests.training.options.support import TRAIN, get_error_message, load_test_options


def make_restormer_options():
    clean = {"type": "Dataset_GaussianDenoising", "dataroot_gt": "gt", "dataroot_lq": "none", "in_ch": 3}
    train_set = {"name": "a", "sigma_type": "random", "sigma_range": [0, 50], "geometric_augs": True}
    train_set |= {"iters": [6, 4], "gt_sizes": [8, 16], "mini_batch_sizes": [2, 1], "gt_size": 16}
    train_set |= {"batch_size_per_gpu": 2, "num_worker_per_gpu": 0, "use_shuffle": True}
    train = {"total_iter": 10, "use_grad_clip": True, "mixing_augs": {"mixup": False}}
    train |= {"optim_g": {"type": "AdamW", "lr": 3e-4}, "pixel_opt": {"type": "L1Loss"}}
    train["scheduler"] = {"type": "CosineAnnealingRestartCyclicLR", "periods": [6, 4]}
    train["scheduler"] |= {"restart_weights": [1, 1], "eta_mins": [3e-4, 1e-6]}
    return TRAIN | {
        "model_type": "ImageCleanModel",
        "num_gpu": 8,
        "network_g": {"type": "Restormer", **TINY},
        "datasets": {"train": clean | train_set, "val": clean | {"name": "b", "sigma_test": 25}},
        "train": train,
        "val": {"window_size": 8, "rgb2bgr": True, "use_image": False, "max_minibatch": 8},
    }


@pytest.fixture
def convert(eaformer):
    def run_convert(*edits):
        options = make_restormer_options()
        Overrides(options, edits)
        Path("theirs.yml").write_text(yaml.safe_dump(options))
        return eaformer("convert", "theirs.yml", "-o", "ours.yml", "--overwrite").output

    return run_convert


def load_converted():
    return load_test_options(options=Path("ours.yml").read_text())


def test_such_a_file_gets_one_line_that_names_the_command():
    (line,) = get_error_message(options=make_restormer_options()).splitlines()
    assert "eaformer convert options.yml" in line


def test_the_result_passes_the_checks_and_keeps_the_recipe(convert, capsys):
    listed, resolved = convert(), load_converted()
    assert "not needed" not in capsys.readouterr().err
    assert resolved["network_g"] == make_restormer_options()["network_g"]
    assert resolved["train"]["progressive"] == [
        {"iters": 6, "gt_size": 8, "batch_size": 2},
        {"iters": 4, "gt_size": 16, "batch_size": 1},
    ]
    assert resolved["train"]["grad_clip"] == 0.01
    assert resolved["datasets"]["train"]["use_rot"] is True
    sigmas = [dataset["degradation"]["sigma"] for dataset in resolved["datasets"].values()]
    assert sigmas == [[0, 50], [25, 25]]
    for change in ("use_grad_clip -> grad_clip: 0.01", "window_size", "train:accumulate=8", "sigma_test"):
        assert change in listed and change in Path("ours.yml").read_text()
    assert "lacks" not in listed


def test_it_trains_on_restormers_schedule(convert):
    convert()
    launcher.train(["-opt", "ours.yml", "--force_yml", "logger:print_freq=1"], owns_process=False)
    log = next(Path("experiments/run").glob("*.log")).read_text()
    expected = [3e-4] * 6 + [1e-6 + 2.99e-4 * (1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    assert list(map(float, re.findall(r" lr (\S+)", log))) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("edit", "stages"),
    [
        ("datasets:train:iters=[12, 4]", [(10, 8, 2)]),
        ("datasets:train:iters=[2, 3]", [(2, 8, 2), (8, 16, 1)]),
        ("datasets:train:gt_size=12", [(6, 8, 2), (4, 12, 1)]),
        ("datasets:train:batch_size_per_gpu=1", [(6, 8, 1), (4, 16, 1)]),
    ],
)
def test_stages_are_those_that_the_fork_would_run(convert, edit, stages):
    convert(edit)
    assert [tuple(stage.values()) for stage in load_converted()["train"]["progressive"]] == stages


def test_a_feature_that_is_lacking_is_named(convert):
    for edit, feature in (
        ("datasets:train:type=Dataset_DefocusDeblur_DualPixel_16bit", "dual-pixel"),
        ("datasets:train:sigma_type=choice", "'choice'"),
        ("train:scheduler:eta_mins=[1e-4, 0]", "restarts"),
    ):
        with pytest.raises(InputError, match=f"lacks.*{feature}"):
            convert(edit)
    assert not Path("ours.yml").exists()
    assert "lacks mixup" in convert("train:mixing_augs:mixup=true")


def test_no_file_is_replaced_unasked(convert, eaformer):
    convert()
    for output in (["ours.yml"], ["theirs.yml", "--overwrite"]):
        before = Path(output[0]).read_bytes()
        with pytest.raises(InputError):
            eaformer("convert", "theirs.yml", "-o", *output)
        assert Path(output[0]).read_bytes() == before


def iter_key_paths(options, where=""):
    for key, value in options.items():
        yield where + key
        if isinstance(value, dict) and key != "network_g":
            yield from iter_key_paths(value, f"{where}{key}:")


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(list(iter_key_paths(make_restormer_options()))),
    st.sampled_from(["null", "0", "-1", "word", "[]", "[1]", "[a, [b]]", "{}", "{a: 1}"]),
)
def test_any_value_is_converted_or_rejected_cleanly(convert, key, value):
    try:
        assert convert(f"{key}={value}").startswith("Wrote")
    except InputError as error:
        assert "theirs.yml" in str(error)
