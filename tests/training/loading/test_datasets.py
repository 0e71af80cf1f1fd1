import pickle
import random
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from basicsr.data.paired_image_dataset import PairedImageDataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from datasets_prep.builder import PrepareOptions
from datasets_prep.prepare import prepare_pairs
from eaformer_arch.data.index import write_index
from eaformer_arch.degradations import DEGRADATIONS
from eaformer_arch.errors import InputError
from eaformer_arch.training.loading.datasets import RestorationDataset
from tests.training.options.support import make_image, write_set

both_stores = pytest.mark.parametrize("suffix", ["", ".lmdb"])
NOISE = {"type": "gaussian", "sigma": 25}


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_dataset(gt, lq=None, phase="val", **keys):
    return RestorationDataset({"name": "set", "phase": phase, "dataroot_gt": gt, "dataroot_lq": lq, **keys})


def to_array(tensor):
    return tensor.permute(1, 2, 0).numpy()


@both_stores
def test_pairs_equal_those_of_the_upstream_dataset(suffix):
    lq, gt = (
        write_set(f"{seed}{suffix}", {"a": make_image(seed), "b": make_image(seed + 2)}) for seed in (0, 1)
    )
    backend = {"type": "lmdb" if suffix else "disk"}
    upstream = PairedImageDataset(
        {"dataroot_lq": lq, "dataroot_gt": gt, "io_backend": backend, "phase": "val", "scale": 1}
    )
    expected = sorted((upstream[0], upstream[1]), key=lambda item: item["gt_path"])
    del upstream  # It holds the LMDBs open.
    actual = build_dataset(gt, lq)
    assert [item["name"] for item in actual] == ["a", "b"]
    for item, reference in zip(actual, expected, strict=True):
        assert torch.equal(item["lq"], reference["lq"])
        assert torch.equal(item["gt"], reference["gt"])


@both_stores
def test_sixteen_bits_are_kept_or_cut_as_opencv_cuts_them(suffix):
    deep = make_image(0, dtype=np.uint16)
    root = write_set(f"deep{suffix}", {"a": deep})
    np.testing.assert_allclose(
        to_array(build_dataset(root, root)[0]["gt"]) * 65535, deep[..., ::-1], atol=0.01
    )
    opencv = cv2.imdecode(cv2.imencode(".png", deep)[1], cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_allclose(
        to_array(build_dataset(root, root, bit_depth=8)[0]["gt"]) * 255, opencv, atol=1e-4
    )


@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_awkward_files_mean_the_same_from_a_directory_and_from_its_lmdb(color):
    gray, deep, alpha = make_image(0, channels=1), make_image(1, dtype=np.uint16), make_image(2, channels=4)
    write_set("photos", {"grey": gray, "deep": deep, "alpha": alpha})
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(make_image(3)).save("photos/turned.v2.JPG", exif=exif)
    Path("photos/notes.txt").write_text("not an image")
    shutil.copytree("photos", "copies")
    prepare_pairs(Path("copies"), Path("photos"), "set", PrepareOptions(out=Path("out"), split="test"))

    unpacked, stored = (
        {item["name"]: to_array(item["gt"]) for item in build_dataset(gt, lq, color=color)}
        for gt, lq in (("photos", "copies"), ("out/set/test/gt.lmdb", "out/set/test/lq.lmdb"))
    )
    np.testing.assert_equal(unpacked, stored)
    channels = 3 if color == "rgb" else 1
    assert unpacked["turned.v2"].shape == (32, 24, channels)
    np.testing.assert_allclose(unpacked["grey"] * 255, gray.repeat(channels, axis=2), atol=1e-4)
    opaque = cv2.cvtColor(alpha, cv2.COLOR_BGRA2RGB if color == "rgb" else cv2.COLOR_BGRA2GRAY)
    np.testing.assert_allclose(unpacked["alpha"] * 255, np.atleast_3d(opaque), atol=1e-4)


def test_test_noise_is_the_benchmarks():
    images = {"a": make_image(0), "b": make_image(1)}
    for item in build_dataset(write_set("gt", images), degradation=NOISE):
        expected = np.float32(images[item["name"]][..., ::-1] / 255)
        np.random.seed(0)
        expected += np.random.normal(0, 25 / 255, expected.shape)
        np.testing.assert_array_equal(to_array(item["lq"]), expected)


def test_training_noise_is_fresh_unclipped_and_of_the_level_asked():
    black = write_set("gt", {"a": np.zeros((64, 64, 3), np.uint8)})
    random.seed(0)
    fixed = build_dataset(black, phase="train", gt_size=64, degradation=NOISE)
    first, second = fixed[0]["lq"] * 255, fixed[0]["lq"] * 255
    assert first.std() == pytest.approx(25, abs=0.5)
    assert first.mean() == pytest.approx(0, abs=0.7)
    assert (first - second).std() == pytest.approx(25 * 2**0.5, abs=0.8)

    blind = build_dataset(black, phase="train", gt_size=64, degradation=NOISE | {"sigma": [10, 50]})
    levels = [float(blind[0]["lq"].std() * 255) for _ in range(50)]
    assert 9.5 < min(levels) < 15 < 45 < max(levels) < 51

    stored = (
        build_dataset(black, phase="train", gt_size=64, degradation=NOISE | {"quantize": True})[0]["lq"] * 255
    )
    assert stored.min() == 0 < stored.max()
    torch.testing.assert_close(stored, stored.round())


@pytest.mark.parametrize("degradation_type", sorted(DEGRADATIONS.keys() - {"none"}))
@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_a_seed_fixes_a_training_item_and_nothing_moves_a_validation_item(degradation_type, color):
    root, keys = (
        write_set("gt", {"a": make_image(0)}),
        {"degradation": NOISE | {"type": degradation_type}, "color": color},
    )
    train, val = (
        build_dataset(root, phase="train", gt_size=16, use_rot=True, **keys),
        build_dataset(root, **keys),
    )

    def sample_item(source, seed):
        random.seed(seed)
        return source[0]

    assert torch.equal(sample_item(train, 0)["lq"], sample_item(train, 0)["lq"])
    assert not torch.equal(sample_item(train, 0)["lq"], sample_item(train, 1)["lq"])
    assert torch.equal(sample_item(val, 0)["lq"], sample_item(val, 1)["lq"])
    item = sample_item(train, 0)
    assert (item["lq"].shape, item["lq"].dtype) == (item["gt"].shape, torch.float32)
    assert not torch.equal(item["lq"], item["gt"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 24), st.randoms(use_true_random=False))
def test_patches_are_aligned_whatever_the_sizes(height, width, size, source):
    clean = make_image(0, height, width)
    pairs = build_dataset(
        write_set("gt", {"a": clean}), write_set("lq", {"a": ~clean}), "train", use_hflip=True, use_rot=True
    )
    pairs.opt["gt_size"] = size
    random.seed(source.getrandbits(32))
    item = pairs[0]
    torch.testing.assert_close(item["lq"] + item["gt"], torch.ones(3, size, size))


@pytest.mark.parametrize(
    ("keys", "count"),
    [([], 1), (["use_hflip"], 2), (["use_hflip", "use_vflip"], 4), (["use_hflip", "use_rot"], 8)],
)
def test_only_the_flips_asked_for_are_drawn(keys, count):
    image = make_image(0, 4, 4, 1)
    root = write_set("gt", {"a": image})
    patches = build_dataset(root, root, "train", gt_size=4, color="gray", **dict.fromkeys(keys, True))
    random.seed(0)
    drawn = {(patches[0]["gt"] * 255).round().byte().numpy().tobytes() for _ in range(100)}
    flips = [image, image[:, ::-1], image[::-1], image[::-1, ::-1]]
    assert drawn == {view.tobytes() for view in [*flips, *(flip.swapaxes(0, 1) for flip in flips)][:count]}


@pytest.mark.parametrize(
    "key", ["overview", "recolour", "soften", "grey", "night", "tint", "detail", "haze", "lens_blur"]
)
def test_variety_changes_training_items_only(key):
    gt, lq = write_set("gt", {"a": make_image(0)}), write_set("lq", {"a": make_image(1)})

    def sample_item(phase, probability):
        random.seed(0)
        return build_dataset(gt, lq, phase, gt_size=8, variety={key: probability})[0]["lq"]

    assert sample_item("train", 1).shape == (3, 8, 8)
    assert not torch.equal(sample_item("train", 1), sample_item("train", 0))
    assert torch.equal(sample_item("val", 1), sample_item("val", 0))


def test_haze_and_lens_blur_change_the_target_like_the_input():
    stripes = np.tile(np.array([[[40], [40], [200], [200]]], np.uint8), (32, 8, 3))
    root = write_set("gt", {"a": stripes})
    for key in ("haze", "lens_blur"):
        items = list(sample_items(build_dataset(root, root, "train", gt_size=32, variety={key: 1}), 10))
        assert all(torch.equal(item["lq"], item["gt"]) for item in items)
        assert np.mean([item["gt"].std() for item in items]) < 0.8 * stripes.std() / 255


def test_several_roots_are_joined_and_the_index_names_the_images():
    roots = [write_set("set/gt.lmdb", {"k": make_image(0)}), write_set("more", {"a": make_image(1)})]
    write_index(Path("set"), {"k": {"name": "café", "group": "indoor"}}, from_training=False)
    for dataroot in (roots, "\n".join(roots)):
        items = [(item["name"], item["group"]) for item in build_dataset(dataroot, degradation=NOISE)]
        assert items == [("1/café", "indoor"), ("2/a", "")]


@pytest.mark.parametrize(("cache", "is_kept"), [("auto", True), (False, False)])
def test_a_small_training_set_is_decoded_once_and_items_do_not_share_its_memory(cache, is_kept):
    root = write_set("gt", {"a": make_image(0, 8, 8)})
    patches = build_dataset(root, root, "train", gt_size=8, cache=cache)
    first = patches[0]["gt"].clone()
    patches[0]["gt"].zero_()
    write_set("gt", {"a": make_image(1, 8, 8)})
    assert torch.equal(patches[0]["gt"], first) == is_kept


@both_stores
def test_one_message_names_every_orphan_and_unequal_pair(suffix):
    lq = write_set(f"lq{suffix}", {"fine": make_image(0), "uneven": make_image(0), "alone": make_image(0)})
    gt = write_set(
        f"gt{suffix}", {"fine": make_image(0), "uneven": make_image(0, 24, 33), "spare": make_image(0)}
    )
    with pytest.raises(InputError, match="3 problems") as raised:
        build_dataset(gt, lq)
    assert all(f"{name}.png" in str(raised.value) for name in ("uneven", "alone", "spare"))


def test_files_that_differ_only_in_extension_get_names_of_their_own():
    for role in ("gt", "lq"):
        write_set(role, {"a": make_image(0), "b": make_image(1)})
        cv2.imwrite(f"{role}/a.bmp", make_image(2))
    assert [item["name"] for item in build_dataset("gt", "lq")] == ["a.bmp", "a.png", "b"]


def test_an_unreadable_file_is_named():
    root = write_set("gt", {"cut": make_image(0)})
    Path("gt/cut.png").write_bytes(Path("gt/cut.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"gt/cut\.png"):
        build_dataset(root, root)[0]
    Path("gt/text.png").write_text("not an image")
    with pytest.raises(InputError, match=r"gt/text\.png"):
        build_dataset(root, root)


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("data.mdb", lambda data: data[: len(data) // 2], "truncated"),
        ("data.mdb", lambda data: b"text" * 4096, "cannot open"),
        ("meta_info.txt", lambda data: data + b"more.png (8,8,3) 1\n", "lists 2 images and stores 1"),
        ("meta_info.txt", lambda data: data.replace(b"a.png", b"b.png"), "b.png is listed"),
        ("meta_info.txt", lambda data: data.replace(b"(200", b"(100"), "decodes as 200×200"),
        ("meta_info.txt", lambda data: b"a.png", "expected 'name.png"),
    ],
)
def test_a_corrupt_lmdb_is_named(file, corrupt, message):
    root = write_set("gt.lmdb", {"a": make_image(0, 200, 200)})
    Path(root, file).write_bytes(corrupt(Path(root, file).read_bytes()))
    with pytest.raises(InputError, match=message) as raised:
        build_dataset(root, root)[0]
    assert "gt.lmdb" in str(raised.value)


def test_one_lmdb_serves_validation_forked_workers_and_pickled_copies():
    root = write_set("gt.lmdb", {"a": make_image(0, 8, 8)})
    Path("link.lmdb").symlink_to(root)
    expected = build_dataset(root, "link.lmdb")[0]["gt"]
    train = build_dataset(root, root, "train", gt_size=8, cache=False)
    (batch,) = DataLoader(train, num_workers=1, multiprocessing_context="fork")
    assert torch.equal(batch["gt"][0], expected)
    assert torch.equal(pickle.loads(pickle.dumps(train))[0]["gt"], expected)


def test_an_lmdb_that_was_prepared_again_is_opened_again():
    write_set("new.lmdb", {"b": make_image(1)})
    root = write_set("gt.lmdb", {"a": make_image(0)})
    assert build_dataset(root, root)[0]["name"] == "a"
    shutil.rmtree(root)
    Path("new.lmdb").rename(root)
    assert build_dataset(root, root)[0]["name"] == "b"


def sample_items(source, count):
    for seed in range(count):
        random.seed(seed)
        yield source[0]


def test_a_mix_draws_by_share_however_many_images_a_source_has():
    many = write_set("many", {str(n): make_image(n) for n in range(5)})
    gt, lq = write_set("gt", {"a": make_image(5)}), write_set("lq", {"a": make_image(6)})
    mix = [{"share": 1, "degradation": {"type": "none"}}, {"share": 3, "dataroot_gt": gt, "dataroot_lq": lq}]
    items = list(sample_items(build_dataset(many, phase="train", gt_size=8, mix=mix), 300))
    untouched = [item["gt_path"] for item in items if torch.equal(item["lq"], item["gt"])]
    assert len(untouched) / 300 == pytest.approx(0.25, abs=0.06)
    assert set(untouched) == {str(path) for path in Path(many).iterdir()}


def test_a_blurred_patch_holds_light_from_beyond_its_edges():
    ramp = np.tile(np.arange(0, 240, 4, dtype=np.uint8)[None, :, None], (60, 1, 3))
    blur = {"type": "defocus", "radius": 3, "gamma": 1}
    source = build_dataset(write_set("gt", {"a": ramp}), phase="train", gt_size=12, degradation=blur)
    for item in sample_items(source, 5):
        # Blur leaves a ramp as it is, unless the ramp is mirrored at the patch's edge.
        assert item["lq"].shape == (3, 12, 12)
        torch.testing.assert_close(item["lq"], item["gt"], atol=1.2 / 255, rtol=0)


@pytest.mark.parametrize(("zoom", "slope"), [(0.5, 8), (2, 2), (0.05, 20)])
def test_zoom_resizes_input_and_target_alike_as_far_as_the_image_allows(zoom, slope):
    ramp = np.tile(np.arange(0, 240, 4, dtype=np.uint8)[None, :, None], (60, 1, 3))
    gt, lq = write_set("gt", {"a": ramp}), write_set("lq", {"a": ramp})
    for item in sample_items(build_dataset(gt, lq, "train", gt_size=12, variety={"zoom": [zoom, zoom]}), 3):
        assert torch.equal(item["lq"], item["gt"])
        assert item["gt"][..., 2:-2].diff(dim=2).mean() * 255 == pytest.approx(slope, rel=0.05)
