import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.training.options.support import TRAIN, get_error_message, load_test_options


def get_stage_values(options, key):
    return [stage[key] for stage in options["train"]["progressive"]]


def test_values_of_every_type_reach_their_keys(monkeypatch):
    monkeypatch.setattr("eaformer_arch.training.options.consistency.find_spec", lambda name: True)
    options = load_test_options(
        "train:optim_g:lr=1e-3",
        "train:optim_g:lr = 2e-3",
        "train:optim_g:betas=[0, 0.99]",
        "network_g:num_blocks:-1=2",
        "name=lr=2e-3: it's #1",
        "logger:wandb:project=new",
        "train:warmup_iter=-1",
        "manual_seed=7",
        "val:metrics=null",
        "path:pretrain_network_g=None",
    )
    assert options["train"]["optim_g"] == {"type": "AdamW", "lr": 0.002, "betas": [0.0, 0.99]}
    assert options["network_g"]["num_blocks"] == [1, 1, 1, 2]
    assert options["name"] == "lr=2e-3: it's #1"
    assert options["logger"]["wandb"] == {"project": "new"}
    assert (options["train"]["warmup_iter"], options["manual_seed"]) == (-1, 7)
    assert options["val"]["metrics"] is None
    assert options["path"]["pretrain_network_g"] is None


def test_null_removes_the_stages_and_the_validation_set():
    sizes = "datasets:train:gt_size=8", "datasets:train:batch_size_per_gpu=1"
    options = load_test_options("train:progressive=null", "datasets:val=~", *sizes)
    assert "progressive" not in options["train"]
    assert list(options["datasets"]) == ["train"]
    assert "val" not in options


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("train:total_iter", "expected KEY=VALUE"),
        ("train::total_iter=5", "expected KEY=VALUE"),
        ("train:progressive:3:iters=5", "train:progressive is a list of 3"),
        ("train:progressive:iters=5", "train:progressive is a list of 3"),
        ("name:first=x", "name is a single value"),
        ("train:optim_g:betas=[0.9,", "--force_yml train:optim_g:betas"),
        ("train:total_iters=5", "did you mean 'total_iter'"),
        ("total_iter=5", "belongs under train"),
        ("train.total_iter=5", "write train:total_iter=5"),
        ("train:optim_g.lr=1e-3", "write train:optim_g:lr=1e-3"),
        ("datasets:train.gt_size=8", "write datasets:train:gt_size=8"),
        ("logger.print_freq=1", "write logger:print_freq=1"),
        ("train\uff1atotal_iter=5", "fullwidth colon"),
        ("train:total_iter\xa0=5", "no-break space"),
    ],
)
def test_a_bad_entry_is_rejected(entry, message):
    assert message in get_error_message(entry)


def test_total_iter_alone_scales_the_stages(capsys):
    assert get_stage_values(load_test_options("train:total_iter=10"), "iters") == [5, 3, 2]
    assert "5 at 8 px, 3 at 16 px, 2 at 24 px" in capsys.readouterr().err
    assert get_stage_values(load_test_options("train:total_iter=1"), "gt_size") == [8]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 10**7))
def test_scaled_stages_keep_their_shares_and_add_up(total):
    options = load_test_options(f"train:total_iter={total}")
    lengths = dict(zip(get_stage_values(options, "gt_size"), get_stage_values(options, "iters"), strict=True))
    assert sum(lengths.values()) == total
    assert all(lengths.values())
    for size, fraction in ((8, 0.5), (16, 0.3), (24, 0.2)):
        assert abs(lengths.get(size, 0) - fraction * total) < 1


def test_a_forced_stage_length_moves_the_total_unless_that_is_forced_too():
    assert load_test_options("train:progressive:0:iters=5")["train"]["total_iter"] == 55
    assert (
        load_test_options("train:progressive=[{iters: 3, gt_size: 8, batch_size: 1}]")["train"]["total_iter"]
        == 3
    )
    assert get_stage_values(
        load_test_options("train:progressive:0:iters=5", "train:total_iter=15"), "iters"
    ) == [5, 6, 4]


def test_lengths_that_contradict_each_other_are_rejected():
    edited = TRAIN | {"train": TRAIN["train"] | {"total_iter": 90}}
    assert "add up to 100 iterations, but train:total_iter is 90" in get_error_message(options=edited)
    assert "train:total_iter is 4" in get_error_message("train:progressive:0:iters=5", "train:total_iter=4")


def test_a_size_forced_on_the_dataset_holds_for_the_stages():
    options = load_test_options(
        "datasets:train:gt_size=12", "datasets:train:batch_size_per_gpu=3", "train:progressive:2:gt_size=20"
    )
    assert (get_stage_values(options, "gt_size"), get_stage_values(options, "batch_size")) == (
        [12, 12, 20],
        [3, 3, 3],
    )


@pytest.mark.parametrize(
    "key",
    [
        "path:strict_load_g",
        "path:param_key_g",
        "train:optim_g:weight_decay",
        "train:optim_g:betas",
        "train:scheduler:hold",
        "train:pixel_opt:loss_weight",
        "train:pixel_opt:reduction",
        "datasets:train:filename_tmpl",
        "network_g:bias",
    ],
)
def test_null_is_as_if_the_key_were_excluded(key):
    assert load_test_options(f"{key}=null") == load_test_options()
