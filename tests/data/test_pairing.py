from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch.data.diagnostics import Diagnostics
from eaformer_arch.data.image_sets import ImageSet, pair_sets
from eaformer_arch.data.pairing import pair_by_frame_number, pair_by_name


def pair_files(lq, gt):
    def name_files(directory, files):
        return {Path(directory, file): file.rsplit(".", 1)[0] for file in files}

    pairing = pair_by_name(name_files("lq", lq), name_files("gt", gt))
    return {(low.name, high.name) for _, low, high in pairing.pairs}, pairing


@pytest.mark.parametrize(
    ("lq", "gt"),
    [
        (["a.b.JPG", "a.c.png"], ["a.b.png", "a.c.png"]),
        (["a.jpg", "a.png"], ["a.jpg", "a.png"]),
        (["Istanbul_blur1.png"], ["Istanbul_sharp1.png"]),
        (["rain-001.png", "rain-010.png"], ["norain-001.png", "norain-010.png"]),
        (["IMG_1.png", "IMG_2.png"], ["img_1.png", "img_2.png"]),
        (["1.png", "10.png"], ["001.png", "010.png"]),
        (["0001x2.png", "0002x2.png"], ["0001.png", "0002.png"]),
        (["rain-1_Derain_Rain13K.png", "rain-2_Derain_Rain13K.png"], ["norain-1.png", "norain-2.png"]),
        (["rain-1_rain_seed2.png", "rain-2_rain_seed2.png"], ["rain-1.png", "rain-2.png"]),
        (["a_1_run_3.png"], ["a_1.png"]),
        (["1_NOISY_SRGB_010.PNG", "1_NOISY_SRGB_011.PNG"], ["1_GT_SRGB_010.PNG", "1_GT_SRGB_011.PNG"]),
    ],
)
def test_names_that_belong_together(lq, gt):
    pairs, pairing = pair_files(lq, gt[::-1])
    assert pairs == set(zip(lq, gt, strict=True))
    assert not pairing.errors
    assert bool(pairing.messages) == (Path(lq[0]).stem != Path(gt[0]).stem)


@pytest.mark.parametrize(
    ("lq", "gt"),
    [
        (["cat.png"], ["dog.png"]),
        (["blur1.png", "blur2.png"], ["sharp3.png", "sharp4.png"]),
        (["cat1.png", "dog2.png"], ["cow1.png", "hen2.png"]),
        (["a.jpg", "a.png"], ["a.tif"]),
        (["low1.png"], ["high01.png", "high1.png"]),
    ],
)
def test_doubtful_names_are_reported_not_paired(lq, gt):
    pairs, pairing = pair_files(lq, gt)
    assert not pairs
    assert all(file in "".join(pairing.errors) for file in lq + gt)


@given(st.sets(st.integers(0, 30), min_size=1), st.sets(st.integers(0, 30), min_size=1), st.booleans())
def test_missing_files_never_shift_the_others(lq_paths, gt_paths, marked):
    lq, gt = ("x_blur{}.png", "x_sharp{}.png") if marked else ("{}.png", "{}.png")
    pairs, pairing = pair_files(map(lq.format, lq_paths), map(gt.format, gt_paths))
    assert pairs == {(lq.format(n), gt.format(n)) for n in lq_paths & gt_paths}
    assert len(pairing.errors) == len(lq_paths ^ gt_paths)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.sampled_from([-1, 1, 2])), min_size=1, max_size=12), st.data()
)
def test_one_missing_shot_never_mispairs_neighbours(steps, data):
    truth, counter = set(), 0
    for gap, offset in steps:
        low = counter + gap + (offset < 0)
        truth.add((Path(f"lq/A{low:04}.png"), Path(f"gt/A{low + offset:04}.png")))
        counter = max(low, low + offset)
    lq_paths, gt_paths = (sorted(paths) for paths in zip(*truth, strict=True))
    assert set(pair_by_frame_number(lq_paths, gt_paths, Diagnostics())) == truth

    gt_paths.remove(data.draw(st.sampled_from(gt_paths)))
    diagnostics = Diagnostics()
    assert set(pair_by_frame_number(lq_paths, gt_paths, diagnostics)) < truth
    assert diagnostics.errors


def test_subdirectories_accents_and_one_directory_inside_the_other():
    for file in ("set/a/1.png", "set/b/1.png", "set/caf\u00e9.png"):
        for path in (Path(file), Path(file.replace("set/", "set/low/").replace("\u00e9", "e\u0301"))):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    pairing = pair_sets(ImageSet(Path("set/low")), ImageSet(Path("set"), exclude=Path("set/low")))
    assert {name: gt.as_posix() for name, _, gt in pairing.pairs} == {
        "a/1": "set/a/1.png",
        "b/1": "set/b/1.png",
        "caf\u00e9": "set/caf\u00e9.png",
    }
    assert not pairing.errors
