"""The demo through its command, with shortened training."""

import json
import re
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from eaformer_arch.cli.eaformer import app
from eaformer_arch.demo import IMAGE_FILES, TASKS
from eaformer_arch.errors import InputError
from eaformer_arch.files.images import read_image
from eaformer_arch.training import launcher


def run_demo_command(*arguments):
    return CliRunner().invoke(app, ["demo", *map(str, arguments)], catch_exceptions=False).stdout


def parse_psnr(output):
    return [float(re.search(rf"^{row} +(\S+)", output, re.MULTILINE)[1]) for row in ("input", "output")]


def test_the_default_task_gains_3_db_and_leaves_an_earlier_run_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = Path("demo/noise/train.yml")
    earlier.parent.mkdir(parents=True)
    earlier.write_text("edited")
    threads = torch.get_num_threads()

    before, after = parse_psnr(run_demo_command("--iterations", 100))
    assert after >= before + 3
    directory = Path("demo/noise-2")
    tested = json.loads((directory / "results/Demo/summary.json").read_text())["datasets"]["Demo"]
    assert tested["mean"]["psnr"] == pytest.approx(after, abs=0.005)
    assert read_image(directory / "comparison.png").pixels.shape == (512 + 300, 3 * 451 + 8, 3)
    assert list((directory / "tb_logger").rglob("events.*"))
    assert earlier.read_text() == "edited" and [path.name for path in tmp_path.iterdir()] == ["demo"]
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("task", sorted(set(TASKS) - {"noise"}))
def test_every_other_task_improves_on_its_input(tmp_path, monkeypatch, task):
    """The default task's test runs the demo's own network. These use its top level only, for speed."""
    overrides = ["--force_yml", "network_g:num_blocks=[1, 0, 0, 0]", "network_g:use_afnm=false"]
    train, test = launcher.train, launcher.test
    monkeypatch.setattr(launcher, "train", lambda argv: train([*argv, *overrides]))
    monkeypatch.setattr(launcher, "test", lambda argv: test([*argv, *overrides]))
    iterations = {"blur": 150, "defocus": 100, "snow": 50}.get(task, 25)
    before, after = parse_psnr(
        run_demo_command("--task", task, "--out", tmp_path, "--iterations", iterations)
    )
    assert after > before


def test_it_tests_on_images_it_does_not_train_on():
    assert not set(IMAGE_FILES["train"]) & set(IMAGE_FILES["test"])


def test_a_wrong_task_creates_nothing_and_help_lists_the_right_ones(tmp_path):
    with pytest.raises(InputError, match=r"'haze'.*rain"):
        run_demo_command("--task", "haze", "--out", tmp_path / "demo")
    assert not list(tmp_path.iterdir())
    assert all(task in run_demo_command("--help") for task in TASKS)
