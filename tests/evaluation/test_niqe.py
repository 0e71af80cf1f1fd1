import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from skimage import data

import eaformer_arch  # noqa: F401  (BasicSR cannot be imported without its shim)
from eaformer_arch.errors import InputError
from tests.evaluation.pairs import IMAGE, make_noisy_pair, round_to_8_bits


def flatten_corner():
    image = IMAGE[:300, :400].copy()
    image[:120, :120] = 255
    return image


IMAGES = {
    "colour": data.cat()[..., ::-1],
    "grey": data.camera()[:290, :391, None],
    "noisy": round_to_8_bits(make_noisy_pair(200, 300).restored),
    "blurred": cv2.GaussianBlur(IMAGE[:300, :300], (0, 0), 2),
    "flat corner": flatten_corner(),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # BasicSR's, on a flat block
@pytest.mark.parametrize("name", IMAGES)
def test_niqe_is_basicsrs(eaformer, name):
    from basicsr.metrics import calculate_niqe

    cv2.imwrite("a.png", IMAGES[name])
    result = json.loads(eaformer("score", "a.png", "--json").stdout)
    assert result["mean"] == {"niqe": pytest.approx(calculate_niqe(IMAGES[name], 0), rel=2e-3)}


def test_images_without_a_niqe_are_excluded_from_the_mean_and_named(eaformer):
    for name, pixels in {"photo": IMAGE, "small": IMAGE[:100, :100], "black": np.zeros_like(IMAGE)}.items():
        cv2.imwrite(f"{name}.png", pixels)
    result = json.loads(eaformer("score", ".", "--json").stdout)
    assert result["left_out"] == {"niqe": ["black", "small"]}
    assert result["mean"]["niqe"] == result["images"][1]["niqe"] > 0
    with pytest.raises(InputError, match="need the clean images"):
        eaformer("score", ".", "--protocol", "rain")


def test_niqe_runs_neither_basicsr_nor_torch(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), IMAGE)
    code = "import sys; from eaformer_arch.cli.eaformer import app; app(standalone_mode=False);"
    code += "assert not {'basicsr', 'torch'} & sys.modules.keys()"
    assert b"lower is better" in subprocess.check_output([sys.executable, "-c", code, "score", tmp_path])
