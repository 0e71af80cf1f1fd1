"""What `run_prepare`, `score` and training all get from the one reader of image sets."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from eaformer_arch.data.image_sets import count_training_images
from eaformer_arch.data.similarity import is_same_scene
from eaformer_arch.errors import InputError
from eaformer_arch.training.loading.datasets import RestorationDataset
from tests.datasets_prep.miniatures import make_image, read_lmdb_images, run_prepare, save_image, save_pair

IMAGES = [
    cv2.resize(image(), (96, 96), interpolation=cv2.INTER_AREA)
    for image in (data.cat, data.coffee, data.astronaut, data.rocket)
]
PAIRS = ("pairs", "--lq", "lq", "--gt", "gt", "--name", "Mine")
DATASET = Path("datasets/Mine")


@pytest.fixture(params=["prepare", "score", "train"])
def reader(request, eaformer):
    """Reads the directories lq and gt, and returns how many pairs were used and what was said."""

    def read_pairs():
        if request.param == "prepare":
            output_text = run_prepare(*PAIRS, "--split", "test")
            return len(read_lmdb_images(DATASET / "test", "gt")), output_text
        if request.param == "score":
            result = eaformer("score", "lq", "gt", "--json")
            return json.loads(result.stdout)["count"], result.stderr
        dataset = RestorationDataset(
            {"name": "Mine", "phase": "val", "dataroot_lq": "lq", "dataroot_gt": "gt"}
        )
        return len([dataset[index] for index in range(len(dataset))]), "\n".join(dataset.diagnostics.messages)

    return read_pairs


def save_numbered_pairs(count, directory="."):
    for n in range(count):
        save_pair(Path(directory, f"lq/{n}.png"), Path(directory, f"gt/{n}.png"), n)


def add_fog(image):
    """A veil that thickens upwards, and outweighs the scene's own light and dark."""
    veil = np.linspace(0.95, 0.1, len(image))[:, None, None]
    return (image * (1 - veil) * 0.4 + 255 * veil).astype(np.uint8)


@pytest.mark.parametrize(
    ("lq", "gt", "scenes"),
    [
        ("cat_{}.png", "dog_{}.png", [(0, 1)]),
        ("cat_{}.png", "dog_{}.png", [(0, 1), (1, 2), (2, 3), (3, 3)]),  # shifted, and one alike by luck
        ("{}_Method.png", "{}.png", [(0, 1), (1, 0)]),
        ("a/IMG_{}.jpg", "a/DSC_00{}.tif", [(2, 0), (3, 3)]),
    ],
)
def test_a_guess_that_the_images_do_not_bear_out_is_rejected(reader, lq, gt, scenes):
    for n, (low, high) in enumerate(scenes):
        save_image(Path("lq", lq.format(n)), IMAGES[low])
        save_image(Path("gt", gt.format(n)), IMAGES[high])
    with pytest.raises(InputError, match="do not look like the same scene"):
        reader()


@pytest.mark.parametrize("degrade", [add_fog, np.zeros_like, np.flipud], ids=["fog", "black", "unlike"])
def test_most_pairs_confirm_the_rule_for_all(reader, degrade):
    for n, image in enumerate(IMAGES):
        save_image(Path(f"lq/rain-{n}.png"), degrade(image) if n == 0 else image // 2)
        save_image(Path(f"gt/norain-{n}.png"), image)
    assert reader()[0] == len(IMAGES)


@given(st.sampled_from(range(4)), st.floats(0.03, 1), st.floats(0, 0.1), st.floats(0.1, 2), st.booleans())
def test_degradation_keeps_a_scene_alike_and_others_unlike(scene, gain, noise, blur, fog):
    degraded = cv2.GaussianBlur(add_fog(IMAGES[scene]) if fog else IMAGES[scene], (0, 0), blur) / 255
    degraded += np.random.default_rng(0).normal(0, 0 if fog else noise, degraded.shape)
    verdicts = [is_same_scene((degraded * gain).astype(np.float32), image) for image in IMAGES]
    assert verdicts == [index == scene for index in range(4)]


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, lambda path: path.symlink_to(path.name), lambda path: path.symlink_to(os.devnull)],
    ids=["pipe", "looping link", "device"],
)
def test_what_is_no_file_is_named_and_skipped(reader, make):
    save_numbered_pairs(2)
    make(Path("lq/9.png"))
    Path("gt/loop").symlink_to("loop")
    Path("gt/up").symlink_to(".")
    count, output_text = reader()
    assert count == 2 and "Skipped lq/9.png" in output_text


def test_a_pipe_in_a_download_is_skipped():
    save_image(Path("download/kodim01.png"), make_image(0, True))
    os.mkfifo("download/kodim02.png")
    assert "kodim02.png: not a regular file" in run_prepare("kodak24", "download")


@pytest.mark.parametrize("bad", range(4))
def test_a_bad_file_is_never_the_one_held_out(bad):
    save_numbered_pairs(4)
    Path(f"gt/{bad}.png").write_bytes(b"")
    run_prepare(*PAIRS, "--skip-bad")
    training, validation = (list(read_lmdb_images(DATASET / split, "gt")) for split in ("train", "val"))
    assert len(validation) == 1 and sorted(training + validation) == [str(n) for n in range(4) if n != bad]


def test_copies_of_a_held_out_image_are_held_out_too():
    for n in range(4):
        save_image(Path(f"lq/{n}.png"), make_image(n // 2, False) + n)
        save_image(Path(f"gt/{n}.{'bmp' if n % 2 else 'png'}"), make_image(n // 2, True))
    assert "Also held out 1" in run_prepare(*PAIRS)
    assert (
        list(read_lmdb_images(DATASET / "train", "gt")),
        list(read_lmdb_images(DATASET / "val", "gt")),
    ) == (["0", "1"], ["2"])


def drop_sources():
    """Leaves the indexes as the first release wrote them."""
    for path in DATASET.glob("*/index.json"):
        index = json.loads(path.read_text())
        index["images"] = {key: {"name": entry["name"]} for key, entry in index["images"].items()}
        path.write_text(json.dumps(index))


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize(
    ("options", "split", "expected"),
    [((), "val", 0), (("--val", 0), "val", 3), (("--val", 0, "--patch", 16), "val", 3), ((), "train", 2)],
)
def test_a_score_on_training_images_says_so_everywhere(eaformer, options, split, expected, first_release):
    save_numbered_pairs(3)
    run_prepare(*PAIRS, *options)
    if first_release:
        drop_sources()
    roles = [DATASET / split / f"{role}.lmdb" for role in ("lq", "gt")]
    assert json.loads(eaformer("score", *roles, "--json").stdout)["training_images"] == expected
    table = eaformer("score", *roles, "--csv", "scores.csv").stdout
    for text in (table, Path("scores.csv").read_text()):
        assert ("Scored on training images" in text) == bool(expected)


def test_training_images_are_known_by_content_and_not_by_name():
    save_numbered_pairs(3)
    run_prepare("clean", "gt", "--name", "Mine", "--val", 0)
    save_image(Path("unseen/0.png"), make_image(9, True))
    save_image(Path("unseen/renamed.bmp"), make_image(1, True))
    for name in ("Mine", "Other"):
        run_prepare("clean", "unseen", "--name", name, "--split", "test")
    other = [Path("datasets/Other/test/gt.lmdb")]
    assert count_training_images([DATASET / "test/gt.lmdb"]) == 1
    assert (count_training_images(other), count_training_images(other, [DATASET / "train/gt.lmdb"])) == (0, 1)
    Path("unseen/link.png").symlink_to("../gt/2.png")
    shutil.copy("gt/0.png", "unseen/copy.png")
    assert count_training_images([Path("unseen"), Path("gt")], [Path("gt")]) == 2 + 3


def test_the_directory_that_a_training_set_was_prepared_from_holds_training_images():
    save_numbered_pairs(3)
    run_prepare(*PAIRS, "--patch", 16)
    save_image(Path("gt/unseen.png"), make_image(9, True))
    Path("gt/broken.png").touch()
    assert count_training_images([Path("gt")], [DATASET / "train/gt.lmdb"]) == 2  # One was held out.


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("index.json", '{"version": 1, "images": {"0": []}}', "should have a name"),
        ("index.json", '{"version": 1, "images": {"0": {"name": 5}}}', "should have a name"),
        ("index.json", "[" * 100_000, "not valid JSON"),
        ("gt.lmdb/meta_info.txt", f"0.png ({'9' * 5000},1,3) 1", "expected 'name.png"),
        ("gt.lmdb/meta_info.txt", None, "not a regular file"),
    ],
    ids=range(5),
)
def test_a_corrupt_listing_is_named(eaformer, file, content, cause):
    save_numbered_pairs(1)
    run_prepare(*PAIRS, "--split", "test")
    path = DATASET / "test" / file
    path.unlink()
    path.write_text(content) if content else os.mkfifo(path)
    with pytest.raises(InputError, match=f"{path}.*{cause}"):
        eaformer("score", "lq", DATASET / "test/gt.lmdb")


def test_lmdbs_pair_by_key_when_one_was_copied_away_from_its_index(eaformer):
    save_pair(Path("lq/a.b.png"), Path("gt/a.b.png"), 0)
    run_prepare(*PAIRS, "--split", "test")
    shutil.copytree(DATASET / "test/lq.lmdb", "lq.lmdb")
    result = json.loads(eaformer("score", "lq.lmdb", DATASET / "test/gt.lmdb", "--json").stdout)
    assert (result["set"], [image["name"] for image in result["images"]]) == ("Mine", ["a.b"])
