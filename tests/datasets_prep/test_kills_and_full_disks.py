"""`prepare --overwrite` in a forked child that dies, or runs out of room, wherever it can."""

import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from eaformer_arch.data.image_sets import parse_data_roots
from tests.datasets_prep.miniatures import make_image, read_lmdb_images, run_prepare, save_image, save_pair

DATASET = Path("datasets/Mine")
CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.link", "shutil.copyfile"}


def is_killed(work, index):
    """Run `work` in a child that gets SIGKILL just before its file operation number `index`."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    operations = itertools.count()

    def kill_on_operation(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (event in CHANGES or writes) and next(operations) == index:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill_on_operation)
        work()
        os._exit(0)
    finally:
        os._exit(1)


def read_contents(dataset=DATASET):
    """All that can be read of a dataset without this package."""
    return {
        (path.parent.name, path.name): (
            {name: pixels.tobytes() for name, pixels in read_lmdb_images(path.parent, path.stem).items()},
            (path / "meta_info.txt").read_text(),
        )
        for split in ("train", "val")
        if (dataset / split / "gt.lmdb/meta_info.txt").exists()
        for path in (dataset / split).glob("*.lmdb")
    }


def make_prepare_command(directory, paired, count, first_scene):
    for n in range(count):
        save_pair(Path(directory, f"lq/{n}.png"), Path(directory, f"gt/{n}.png"), first_scene + n)
    source = (
        ("pairs", "--lq", f"{directory}/lq", "--gt", f"{directory}/gt")
        if paired
        else ("clean", f"{directory}/gt")
    )
    return (*source, "--name", "Mine", "--overwrite", "--workers", 1)


def open_dataset():
    parse_data_roots(str(DATASET / "train/gt.lmdb"))


@pytest.mark.parametrize(("seed", "old_is_paired", "new_is_paired"), [(0, True, False), (1, False, True)])
def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new_dataset(seed, old_is_paired, new_is_paired):
    rng = random.Random(seed)
    rebuild = make_prepare_command("new", new_is_paired, rng.randint(2, 4), first_scene=10)
    run_prepare(*rebuild, "--out", "expected")
    run_prepare(
        *make_prepare_command("old", old_is_paired, rng.randint(2, 4), first_scene=0), "--out", "before"
    )
    save_image(Path("before/Mine/train/downloads/a.png"), make_image(0, True))
    old, new = read_contents(Path("before/Mine")), read_contents(Path("expected/Mine"))

    outcomes = []
    for index in itertools.count():
        shutil.rmtree("datasets", ignore_errors=True)
        shutil.copytree("before", "datasets")
        if not is_killed(lambda: run_prepare(*rebuild), index):
            break
        untouched = read_contents().items()
        assert all(item in old.items() for item in untouched) or all(
            item in new.items() for item in untouched
        )
        if rng.random() < 0.3:
            is_killed(open_dataset, rng.randrange(12))
        open_dataset()
        outcomes.append([old, new].index(read_contents()))
        assert (DATASET / "train/downloads/a.png").exists()
    assert outcomes == sorted(outcomes) and min(outcomes.count(0), outcomes.count(1)) > 10
    assert read_contents() == new and not list(DATASET.glob(".*"))


@pytest.mark.parametrize("next_command", ["score", "prepare"])
def test_the_next_command_completes_a_replacement_that_was_cut_off(eaformer, monkeypatch, next_command):
    run_prepare(*make_prepare_command("old", True, 2, 0))
    rebuild = make_prepare_command("new", True, 3, 10)
    run_prepare(*rebuild, "--out", "expected")

    def press_ctrl_c(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", press_ctrl_c)
        assert eaformer("prepare", *rebuild).exit_code != 0
    if next_command == "score":
        assert eaformer("score", DATASET / "val/lq.lmdb", DATASET / "val/gt.lmdb").exit_code == 0
    else:
        run_prepare(*rebuild, "--split", "test")
    assert read_contents(shutil.copytree(DATASET, Path("copy"))) == read_contents(Path("expected/Mine"))


def test_a_split_that_is_a_link_stays_one():
    with tempfile.TemporaryDirectory() as elsewhere:
        DATASET.mkdir(parents=True)
        (DATASET / "train").symlink_to(elsewhere)
        run_prepare(*make_prepare_command("old", True, 2, 0))
        for out in ("datasets", "expected"):
            run_prepare(*make_prepare_command("new", False, 3, 10), "--out", out)
        assert read_contents() == read_contents(Path("expected/Mine"))
        assert sorted(path.name for path in Path(elsewhere).iterdir()) == ["gt.lmdb", "index.json"]


@pytest.mark.parametrize("max_bytes", [0, 8192, 14_000])
def test_running_out_of_space_is_one_concise_error_and_loses_nothing(max_bytes):
    run_prepare(*make_prepare_command("old", True, 2, 0))
    old = read_contents()
    main = "from eaformer_arch.cli.eaformer import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", main, "prepare", *map(str, make_prepare_command("new", True, 4, 10))],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert f"error: cannot write {DATASET}: is the disk full?" in result.stderr
    assert read_contents() == old and not list(DATASET.glob(".*"))
    # LMDB maps its lock file into memory, where a full disk shows as a bus error.
    assert not list(DATASET.rglob("lock.mdb"))
