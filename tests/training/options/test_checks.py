import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eaformer_arch import EAFormer
from eaformer_arch.errors import InputError
from eaformer_arch.training import launcher
from eaformer_arch.training.options.registries import NETWORK_ARGUMENTS
from eaformer_arch.training.options.schema import DatasetOptions, Options, Training, Validation
from tests.training.options.support import TEST, TRAIN, get_error_message, load_test_options

UPSTREAM = "datasets:train:type=PairedImageDataset"


def test_keys_that_basicsr_reads_late_get_defaults():
    options = load_test_options(UPSTREAM, "val=null")
    assert options["val"] == {"save_img": False, "suffix": None, "val_freq": 5000}
    assert (options["scale"], options["num_gpu"], options["path"]) == (1, "auto", {})
    expected = {"use_hflip": False, "use_rot": False, "gt_size": 8, "io_backend": {"type": "disk"}}
    assert expected.items() <= options["datasets"]["train"].items()


@pytest.mark.parametrize(("raw_value", "expected"), [('"false"', False), ("'True'", True), ("Auto", "auto")])
def test_a_switch_may_be_quoted_or_in_capitals(raw_value, expected):
    assert load_test_options(f"train:compile={raw_value}")["train"]["compile"] == expected


def test_numbers_take_the_type_that_their_readers_need():
    options = load_test_options(
        "val:val_freq=5e3", "train:optim_g:lr='1e-3'", "val:metrics:psnr:test_y_channel='false'", "name=7"
    )
    assert repr(options["val"]["val_freq"]) == "5000"
    assert options["train"]["optim_g"]["lr"] == 0.001
    assert options["val"]["metrics"]["psnr"]["test_y_channel"] is False
    assert options["name"] == "7"


def test_resolved_options_resolve_to_themselves():
    noise = "datasets:train:degradation={type: gaussian, sigma: 25}"
    resolved = load_test_options(
        "train:total_iter=7", "datasets:train:dataroot_lq=~", "datasets:train:dataroot_gt=[gt, lq]", noise
    )
    assert load_test_options(options=resolved) == resolved


def test_a_grey_network_gets_grey_images():
    assert (
        load_test_options("network_g:inp_channels=1", "network_g:out_channels=1")["datasets"]["val"]["color"]
        == "gray"
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("datasets:train:use_hfilp=true", "datasets:train:use_hfilp: unknown key; did you mean 'use_hflip'?"),
        (
            "train:progressive:1:batchsize=1",
            "progressive:1:batchsize: unknown key; did you mean 'batch_size'?",
        ),
        ("path:pretrained_network_g=x", "did you mean 'pretrain_network_g'?"),
        ("train:val_freq=10", "train:val_freq: misplaced; it belongs under val"),
        ("train:lr=1e-3", "belongs under train:optim_g"),
        ("dim=16", "belongs under network_g"),
        ("logger:save_imgs=true", "did you mean 'save_img', under val?"),
        ("datasets:val2={name: b, type: RestorationDataset}", "did you mean 'val_2'?"),
        ("model_type=EAformerModel", "did you mean 'EAFormerModel'?"),
        ("network_g:num_block=2", "did you mean 'num_blocks'?"),
        ("network_g:LayerNorm_type=Biasfree", "LayerNorm_type"),
        ("train:optim_g:type=adamw", "did you mean 'AdamW'?"),
        ("train:optim_g:weight_decy=0.1", "did you mean 'weight_decay'?"),
        ("train:optim_g:betas=[0.9]", "betas: should be two numbers"),
        ("train:optim_g:lr=fast", "train:optim_g:lr: should be a valid number, but is 'fast'"),
        ("train:optim_g=null", "train:optim_g: missing"),
        ("train:pixel_opt:reduction=average", "train:pixel_opt: Unsupported reduction"),
        ("train:losses=[{type: FFTLoss}]", "train:losses: it replaces pixel_opt"),
        ("train:pixel_opt=null | train:losses=[{type: FFTloss}]", "did you mean 'FFTLoss'?"),
        (
            "train:pixel_opt=null | train:losses=[{type: FFTLoss, norm: none}]",
            "train:losses:0: norm should be",
        ),
        ("train:scheduler:type=Cosine", "CosineAnnealingLR"),
        ("train:scheduler:eta_min=0.1", "above train:optim_g:lr"),
        ("train:scheduler:T_max=50", "should be train:total_iter"),
        ("train:scheduler={type: CosineAnnealingRestartLR, periods: [50]}", "end at 50, before"),
        ("train:scheduler={type: CosineAnnealingRestartLR, periods: [50, 50]}", "should have 2 weights"),
        ("train:warmup_iter=500", "more than train:total_iter"),
        ("train:total_iter=1.5", "train:total_iter: should be a valid integer"),
        ("train:accumulate=true", "train:accumulate: should be a number"),
        ("train:ema_decay=1", "should be less than 1"),
        ("train:precision=fp16", "'float16'"),
        ("train:progressive=null", "datasets:train:gt_size: missing"),
        ("val:metrics:psnr:test_y_chanel=true", "did you mean 'test_y_channel'?"),
        ("val:metrics:psnr={type: calculate_psnr}", "val:metrics:psnr:crop_border: missing"),
        ("val:protocol=GoPro", "did you mean 'gopro'?"),
        ("val:protocol=rain | val:best_metric=rain_snr", "did you mean 'rain_psnr'?"),
        ("name=../elsewhere", "no slash"),
        ("name=/absolute", "no slash"),
        ("datasets:train:dataroot_gt=" + "x" * 300, "dataroot_gt: should be a path"),
        ('path:resume_state="a\\0b"', "resume_state: should be a path"),
        ("path:pretrain_network_g=~no-such-user/a.pth", "a user who does not exist"),
        (f"{UPSTREAM} | datasets:train:filename_tmpl='{{name}}'", "should contain one {}"),
        ("scale=2", "scale: should be 1"),
        ("path:pretrain_network_g=absent.pth", "there is no file absent.pth"),
        ("path:resume_state=absent.state", "there is no file absent.state"),
        ("datasets:train:color=gray", "1 channel(s), but network_g has inp_channels: 3"),
        ("datasets:train:color=grey", "did you mean 'gray'?"),
        ("datasets:train:mean=[0.5]", "RestorationDataset does not read this key"),
        ("datasets:train:degradation={type: rain}", "give only one of them"),
        ("datasets:train:degradation={type: rain, white: 0.5}", "degradation:white: only 'type: camera'"),
        ("datasets:train:degradation={type: gaussian}", "degradation:sigma: missing"),
        ("datasets:train:degradation={type: gaussian, sigma: [50, 5]}", "should be [low, high]"),
        ("datasets:train:degradation=[{type: rain}, {type: jpg}]", "degradation:1:type"),
        (
            "datasets:train:degradation=[{type: jpeg, quality: 101}]",
            "degradation:0:quality:0: should be less",
        ),
        ("datasets:train:degradation=[{type: rain, chanse: 1}]", "did you mean 'chance'?"),
        ("datasets:train:degradation={type: blur, length: 5, strength: 1}", "length: it replaces strength"),
        (
            "datasets:train:mix=[{share: 1}, {share: 1, degradation: {type: rain}}]",
            "mix:1:degradation: it rep",
        ),
        ("datasets:train:mix=[{share: 1, dataroot_gt: absent}]", "there is no directory absent"),
        ("datasets:train:mix=[{dataroot_gt: gt}]", "mix:0:share: missing"),
        ("datasets:val:mix=[{share: 1}]", "only a training set takes it"),
        ("datasets:train:variety:recolor=0.5", "did you mean 'recolour'?"),
        ("datasets:train:variety:soften=2", "less than or equal to 1"),
        ("datasets:train:dataroot_lq=none", "dataroot_lq: missing"),
        ("datasets:val_2={name: held, type: SingleImageDataset, dataroot_lq: lq}", "2 are named 'held'"),
        (f"{UPSTREAM} | datasets:train:use_vflip=true", "PairedImageDataset does not read this key"),
        (f"{UPSTREAM} | datasets:train:io_backend:type=lmdb", "should be disk"),
        (f"{UPSTREAM} | datasets:train:color=Y", "supports only 'y'"),
        ("model_type=SRModel", "train:progressive: SRModel does not read this key; EAFormerModel does"),
    ],
)
def test_a_mistake_is_named(entries, message):
    assert message in get_error_message(*entries.split(" | "))


@pytest.mark.parametrize(
    "entry",
    [
        "dataset_enlarge_ratio=100",
        "prefetch_mode=cuda",
        "num_prefetch_queue=4",
        "persistent_workers=false",
        "use_shuffle=false",
    ],
)
def test_a_loader_key_without_effect_is_said_to_be_needless(entry, capsys):
    load_test_options()
    assert "not needed" not in capsys.readouterr().err
    load_test_options(f"datasets:train:{entry}")
    assert f"{entry.partition('=')[0]} is not needed" in capsys.readouterr().err


def test_wandb_is_checked_before_the_run_and_the_advice_names_an_extra_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    message = get_error_message("logger:wandb:project=a", "logger:use_tb_logger=false")
    assert "eaformer-setup wandb" in message and "needs logger:use_tb_logger=true" in message
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["wandb"][0].startswith("wandb")
    load_test_options("logger:wandb={project: ~, resume_id: ~}")  # As BasicSR's own files have it.


def test_one_message_lists_all_the_typos():
    message = get_error_message("train:grad_clp=1", "logger:print_freq=0", "network_g:type=EAFromer")
    assert len(message.splitlines()) == 4


def test_mistyped_keys_are_reported_before_torch_is_imported():
    Path("options.yml").write_text(yaml.safe_dump(TRAIN))
    code = "import sys; sys.modules['torch'] = None; from eaformer_arch.cli.basicsr import main; main()"
    typos = ["train:grad_clp=1", "logger:print_frq=1", "dim=8"]
    command = [sys.executable, "-c", code, "train", "-opt", "options.yml", "--force_yml", *typos]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    for advice in ("'grad_clip'?", "'print_freq'?", "belongs under network_g"):
        assert advice in message


def test_the_early_check_knows_every_argument_of_the_network():
    assert inspect.signature(EAFormer).parameters.keys() <= set(NETWORK_ARGUMENTS)


def test_each_command_needs_its_type_of_file():
    assert load_test_options(options=TEST, is_train=False)["val"] == {"save_img": False, "suffix": None}
    assert "for 'basicsr test'" in get_error_message(options=TEST)
    assert "for 'basicsr train'" in get_error_message(is_train=False)
    assert "would score a random network" in get_error_message("path=null", options=TEST, is_train=False)


@pytest.mark.parametrize(
    ("command", "options", "earlier"), [("train", TRAIN, "experiments"), ("test", TEST, "results")]
)
def test_a_rejected_command_creates_and_renames_nothing(options_directory, command, options, earlier):
    Path(earlier, "run").mkdir(parents=True)
    Path("options.yml").write_text(yaml.safe_dump(options))
    before = sorted(options_directory.rglob("*"))
    with pytest.raises(InputError, match="did you mean 'manual_seed'"):
        getattr(launcher, command)(
            ["-opt", "options.yml", "--force_yml", "manual_sed=1", "--force_yml", "scale=1"]
        )
    assert sorted(options_directory.rglob("*")) == before


KEYS = [
    *Options.model_fields,
    *(f"train:{key}" for key in Training.model_fields),
    *(f"val:{key}" for key in Validation.model_fields),
    *(f"datasets:{name}:{key}" for key in DatasetOptions.model_fields for name in ("train", "val")),
    *(f"{section}:type" for section in ("network_g", "train:optim_g", "train:scheduler", "val:metrics:psnr")),
    *("datasets:train", "datasets:val", "network_g:dim", "network_g:heads", "train:progressive:0"),
]
VALUES = [
    "null",
    "0",
    "-1",
    "2.5",
    "true",
    "word",
    "''",
    "[]",
    "[1]",
    "[a, [b]]",
    "{}",
    "{a: 1}",
    "{type: []}",
]


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_value_at_any_key_is_taken_or_rejected_cleanly(key, value):
    try:
        resolved = load_test_options(f"{key}={value}")
    except InputError as error:
        assert "options.yml" in str(error)
    else:
        assert yaml.safe_load(yaml.safe_dump(resolved)) == resolved
