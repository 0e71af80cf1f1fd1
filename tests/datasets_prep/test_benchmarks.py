"""A miniature of every benchmark in each layout, checked by content."""

import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.io import savemat

from datasets_prep.catalogue import DATASETS, get_prepare_command
from eaformer_arch.data.index import read_index
from eaformer_arch.errors import InputError
from tests.datasets_prep.miniatures import (
    assert_holds,
    make_image,
    read_lmdb_images,
    run_prepare,
    save_image,
    save_pair,
)

SOURCE = Path("download")


def make_matching_paths(lq, gt, file="{n}.png"):
    return f"{lq}/{file}", f"{gt}/{file}", file.rsplit(".", 1)[0]


def make_restormer_paths(directory, file="{n}.png"):
    return make_matching_paths(f"{directory}/input", f"{directory}/target", file)


def make_clean_paths(path):
    return None, path, Path(path).stem


def make_gopro_paths(split):
    frame = "GOPRO_Large/%s/GOPR038{n}_11_00/%s/000001.png"
    return frame % (split, "blur"), frame % (split, "sharp"), "GOPR038{n}_11_00-000001"


def make_dpdd_paths(lq, gt):
    return lq + "/1P0A09{n:02}7.png", gt + "/1P0A09{n:02}6.png", "1P0A09{n:02}7"


def make_sidd_paths(directory):
    scene = "{n:04}_001_S6_00100_00060_3200_L"
    file = f"{directory}/{scene}/{{n:04}}_%s_SRGB_010.PNG"
    return file % "NOISY", file % "GT", f"{scene}-010"


def make_lol_v2_paths(split):
    directory = f"LOL-v2/Real_captured/{split}"
    return directory + "/Low/low{n:05}.png", directory + "/Normal/normal{n:05}.png", "low{n:05}"


def make_jorder_paths(name):
    return name + "/rainy/rain-{n:03}.png", name + "/norain-{n:03}.png", "rain-{n:03}"


def make_both_splits(make):
    return {"train": make("train"), "test": make("test")}


RAIN_TESTS = ("Test100", "Rain100L", "Rain100H", "Test1200", "Test2800")
GAUSSIAN_TESTS = ("CBSD68", "Urban100", "McMaster", "Set12", "BSD68")
# Dataset, then for each split the degraded path, the clean path and the stored name of image n.
CASES = [
    ("Rain13K", {"train": make_restormer_paths("train/Rain13K", "{n}.jpg")}),
    *((name, {"test": make_restormer_paths(f"test/{name}")}) for name in (*RAIN_TESTS, "HIDE")),
    *((name, {"test": make_jorder_paths(name)}) for name in ("Rain100L", "Rain100H")),
    ("Test2800", {"test": ("rainy_image/9{n:02}_3.jpg", "ground truth/9{n:02}.jpg", "9{n:02}_3")}),
    ("GoPro", make_both_splits(make_gopro_paths)),
    (
        "GoPro",
        {
            "train": make_restormer_paths("train", "GOPR0372_07_00-{n:06}.png"),
            "test": make_restormer_paths("test/GoPro"),
        },
    ),
    (
        "HIDE",
        {
            "test": make_matching_paths(
                "HIDE_dataset/test/test-long-shot", "HIDE_dataset/GT", "{n}fromGOPR1.MP4.png"
            )
        },
    ),
    ("HIDE", {"test": ("test/test-close-ups/{n}fromG1.MP4.png", "GT/{n}fromG1.png", "{n}fromG1.MP4")}),
    ("RealBlur-J", {"test": make_restormer_paths("test/RealBlur_J", "scene230-{n}.png")}),
    (
        "RealBlur-R",
        make_both_splits(lambda split: make_restormer_paths(f"{split}/RealBlur_R", "scene230-{n}.png")),
    ),
    (
        "DPDD",
        {
            s: make_dpdd_paths(f"dd_dp_dataset_png/{s}_c/source", f"dd_dp_dataset_png/{s}_c/target")
            for s in ("train", "val", "test")
        },
    ),
    (
        "DPDD",
        {
            s: make_dpdd_paths(f"{directory}/inputC", f"{directory}/target")
            for s, directory in (("train", "DPDD/train"), ("val", "DPDD/val"), ("test", "test/DPDD"))
        },
    ),
    ("DIV2K", {"train": make_clean_paths("DIV2K_train_HR/{n:04}.png")}),
    ("DIV2K", {"train": make_clean_paths("Downloads/DIV2K/{n:04}.png")}),
    ("Flickr2K", {"train": make_clean_paths("Flickr2K/Flickr2K_HR/{n:06}.png")}),
    ("Flickr2K", {"train": make_clean_paths("Downloads/Flickr2K/{n:06}.png")}),
    ("WED", {"train": make_clean_paths("exploration_database_and_code/pristine_images/{n:05}.bmp")}),
    ("WED", {"train": make_clean_paths("Downloads/WaterlooED/{n:05}.bmp")}),
    ("BSD400", {"train": make_clean_paths("BSR/BSDS500/data/images/test/{n}.jpg")}),
    ("BSD400", {"train": make_clean_paths("Downloads/BSD400/{n}.jpg")}),
    *((name, {"test": make_clean_paths(f"test/{name}/{{n}}.png")}) for name in GAUSSIAN_TESTS),
    ("Urban100", {"test": (None, "image_SRF_4/img_{n:03}_SRF_4_HR.png", "img_{n:03}")}),
    ("Kodak24", {"test": make_clean_paths("kodim{n:02}.png")}),
    ("Kodak24", {"test": make_clean_paths("test/Kodak/kodim{n:02}.png")}),
    ("McMaster", {"test": make_clean_paths("{n}.tif")}),
    ("SIDD", {"train": make_sidd_paths("SIDD_Medium_Srgb/Data")}),
    (
        "SIDD",
        {
            "train": make_sidd_paths("Downloads/SIDD"),
            "test": make_matching_paths("val/SIDD/input_crops", "val/SIDD/target_crops"),
        },
    ),
    (
        "CSD",
        make_both_splits(
            lambda split: make_matching_paths(f"{split.title()}/Snow", f"{split.title()}/Gt", "{n}.tif")
        ),
    ),
    (
        "CSD",
        {
            "train": make_matching_paths("CSD/train2500/Snow", "CSD/train2500/Gt", "{n}.tif"),
            "test": make_matching_paths("CSD/test2000/Snow", "CSD/test2000/Gt", "{n}.tif"),
        },
    ),
    (
        "LOL-v1",
        {
            "train": make_matching_paths("our485/low", "our485/high"),
            "test": make_matching_paths("eval15/low", "eval15/high"),
        },
    ),
    ("LOL-v1", make_both_splits(lambda split: make_restormer_paths(f"LOLv1/{split.title()}"))),
    ("LOL-v2-real", make_both_splits(lambda split: make_lol_v2_paths(split.title()))),
    *(
        (
            name,
            make_both_splits(
                lambda split, index=directory: make_matching_paths(
                    f"{index}/{split.title()}/Low", f"{index}/{split.title()}/Normal"
                )
            ),
        )
        for name, directory in (
            ("LOL-v2-real", "LOLv2/Real_captured"),
            ("LOL-v2-synthetic", "LOLv2/Synthetic"),
        )
    ),
]


def write_dataset(name, splits, first_scene=0):
    expected = {}
    for index, (split, (lq, gt, stored_name)) in enumerate(splits.items()):
        expected[split] = {}
        for n in (1, 2, 10):
            scene, dtype = first_scene + 20 * index + n, np.uint16 if name == "DPDD" else np.uint8
            high = make_image(scene, True, dtype=dtype)
            high = save_image(SOURCE / gt.format(n=n), high[..., 0] if name in ("Set12", "BSD68") else high)
            low = save_image(SOURCE / lq.format(n=n), make_image(scene, False, dtype=dtype)) if lq else None
            expected[split][stored_name.format(n=n)] = low, high
    return expected


def test_every_dataset_has_a_case():
    assert {name.lower() for name, _ in CASES} == set(DATASETS)


@pytest.mark.parametrize(
    ("name", "splits"), CASES, ids=[f"{name}-{index}" for index, (name, _) in enumerate(CASES)]
)
def test_layout_pairs_by_content(name, splits):
    expected = write_dataset(name, splits)
    for directory in {path.parent for path in SOURCE.rglob("*.*")}:
        for stray in ("Thumbs.db", "._1.png", "readme.txt"):
            (directory / stray).write_text("stray")

    output_text = run_prepare(name.lower(), SOURCE, "--val", 0)

    for split, images in expected.items():
        assert_holds(Path("datasets", name, split), images)
        assert f"Found 3 {split} images where {name} has" in output_text
    assert Path("datasets", name, "val/gt.lmdb").exists() == ("train" in splits)
    assert "same scene" not in output_text


def test_each_set_is_picked_out_of_a_directory_that_holds_them_all():
    sets = {name: {"test": make_restormer_paths(f"test/{name}")} for name in (*RAIN_TESTS, "HIDE", "GoPro")}
    sets |= {name: {"test": make_clean_paths(f"test/{name}/{{n}}.png")} for name in GAUSSIAN_TESTS}
    sets |= dict(CASES[-2:]) | dict(CASES[:1])
    expected = {
        name: write_dataset(name, splits, 100 * index) for index, (name, splits) in enumerate(sets.items())
    }
    for name, splits in expected.items():
        run_prepare(name, SOURCE, "--val", 0)
        for split, images in splits.items():
            assert_holds(Path("datasets", name, split), images)


@pytest.mark.parametrize(
    ("name", "files", "source", "reason"),
    [
        ("rain100h", make_jorder_paths("Rain100L"), "Rain100L", "named as Rain100L"),
        ("rain100l", make_restormer_paths("train/Rain100L"), ".", "named as a train split"),
        ("bsd400", make_clean_paths("images/val/{n}.jpg"), "images/val", "named as a val split"),
        ("lol-v2-synthetic", make_lol_v2_paths("Test"), "LOL-v2/Real_captured/Test", "named as LOL-v2-real"),
        ("urban100", make_clean_paths("image_SRF_2/img_{n}_SRF_2_HR.png"), ".", "image_SRF_4"),
        ("gopro", make_restormer_paths("frames"), ".", "with --split test"),
        (
            "lol-v1",
            make_matching_paths("eval15/low", "eval15/bright"),
            ".",
            "has the degraded images, but no",
        ),
    ],
)
def test_another_set_or_split_is_not_mistaken_for_it(name, files, source, reason):
    write_dataset(name, {"any": files})
    with pytest.raises(InputError, match=reason):
        run_prepare(name, SOURCE / source)


def test_split_can_be_named_or_pointed_at():
    expected = write_dataset("GoPro", {"test": make_restormer_paths("frames")})
    run_prepare("gopro", SOURCE, "--split", "test")
    assert_holds(Path("datasets/GoPro/test"), expected["test"])

    expected = write_dataset("LOL-v1", {"test": make_matching_paths("eval15/low", "eval15/high")})
    assert "no train split" in run_prepare("lol-v1", SOURCE / "eval15")
    assert_holds(Path("datasets/LOL-v1/test"), expected["test"])


def test_two_copies_are_not_merged():
    write_dataset(
        "Rain100L", {"one": make_jorder_paths("a/Rain100L"), "other": make_jorder_paths("b/Rain100L")}
    )
    with pytest.raises(InputError, match=r"(?s)Several directories.*a/Rain100L.*b/Rain100L"):
        run_prepare("rain100l", SOURCE)


@pytest.mark.parametrize(
    ("name", "files", "unwanted"),
    [
        ("GoPro", make_gopro_paths("test"), ["GOPRO_Large/test/GOPR0381_11_00/blur_gamma/000001.png"]),
        ("HIDE", make_matching_paths("test/test-close-ups", "GT"), ["train/7.png", "GT/7.png"]),
        (
            "Rain100H",
            make_jorder_paths("Rain100H"),
            ["Rain100H/rainregion-001.png", "Rain100H/rainstreak-001.png"],
        ),
        ("Test2800", make_restormer_paths("Test2800", "926_{n}.jpg"), ["Test2800/input/926_10(1).jpg"]),
        ("BSD400", make_clean_paths("images/train/{n}.jpg"), ["images/val/101085.jpg"]),
        ("CSD", make_matching_paths("Test/Snow", "Test/Gt"), ["Test/Mask/1.png"]),
        ("DPDD", make_dpdd_paths("test_c/source", "test_c/target"), ["test_l/source/1P0A09017_L.png"]),
        ("Urban100", (None, "image_SRF_4/{n}_SRF_4_HR.png", "{n}"), ["image_SRF_4/1_SRF_4_LR.png"]),
    ],
)
def test_files_that_are_no_part_of_the_benchmark_stay_out(name, files, unwanted):
    split = "train" if name == "BSD400" else "test"
    expected = write_dataset(name, {split: files})
    for path in unwanted:
        save_image(SOURCE / path, make_image(99, True))
    run_prepare(name, SOURCE, "--val", 0)
    assert_holds(Path("datasets", name, split), expected[split])


@pytest.mark.parametrize(
    ("name", "directory", "clean_first"),
    [("Test100", "rain/test_syn", True), ("Test1200", "DID-MDN-test", False)],
)
def test_side_by_side_files_are_halved(name, directory, clean_first):
    expected = {str(n): (make_image(n, False), make_image(n, True)) for n in range(3)}
    for n, pair in expected.items():
        save_image(SOURCE / directory / f"{n}.png", np.hstack(pair[::-1] if clean_first else pair))
    run_prepare(name, SOURCE)
    assert_holds(Path("datasets", name, "test"), expected)


def test_test2800_takes_scenes_801_to_1000_with_all_their_draws():
    expected = {}
    for scene, directory in ((80, "training"), (800, "training"), (801, "training"), (1000, "testing")):
        high = save_image(SOURCE / directory / f"ground_truth/{scene}.jpg", make_image(scene, True))
        for draw in (1, 14):
            low = save_image(
                SOURCE / directory / f"rainy_image/{scene}_{draw}.jpg", make_image(scene, False) + draw
            )
            if scene > 800:
                expected[f"{scene}_{draw}"] = low, high
    run_prepare("test2800", SOURCE)
    assert_holds(Path("datasets/Test2800/test"), expected)


@pytest.mark.parametrize("variant", ["J", "R"])
def test_realblur_is_split_by_its_lists(variant):
    expected, lists = {"train": {}, "test": {}}, {}
    for index, (each, middle) in enumerate((("J", ""), ("R", "_BM3D"))):
        for split, scene in (("train", 1), ("test", 230), ("unlisted", 7)):
            directory = f"RealBlur-{each}{middle}_ECC_IMCORR_centroid_itensity_ref/scene{scene:03}"
            files = {n: (f"{directory}/blur/blur_{n}.png", f"{directory}/gt/gt_{n}.png") for n in (1, 2, 10)}
            lists[f"RealBlur_{each}_{split}_list.txt"] = "".join(
                f"{gt} {lq} \r\n" for lq, gt in files.values()
            )
            for n, (lq, gt) in files.items():
                pair = save_pair(SOURCE / lq, SOURCE / gt, 1000 * index + scene + n)
                if each == variant and split in expected:
                    expected[split][f"scene{scene:03}-{n}"] = pair
    with pytest.raises(InputError, match=f"RealBlur_{variant}_test_list.txt"):
        run_prepare(f"realblur-{variant}", SOURCE)

    for name, text in lists.items():
        (SOURCE / name).write_text(text)
    run_prepare(f"RealBlur_{variant}", SOURCE, "--val", 0)
    for split, images in expected.items():
        assert_holds(Path(f"datasets/RealBlur-{variant}", split), images)


def write_dpdd_dataset(counters):
    return {
        f"1P0A{low:04}": save_pair(
            SOURCE / f"test_c/source/1P0A{low:04}.png", SOURCE / f"test_c/target/1P0A{high:04}.png", low
        )
        for low, high in counters
    }


def test_dpdd_takes_every_offset_and_the_indoor_labels():
    expected = write_dpdd_dataset([(917, 916), (918, 919), (999, 1001)])
    np.save(SOURCE / "indoor_labels.npy", [1, 3])
    np.save(SOURCE / "outdoor_labels.npy", [2])
    run_prepare("dpdd", SOURCE)
    assert_holds(Path("datasets/DPDD/test"), expected)
    groups = {key: entry["group"] for key, entry in read_index("datasets/DPDD/test/gt.lmdb").items()}
    assert groups == {"1P0A0917": "indoor", "1P0A0918": "outdoor", "1P0A0999": "indoor"}


def test_dpdd_files_missing_on_both_roles_shift_nothing():
    expected = write_dpdd_dataset([(10, 11), (20, 19), (30, 31), (40, 41)])
    (SOURCE / "test_c/source/1P0A0010.png").unlink()
    (SOURCE / "test_c/target/1P0A0041.png").unlink()
    np.save(SOURCE / "indoor_labels.npy", [1, 2])
    np.save(SOURCE / "outdoor_labels.npy", [3, 4])
    with pytest.raises(InputError, match=r"(?s)1P0A0011.*1P0A0040"):
        run_prepare("dpdd", SOURCE)
    assert "only a combined score" in run_prepare("dpdd", SOURCE, "--skip-bad")
    assert_holds(Path("datasets/DPDD/test"), {name: expected[name] for name in ("1P0A0020", "1P0A0030")})
    assert all("group" not in entry for entry in read_index("datasets/DPDD/test/gt.lmdb").values())


def test_sidd_blocks_keep_their_order_and_colours():
    expected = {f"{i + 1:04}_{b + 1:02}": (make_image(9 * i + b, False), make_image(9 * i + b, True))
                for i in range(2) for b in range(3)}  # fmt: skip
    SOURCE.mkdir()
    for index, name in enumerate(("ValidationNoisyBlocksSrgb", "ValidationGtBlocksSrgb")):
        blocks = np.reshape([pair[index][..., ::-1] for pair in expected.values()], (2, 3, 24, 32, 3))
        savemat(SOURCE / f"{name}.mat", {name: blocks})
    run_prepare("sidd", SOURCE)
    assert_holds(Path("datasets/SIDD/test"), expected)

    file = SOURCE / "ValidationGtBlocksSrgb.mat"
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(InputError, match=f"{file.name}: not a readable"):
        run_prepare("sidd", SOURCE, "--overwrite")


def test_urban100_grey_copy_is_opencvs_grey_decoding():
    file = SOURCE / "img_001.png"
    save_image(file, np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8))
    run_prepare("urban100", SOURCE)
    gray = read_lmdb_images(Path("datasets/Urban100/test"), "gray")["img_001"]
    np.testing.assert_array_equal(gray, cv2.imread(str(file), cv2.IMREAD_GRAYSCALE))


def test_a_cropped_copy_is_pointed_out():
    save_image(SOURCE / "kodim01.png", make_image(1, True, (500, 500)))
    save_image(SOURCE / "kodim04.png", make_image(4, True, (768, 512)))
    assert "1 test images differ from Kodak24's 768×512 (one is 500×500)" in run_prepare("kodak24", SOURCE)


def test_prepare_command_makes_the_path_it_was_asked_about():
    write_dataset("Rain100L", {"test": make_jorder_paths("Rain100L")})
    path = Path("my data/Rain100L/test/lq.lmdb")
    run_prepare(*shlex.split(get_prepare_command(path).replace("SOURCE", str(SOURCE)))[2:])
    assert path.is_dir()
    assert get_prepare_command("datasets/GoPro/val/gt.lmdb") == "eaformer prepare gopro SOURCE"
    assert get_prepare_command("datasets/Mine/test/gt.lmdb").endswith("--name Mine --split test")
    assert get_prepare_command("photos/sharp") is None
