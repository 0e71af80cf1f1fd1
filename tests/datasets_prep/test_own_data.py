"""`pairs` and `clean`, and through them what every build guarantees."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_prep import builder, lmdb_writer
from eaformer_arch.data.index import read_index
from eaformer_arch.data.staging import open_staging_directory
from eaformer_arch.errors import InputError
from eaformer_arch.files.threads import map_in_threads
from tests.datasets_prep.miniatures import (
    assert_holds,
    make_image,
    read_lmdb_images,
    run_prepare,
    save_image,
    save_pair,
)

WITH_DEFAULTS = ("pairs", "--lq", "lq", "--gt", "gt", "--name", "Mine")
PAIRS = (*WITH_DEFAULTS, "--val", "0")
TRAIN, VAL = Path("datasets/Mine/train"), Path("datasets/Mine/val")


def write_pairs(files, first_scene=0, **options):
    return {
        file.rsplit(".", 1)[0]: save_pair(Path("lq", file), Path("gt", file), first_scene + index, **options)
        for index, file in enumerate(files)
    }


def save_numbered_pairs(count):
    return [f"{n}.png" for n in range(count)]


def test_upstream_basicsr_reads_awkward_names_in_every_format():
    import eaformer_arch  # noqa: F401  (BasicSR cannot be imported without its shim)

    from basicsr.data.paired_image_dataset import PairedImageDataset  # isort: skip

    files = ["a.b.png", "a_b.png", "a b.JPG", "雨.PNG", "雪.tif", "sub/a.b.bmp", "é" * 120 + ".webp"]
    expected = write_pairs(files)
    run_prepare(*PAIRS)
    assert_holds(TRAIN, expected)

    roots = {f"dataroot_{role}": str(TRAIN / f"{role}.lmdb") for role in ("lq", "gt")}
    dataset = PairedImageDataset({**roots, "io_backend": {"type": "lmdb"}, "phase": "val", "scale": 1})
    index = read_index(roots["dataroot_gt"])
    assert len(dataset) == len(files)
    for item in dataset:
        for role, pixels in zip(("lq", "gt"), expected[index[item["gt_path"]]["name"]], strict=True):
            np.testing.assert_allclose(item[role].permute(1, 2, 0), pixels[..., ::-1] / 255, atol=1e-6)
    assert "a_b.png (24,32,3) 1\n" in (TRAIN / "gt.lmdb/meta_info.txt").read_text()


@given(st.sets(st.text("aé雨._- /", min_size=1), max_size=30) | st.just({"a" * 600, "a" * 601}))
def test_keys_are_distinct_and_readable_by_basicsr(names):
    keys = {lmdb_writer.make_key(name) for name in names}
    assert len(keys) == len(names)
    assert all(key.isascii() and not set(key) & set("./ ") and len(key) < 250 for key in keys)


def test_equal_names_do_not_overwrite_each_other():
    images = [
        save_image(Path("photos", file), make_image(index, True))
        for index, file in enumerate(["a.bmp", "a.png"])
    ]
    run_prepare("clean", "photos", "--name", "Mine", "--val", 0)
    assert_holds(TRAIN, {"a": (None, images[0]), "a_2": (None, images[1])})


def test_a_name_that_is_not_utf8():
    expected = write_pairs([os.fsdecode(b"caf\xe9.png")])
    save_image(Path("lq", os.fsdecode(b"\xe9.png")), make_image(0, False))
    assert "Excluded" in run_prepare(*PAIRS, "--skip-bad")
    assert_holds(TRAIN, expected)


def test_sixteen_bits_survive_patching():
    low, high = write_pairs(["a.tif"], dtype=np.uint16)["a"]
    run_prepare(*PAIRS, "--patch", 24, "--stride", 8)
    assert_holds(TRAIN, {"a-1": (low[:, :24], high[:, :24]), "a-2": (low[:, 8:], high[:, 8:])})


def test_rotation_tags_are_applied_and_alpha_is_dropped():
    low, high = make_image(0, False), make_image(0, True)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    Path("lq").mkdir()
    PIL.Image.fromarray(np.rot90(low[..., ::-1])).save("lq/a.png", exif=exif)
    save_image(Path("gt/a.png"), np.dstack([high, np.full(high.shape[:2], 255, np.uint8)]))
    run_prepare(*PAIRS)
    assert_holds(TRAIN, {"a": (low, high)})


def test_only_large_training_images_are_cut_by_default():
    for name, size in {"large": (801, 900), "small": (800, 900)}.items():
        save_image(Path(f"photos/{name}.jpg"), make_image(0, True, size)[..., 0])
    run_prepare("clean", "photos", "--name", "Mine", "--val", 0)
    assert sorted(read_lmdb_images(TRAIN, "gt")) == ["large-1", "large-2", "large-3", "large-4", "small"]
    run_prepare("clean", "photos", "--name", "Mine", "--split", "test")
    assert read_lmdb_images(Path("datasets/Mine/test"), "gt")["large"].shape == (801, 900)


def test_one_report_lists_every_fault_and_nothing_is_written():
    expected = write_pairs(save_numbered_pairs(7))
    Path("lq/0.png").unlink()
    Path("gt/1.png").unlink()
    save_image(Path("gt/2.png"), make_image(2, True, (24, 30)))
    Path("lq/3.png").write_text("not an image")
    Path("gt/4.png").write_bytes(Path("gt/4.png").read_bytes()[:200])
    Path("gt/5.png").unlink()
    Path("gt/5.png").symlink_to("nowhere.png")
    faults = [
        "gt/0.png has no",
        "lq/1.png has no",
        "32×24 and 30×24",
        "lq/3.png: not",
        "gt/4.png: ",
        "gt/5.png: ",
    ]

    with pytest.raises(InputError, match="6 problems") as error_message:
        run_prepare(*PAIRS)
    assert all(fault in str(error_message.value) for fault in faults)
    assert not list(Path("datasets").rglob("*.lmdb"))

    output_text = run_prepare(*PAIRS, "--skip-bad")
    assert all(fault in output_text for fault in faults)
    assert_holds(TRAIN, {"6": expected["6"]})


def test_nothing_usable_is_rejected_even_when_skipping():
    save_pair(Path("lq/cat.png"), Path("gt/dog.png"), 0)
    with pytest.raises(InputError, match="no train image is left"):
        run_prepare(*PAIRS, "--skip-bad")


def test_images_of_different_scenes_are_noticed():
    left_to_right = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))
    save_image(Path("lq/IMG_1.png"), left_to_right)
    save_image(Path("gt/DSC_1.png"), left_to_right.T)
    with pytest.raises(InputError, match="do not look like the same scene"):
        run_prepare(*PAIRS)
    Path("gt/DSC_1.png").rename("gt/IMG_1.png")
    assert "do not look like the same scene" in run_prepare(*PAIRS)


@pytest.mark.parametrize(
    ("count", "options", "held"), [(2, (), 1), (19, (), 1), (20, (), 2), (20, ("--val", 5), 5)]
)
def test_validation_is_held_out_of_training(count, options, held):
    expected = write_pairs(save_numbered_pairs(count))
    run_prepare(*WITH_DEFAULTS, *options)
    validation = set(read_lmdb_images(VAL, "gt"))
    assert len(validation) == held
    assert_holds(VAL, {name: expected[name] for name in validation})
    assert_holds(TRAIN, {name: pair for name, pair in expected.items() if name not in validation})


@pytest.mark.parametrize(("count", "options"), [(1, ()), (20, ("--val", 0))])
def test_validating_on_training_images_is_said(count, options):
    expected = write_pairs(save_numbered_pairs(count))
    assert "crops of the training images" in run_prepare(*WITH_DEFAULTS, *options)
    assert_holds(TRAIN, expected)


def test_a_validation_split_of_its_is_kept():
    custom = write_pairs(save_numbered_pairs(1), first_scene=50, size=(300, 300))
    run_prepare(*PAIRS, "--split", "val")
    expected = write_pairs(save_numbered_pairs(20))
    run_prepare(*WITH_DEFAULTS, "--overwrite")
    assert_holds(VAL, custom)
    assert_holds(TRAIN, expected)


def test_overwriting_is_asked_for_and_touches_only_what_was_prepared():
    old = write_pairs(save_numbered_pairs(2))
    run_prepare(*PAIRS)
    image = save_image(TRAIN / "downloads/a.png", make_image(7, True))
    with pytest.raises(InputError, match="--overwrite"):
        run_prepare("clean", TRAIN / "downloads", "--name", "Mine")
    assert_holds(TRAIN, old)

    run_prepare("clean", TRAIN / "downloads", "--name", "Mine", "--overwrite")
    assert_holds(TRAIN, {"a": (None, image)})
    assert (TRAIN / "downloads/a.png").exists()


def test_an_interrupted_rebuild_keeps_the_old_dataset(monkeypatch):
    old = write_pairs(save_numbered_pairs(3))
    run_prepare(*PAIRS)
    write_pairs(save_numbered_pairs(3), first_scene=10)
    make_records = builder.make_records

    def raise_after_delay(sample, preprocessing, check_only):
        if preprocessing.center_crop_size:
            raise OSError("disk full")
        return make_records(sample, preprocessing, check_only)

    monkeypatch.setattr(builder, "make_records", raise_after_delay)
    with pytest.raises(OSError, match="disk full"):
        run_prepare(*PAIRS, "--overwrite")
    assert_holds(TRAIN, old)
    assert not list(Path("datasets").rglob("*.partial"))


def test_a_killed_build_leaves_nothing_finished_and_the_next_clears_it():
    expected = write_pairs(save_numbered_pairs(3))
    die_before_finishing = (
        "import os, sys; from datasets_prep.lmdb_writer import SplitWriter;"
        "SplitWriter.finish_split = lambda *_: os._exit(9); from eaformer_arch.cli.eaformer import main; "
        "main()"
    )
    assert subprocess.run([sys.executable, "-c", die_before_finishing, "prepare", *PAIRS]).returncode == 9
    assert not Path("datasets/Mine").exists()
    assert list(Path("datasets").rglob("*.partial"))

    run_prepare(*PAIRS)
    assert_holds(TRAIN, expected)
    assert not list(Path("datasets").rglob("*.partial"))


def test_two_builds_of_one_dataset_do_not_run_at_once():
    write_pairs(save_numbered_pairs(1))
    with open_staging_directory(Path("datasets/Mine")), pytest.raises(InputError, match="another process"):
        run_prepare(*PAIRS)


def test_the_database_grows_past_its_first_size():
    noise = np.random.default_rng(0).integers(256, size=(2100, 2100, 3), dtype=np.uint8)
    save_image(Path("photos/a.png"), noise)
    run_prepare("clean", "photos", "--name", "Mine", "--split", "test")
    assert_holds(Path("datasets/Mine/test"), {"a": (None, noise)})


def test_workers_stay_only_a_little_ahead_of_the_writer():
    drawn = []
    results = map_in_threads(lambda n: -n, (drawn.append(n) or n for n in range(100)), workers=3)
    for index, result in enumerate(results):
        assert result == -index
        assert len(drawn) <= index + 5
    assert index == 99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pairs", "--lq", "lq", "--gt", "./lq", "--name", "A"), "both lq"),
        (("pairs", "--lq", "lq", "--gt", "nowhere", "--name", "A"), "nowhere is not a directory"),
        (("clean", "gt", "--name", "../A"), "without slashes"),
        (("clean", "gt", "--name", "A", "--val", 2), "leave none"),
        (("clean", "gt", "--name", "A", "--patch", 1), "too small"),
        (("gopro", "gt/0.png"), "unpack it first"),
        (("set12", "gt", "--split", "train"), "no train split"),
        (("synthetic", "gt", "--name", "A", "--task", "fog"), "not one of rain"),
        (("synthetic", "gt", "--name", "A", "--task", "rain", "--sigma", 5), "applies to --task noise"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    write_pairs(save_numbered_pairs(2))
    with pytest.raises(InputError, match=message):
        run_prepare(*arguments)


def test_an_index_of_a_later_version_is_rejected_and_a_third_party_lmdb_has_none():
    TRAIN.mkdir(parents=True)
    assert read_index(TRAIN / "gt.lmdb") == {}
    (TRAIN / "index.json").write_text('{"version": 2, "images": {}}')
    with pytest.raises(InputError, match="version 2"):
        read_index(TRAIN / "gt.lmdb")
