import itertools
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from skimage.metrics import peak_signal_noise_ratio

from eaformer_arch.errors import InputError
from eaformer_arch.evaluation import figure
from eaformer_arch.evaluation.crops import Box, Crop, Scene, find_max_variance_box
from tests.evaluation.pairs import IMAGE, make_noisy_pair, round_to_8_bits
from tests.evaluation.test_compare_command import write_summary
from tests.evaluation.test_score_command import save_image, score_json

CLEAN = IMAGE[50:146, 150:278] // 2
SETS = ("--clean", "gt", "--degraded", "lq")


@pytest.fixture
def images(eaformer):
    """The methods agree except in one square, though both are furthest from the clean image elsewhere."""
    good = CLEAN + 2
    good[:24, :24] += 60
    worse = good.copy()
    worse[40:64, 70:94] += 30
    made = {
        "gt/norain-1.png": CLEAN,
        "lq/rain-1.png": CLEAN + 50,
        "a/rain-1.png": worse,
        "b/rain-1_B.png": good,
    }
    for path, pixels in made.items():
        save_image(Path(path), pixels)
    return [CLEAN + 50, worse, good, CLEAN]


@pytest.fixture
def drawn(monkeypatch):
    metrics, draw = [], figure.draw_figure
    monkeypatch.setattr(
        figure, "draw_figure", lambda *requested: metrics.append(draw(*requested)) or metrics[-1]
    )
    return metrics


@pytest.mark.parametrize(
    ("options", "box"), [((), (70, 40, 24, 24)), (("--box", "5,6,30,20"), (5, 6, 30, 20))]
)
def test_each_crop_stands_over_its_name_and_psnr(eaformer, images, drawn, options, box):
    output_text = eaformer("figure", *SETS, "$A$=a", "b", "--image", "rain-1", "-o", "f.pdf", *options).stdout
    left, top, width, height = box
    assert f"--box {left},{top},{width},{height}" in output_text
    overview, *panels = drawn[0].axes
    assert overview.patches[0].get_bbox().bounds == box
    for panel, pixels in zip(panels, images, strict=True):
        np.testing.assert_array_equal(
            panel.images[0].get_array(), pixels[top : top + height, left : left + width]
        )
    scores = [f"{peak_signal_noise_ratio(CLEAN, pixels):.2f} dB" for pixels in images[:3]]
    texts = drawn[0].texts
    assert [t.get_text() for t in texts] == [
        "rain-1",
        "Degraded",
        scores[0],
        "$A$",
        scores[1],
        "b",
        scores[2],
        "Clean",
        "PSNR",
    ]
    assert [t.get_text() for t in texts if t.get_fontweight() == "bold"] == [scores[2]]
    assert b"/Type3" not in Path("f.pdf").read_bytes()


def test_a_test_run_gives_its_protocol_and_labels_and_lmdbs_serve(eaformer, images, drawn):
    eaformer("prepare", "pairs", "--lq", "lq", "--gt", "gt", "--name", "Set", "--split", "test")
    shutil.copytree("b", f"{write_summary('run', 20, labels=['self-ensemble'])}/visualization/Set")
    sets = "--clean", "datasets/Set/test/gt.lmdb", "--degraded", "datasets/Set/test/lq.lmdb"
    output_text = eaformer(
        "figure", *sets, "B=run/visualization/Set", "--image", "rain-1", "-o", "f.png", "--width", 3.5
    )
    assert "rain protocol" in output_text.stdout and "+ self-ensemble" in [
        text.get_text() for text in drawn[0].texts
    ]
    assert cv2.imread("f.png").shape[1] == 3.5 * 400


@given(st.integers(1, 200), st.integers(1, 40), st.integers(2, 4))
def test_the_box_is_where_a_plain_search_finds_most_variance(height, width, count):
    images = np.random.default_rng(height).integers(256, size=(count, height, width, 3), dtype=np.uint8)
    box = find_max_variance_box(list(images))
    variance = images.var(axis=0).sum(axis=2)
    sums = np.lib.stride_tricks.sliding_window_view(variance, (box.height, box.width)).sum(axis=(2, 3))
    assert sums[box.top, box.left] == pytest.approx(sums.max())


@pytest.mark.parametrize(("methods", "size"), [(1, (60, 90)), (2, (90, 60)), (3, (30, 200)), (9, (60, 60))])
def test_nothing_overlaps_or_leaves_the_page(methods, size):
    crops = [Crop("A rather long name\n+ self-ensemble", CLEAN[:8, :8], 30.0)] * (methods + 2)
    page = figure.draw_figure([Scene("雨", CLEAN[: size[0], : size[1]], Box(0, 0, 8, 8), crops)] * 2, 7.16)
    FigureCanvasAgg(page).draw()
    boxes = [item.get_window_extent().padded(-1) for item in [*page.axes, *page.texts]]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(page.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--image", "rain-2"], "has no image 'rain-2'"),
        (["--box", "120,0,20"], "does not fit"),
        (["--box", "1,2,0"], "expected LEFT,TOP,SIZE"),
        (["-o", "a/rain-1.png", "--overwrite"], "is an input"),
        (["-o", "cats/cat_1.png"], "exists"),
        (["-o", "f.jpg"], "written as .pdf"),
        (["a=b"], "the same name"),
        (["雨=b"], "font has no"),
        (["long " * 30 + "=b"], "too long"),
        (["cats"], "do not look like the same scene"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(eaformer, images, options, cause):
    save_image(Path("cats/cat_1.png"), IMAGE[300:396, :128])
    with pytest.raises(InputError, match=cause):
        eaformer("figure", *SETS, "a", "--image", "norain-1.png", "-o", "f.pdf", *options)
    assert not Path("f.pdf").exists()


@pytest.mark.parametrize("protocol", ["rain", "lol", "realblur"])
def test_the_psnr_of_a_tall_deep_image_is_the_one_that_score_gives(eaformer, drawn, protocol):
    pair = make_noisy_pair(230, 40)
    save_image(Path("gt/1.png"), round_to_8_bits(pair.clean))
    save_image(Path("lq/1.png"), (pair.restored * 65535).astype(np.uint16))
    eaformer("figure", *SETS, "lq", "--image", "1", "-o", "f.svg", "--protocol", protocol)
    expected = score_json("lq", "gt", "--protocol", protocol)["mean"]["psnr"]
    assert drawn[0].texts[2].get_text() == f"{expected:.2f} dB"
