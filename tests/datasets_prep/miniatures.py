"""Miniature datasets. Each image encodes its scene number and whether it is the clean one."""

import json

import cv2
import lmdb
import numpy as np
from typer.testing import CliRunner

from eaformer_arch.cli.eaformer import app


def make_image(scene, clean, size=(24, 32), dtype=np.uint8):
    """BGR, as OpenCV writes it. Smooth, so that it survives JPEG; the degraded one is half as bright."""
    coarse = np.random.default_rng(scene).random((3, 4, 3))
    smooth = cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_LINEAR)
    return (smooth * np.iinfo(dtype).max * (1 if clean else 0.5)).astype(dtype)


def save_image(path, pixels):
    """Write the file and return what OpenCV reads back from it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = cv2.imencode(path.suffix.lower(), pixels)[1]
    path.write_bytes(data.tobytes())
    return cv2.imdecode(data, cv2.IMREAD_UNCHANGED)


def save_pair(lq, gt, scene, **options):
    return save_image(lq, make_image(scene, False, **options)), save_image(
        gt, make_image(scene, True, **options)
    )


def read_lmdb_images(split_directory, role):
    """One LMDB's images by original name, read without this package."""
    names = json.loads((split_directory / "index.json").read_text())["images"]
    environment = lmdb.open(str(split_directory / f"{role}.lmdb"), readonly=True, lock=False)
    with environment, environment.begin() as transaction:
        return {
            names[key.decode()]["name"]: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
            for key, data in transaction.cursor()
        }


def assert_holds(split_directory, expected):
    """`expected` maps names to (degraded, clean); the degraded one is None in a clean set."""
    for index, role in enumerate(("lq", "gt")):
        if next(iter(expected.values()))[index] is None:
            assert not (split_directory / "lq.lmdb").exists()
            continue
        images = read_lmdb_images(split_directory, role)
        assert sorted(images) == sorted(expected)
        for name, pair in expected.items():
            np.testing.assert_array_equal(images[name], pair[index], f"{role} {name}", strict=True)


def run_prepare(*arguments):
    """Run `eaformer prepare` and return what it printed. An InputError reaches the test."""
    result = CliRunner().invoke(app, ["prepare", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output
