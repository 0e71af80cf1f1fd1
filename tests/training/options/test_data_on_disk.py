from pathlib import Path

import pytest

from tests.training.options.support import (
    PAIRS,
    TEST,
    TRAIN,
    get_error_message,
    load_test_options,
    make_image,
    write_set,
)


def make_benchmark_options(name, split):
    roots = {f"dataroot_{role}": f"datasets/{name}/{split}/{role}.lmdb" for role in ("lq", "gt")}
    return PAIRS | roots | {"name": name}


def test_a_missing_training_set_gives_the_command_that_makes_it():
    options = TRAIN | {"datasets": {"train": make_benchmark_options("GoPro", "train")}}
    assert "'eaformer prepare gopro SOURCE'" in get_error_message(options=options)


def test_a_missing_validation_set_is_spared_only_when_the_training_set_was_replaced(capsys):
    options = TRAIN | {"datasets": TRAIN["datasets"] | {"val": make_benchmark_options("GoPro", "val")}}
    assert "--force_yml datasets:val=null" in get_error_message(options=options)
    assert "val" not in load_test_options("datasets:train:dataroot_gt=gt", options=options)
    assert "GoPro is excluded" in capsys.readouterr().err
    assert "no directory slip" in get_error_message(
        "datasets:train:dataroot_gt=gt", "datasets:val:dataroot_gt=slip"
    )


def test_a_test_keeps_the_sets_that_are_present_and_names_the_others(capsys):
    options = TEST | {
        "datasets": {"test_1": make_benchmark_options("HIDE", "test"), "test_2": TEST["datasets"]["test"]}
    }
    assert list(load_test_options(options=options, is_train=False)["datasets"]) == ["test_2"]
    assert "eaformer prepare hide SOURCE" in capsys.readouterr().err
    assert "eaformer prepare hide SOURCE" in get_error_message(
        "datasets:test_2=null", options=options, is_train=False
    )


@pytest.mark.parametrize("suffix", ["", ".lmdb"])
@pytest.mark.parametrize("dataset_type", ["RestorationDataset", "PairedImageDataset"])
def test_sizes_are_checked_up_front(dataset_type, suffix, capsys):
    def make_overrides(lq, gt):
        return [
            f"datasets:train:{entry}"
            for entry in (f"type={dataset_type}", f"dataroot_lq={lq}", f"dataroot_gt={gt}")
        ]

    mixed = write_set(f"mixed{suffix}", {"large": make_image(0), "small": make_image(1, 10, 40)})
    even = write_set(f"even{suffix}", {"large": make_image(0), "small": make_image(1)})
    unequal = f"mixed{suffix}/small.png (40×10) and even{suffix}/small.png (32×24) differ in size"
    assert unequal in get_error_message(*make_overrides(mixed, even))
    assert "datasets:train:gt_size=24" in get_error_message(
        *make_overrides(even, even), "train:progressive:2:gt_size=25"
    )
    if dataset_type == "RestorationDataset":
        load_test_options(*make_overrides(mixed, mixed))
        assert "small.png (40×10); they are extended by mirroring" in capsys.readouterr().err
    else:
        assert "small.png (40×10)" in get_error_message(*make_overrides(mixed, mixed))


def test_upstream_pairs_may_differ_by_the_scale_and_hold_stray_files():
    write_set("large", {"0": make_image(0, 49, 64), "1": make_image(1, 48, 64)})
    Path("large/Thumbs.db").touch()
    upstream = [
        "datasets:test:type=PairedImageDataset",
        "datasets:test:dataroot_gt=large",
        "network_g={type: MSRResNet}",
    ]
    assert load_test_options(*upstream, "scale=2", options=TEST, is_train=False)["scale"] == 2
    assert "differ in size at scale 3" in get_error_message(
        *upstream, "scale=3", options=TEST, is_train=False
    )


def test_a_batch_larger_than_the_dataset_is_said(capsys):
    load_test_options("datasets:train:batch_size_per_gpu=5")
    assert "a batch of 5 repeats images, as there are only 2" in capsys.readouterr().err
