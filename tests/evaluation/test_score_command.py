import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio
from typer.testing import CliRunner

from eaformer_arch.cli.eaformer import app
from eaformer_arch.data.index import read_index, write_index
from eaformer_arch.errors import InputError
from eaformer_arch.evaluation.protocols import PROTOCOLS
from eaformer_arch.evaluation.report import ImageScore, Provenance, SetScores, WeightsUsed
from eaformer_arch.evaluation.summaries import add_to_summary
from tests.evaluation.pairs import make_noisy_pair, round_to_8_bits


def run_score(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def score_json(*arguments):
    return json.loads(run_score("score", *arguments, "--json").stdout, parse_constant=pytest.fail)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels[..., ::-1])[1].tobytes())


def make_directories(root, restored="{}.png", clean="{}.png", names=("1", "2", "10")):
    """Images of different sizes and noise, so that a wrong pairing shows. Returns each one's PSNR."""
    expected = []
    for position, name in enumerate(names):
        pair = make_noisy_pair(20 + position, 24, sigma=0.02 * (position + 1)).map_images(round_to_8_bits)
        save_image(root / "out" / restored.format(name), pair.restored)
        save_image(root / "gt" / clean.format(name), pair.clean)
        expected.append(peak_signal_noise_ratio(pair.clean, pair.restored))
    return expected


@pytest.mark.parametrize(
    ("restored", "clean"),
    [
        ("{}.png", "{}.png"),
        ("{}.PNG", "{}.bmp"),
        ("rain-{}_Derain_Rain13K.png", "norain-{}.png"),
        ("{}_Denoise_Gaussian_Color_25.png", "{}.tif"),
        ("scene {}/a.b_SwinIR.png", "scene {}/a.b.png"),
    ],
)
def test_output_directories_pair_however_the_method_names_them(tmp_path, restored, clean):
    expected = make_directories(tmp_path, restored, clean)
    result = score_json(tmp_path / "out", tmp_path / "gt")
    assert result["protocol"] == "rgb"
    assert result["mean"]["psnr"] == pytest.approx(np.mean(expected))
    assert sorted(image["psnr"] for image in result["images"]) == pytest.approx(sorted(expected))


def test_a_prepared_lmdb_serves_as_ground_truth_with_its_groups(tmp_path):
    expected = make_directories(tmp_path, names=("a.1", "b 2", "ç3"))
    directories = ["--lq", tmp_path / "out", "--gt", tmp_path / "gt", "--out", tmp_path]
    run_score("prepare", "pairs", *directories, "--name", "set", "--split", "test", "--workers", 1)
    database = tmp_path / "set" / "test" / "gt.lmdb"
    index = read_index(database)
    for entry in index.values():
        entry["group"] = "indoor" if entry["name"] == "a.1" else "outdoor"
    write_index(database.parent, index, from_training=False)

    groups = score_json(tmp_path / "out", database)["groups"]
    assert groups["indoor"]["mean"]["psnr"] == pytest.approx(expected[0])
    assert groups["outdoor"]["mean"]["psnr"] == pytest.approx(np.mean(expected[1:]))
    assert score_json(database.with_name("lq.lmdb"), database)["groups"] == groups


def test_a_half_copied_lmdb_is_named(tmp_path):
    make_directories(tmp_path)
    run_score("prepare", "clean", tmp_path / "gt", "--out", tmp_path, "--name", "set", "--split", "test")
    data = tmp_path / "set" / "test" / "gt.lmdb" / "data.mdb"
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    with pytest.raises(InputError, match=r"gt\.lmdb: data\.mdb is truncated"):
        run_score("score", tmp_path / "out", data.parent)


def test_identical_and_tiny_images_keep_json_valid_and_means_useful(tmp_path):
    expected = make_directories(tmp_path)
    for role in ("out", "gt"):
        save_image(tmp_path / role / "same.png", np.zeros((4, 4, 3), np.uint8))
    result = score_json(tmp_path / "out", tmp_path / "gt")
    assert result["mean"]["psnr"] == pytest.approx(np.mean(expected))
    assert result["left_out"] == {"psnr": ["same"], "ssim": ["same"]}
    assert result["images"][-1] == {"name": "same", "group": "", "psnr": "Infinity", "ssim": None}
    assert "excludes 1" in run_score("score", tmp_path / "out", tmp_path / "gt").stdout
    assert score_json(tmp_path / "gt", tmp_path / "gt")["mean"] == {"psnr": "Infinity", "ssim": 1}


def test_table_and_csv_are_labelled_and_names_stay_text(tmp_path):
    expected = make_directories(tmp_path, names=("=1+1", 'a,"b"'))
    options = ["--protocol", "lol", "--gt-mean", "--csv", tmp_path / "scores.csv"]
    table = run_score("score", tmp_path / "out", tmp_path / "gt", *options).stdout
    assert f"{np.mean(expected):.4f}" in table and "Protocol lol" in table and "ground truth" in table
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", 'a,"b"']
    assert [float(row["psnr"]) for row in rows] == pytest.approx(expected)
    assert "psnr_gt_mean" in rows[0]


def test_dpdd_keeps_the_high_byte_where_other_protocols_round(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    save_image(tmp_path / "out.png", np.full((16, 16, 3), 10, np.uint8))
    save_image(tmp_path / "gt.png", np.full((16, 16, 3), 10 * 256 + 255, np.uint16))
    files = tmp_path / "out.png", tmp_path / "gt.png"
    assert score_json(*files, "--protocol", "dpdd")["mean"]["mae"] == 0
    assert score_json(*files)["mean"]["psnr"] == pytest.approx(20 * np.log10(255))


def test_grey_saved_as_rgb_scores_as_grey(tmp_path):
    pair = make_noisy_pair(channels=1).map_images(round_to_8_bits)
    save_image(tmp_path / "out.png", np.repeat(pair.restored, 3, axis=2))
    save_image(tmp_path / "gt.png", pair.clean)
    result = score_json(tmp_path / "out.png", tmp_path / "gt.png")
    assert result["mean"]["psnr"] == pytest.approx(peak_signal_noise_ratio(pair.clean, pair.restored))


def test_a_missing_output_is_rejected_not_averaged_over(tmp_path):
    make_directories(tmp_path)
    (tmp_path / "out" / "2.png").unlink()
    with pytest.raises(InputError, match=r"2\.png has no"):
        run_score("score", tmp_path / "out", tmp_path / "gt")


def test_one_message_names_every_unusable_pair(tmp_path):
    make_directories(tmp_path)
    (tmp_path / "out" / "1.png").write_bytes(b"not an image")
    save_image(tmp_path / "out" / "2.png", np.zeros((5, 6, 3), np.uint8))
    save_image(tmp_path / "out" / "10.png", np.zeros((22, 24, 1), np.uint8))
    with pytest.raises(
        InputError, match=r"(?s)1\.png: not a readable.*10\.png is grey.*2\.png is 6×5, but.*24×21"
    ):
        run_score("score", tmp_path / "out", tmp_path / "gt")


def test_help_and_errors_list_the_protocols(tmp_path):
    assert all(name in run_score("score", "--help").stdout for name in PROTOCOLS)
    with pytest.raises(InputError, match=r"'rian'.*rain"):
        run_score("score", tmp_path, tmp_path, "--protocol", "rian")


@pytest.mark.parametrize(
    "target", ["gt/1.png", "out/../out/2.png", "link.csv", "hard.csv", "d/set/test/index.json"]
)
def test_the_csv_never_replaces_an_input(eaformer, tmp_path, target):
    make_directories(tmp_path)
    eaformer("prepare", "clean", "gt", "--out", "d", "--name", "set", "--split", "test")
    (tmp_path / "link.csv").symlink_to("gt/2.png")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "out/1.png")
    before = (tmp_path / target).read_bytes()
    clean = "d/set/test/gt.lmdb" if target.endswith(".json") else "gt"
    for options in ([], ["--overwrite"]):
        with pytest.raises(InputError, match="is an input"):
            eaformer("score", "out", clean, "--csv", target, *options)
    assert (tmp_path / target).read_bytes() == before


def test_the_csv_replaces_another_file_only_when_asked(eaformer, tmp_path):
    make_directories(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        eaformer("score", "out/1.png", "gt/1.png", "--csv", "gt/1.png")
    (tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        eaformer("score", "out", "gt", "--csv", "notes.csv")
    assert (tmp_path / "notes.csv").read_text() == "mine"
    eaformer("score", "out", "gt", "--csv", "notes.csv", "--overwrite")
    assert (tmp_path / "notes.csv").read_text().startswith("name,group,psnr,ssim\n")


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:300]),
        lambda path: path.write_bytes(b"II*\0\x08\0\0\0" + b"\xff" * 64),
    ],
    ids=["missing", "empty", "truncated", "broken TIFF"],
)
def test_skipping_a_bad_file_costs_that_file_only_and_is_said(eaformer, tmp_path, spoil):
    expected = make_directories(tmp_path)
    spoil(tmp_path / "out/1.png")
    result = score_json("out", "gt", "--skip-bad")
    assert result["mean"]["psnr"] == pytest.approx(np.mean(expected[1:]))
    assert len(result["skipped"]) == 1 and "1.png" in result["skipped"][0]
    assert "Incomplete" in eaformer("score", "out", "gt", "--skip-bad").stdout


def test_a_score_names_its_pairs_and_keeps_a_test_runs_weights_and_labels(eaformer, tmp_path):
    make_directories(tmp_path)
    baseline = score_json("out", "gt")
    assert (baseline["restored"], baseline["clean"], baseline["weights"], baseline["labels"]) == (
        "out",
        "gt",
        None,
        [],
    )

    about = Provenance(weights=WeightsUsed("net_g_5.pth", "params"), labels=["self-ensemble"])
    add_to_summary(tmp_path / "run", "Set", SetScores("rgb", [ImageScore("1", "", {"psnr": 1})], about), {})
    saved = shutil.copytree("out", "run/visualization/Set")
    table = eaformer("score", saved, "gt", "--label", "tiled").stdout
    assert "Weights: net_g_5.pth [params]" in table and "With self-ensemble, tiled." in table
    assert f"Pairs: {saved} with gt" in table


def test_the_fingerprint_follows_the_clean_images_and_not_their_storage(eaformer, tmp_path):
    make_directories(tmp_path)
    eaformer("prepare", "clean", "gt", "--name", "set", "--split", "test")
    directory, database, other = (
        score_json("out", c)["fingerprint"] for c in ("gt", "datasets/set/test/gt.lmdb", "out")
    )
    assert directory == database != other
