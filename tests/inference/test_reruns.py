"""A result belongs to its source, however the directory changed between runs, and nothing is lost."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch import EAFormer, restore_files
from eaformer_arch.errors import InputError, WriteError
from eaformer_arch.files.atomic import write_atomically
from eaformer_arch.inference import source_image
from eaformer_arch.inference.destinations import plan_outputs
from eaformer_arch.inference.model_chain import ModelChain
from tests.helpers import TINY
from tests.inference.image_files import list_file_names, read_pixels, write_file

NET = EAFormer(**TINY)


def make_flat_image(path, level):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("L", (8, 8), level).save(path)


def read_levels(directory):
    return {name: read_pixels(Path(directory, name))[0, 0] for name in list_file_names(directory)}


def test_an_earlier_result_is_never_renamed_for_a_new_image_that_needs_its_name(copy, caplog):
    make_flat_image("in/a.jpg", 10)
    copy("in")
    make_flat_image("in/a.png", 200)
    assert copy("in", "--skip-existing").stdout == "restored: 1 restored, 0 skipped, 1 failed\n"
    assert "restored/a.png exists, but is the result of another image" in caplog.text
    assert read_levels("restored") == {"a.jpg.png": 10, "a.png": 10}

    Path("restored/a.png").unlink()
    assert copy("in", "--skip-existing").stdout == "restored: 1 restored, 1 skipped, 0 failed\n"
    assert read_levels("restored") == {"a.jpg.png": 10, "a.png": 200}


def test_a_result_named_by_the_user_is_skipped_only_for_its_image(copy):
    make_flat_image("a.png", 10)
    make_flat_image("b.png", 200)
    options = "-o", "new/one.png", "--skip-existing"
    assert copy("a.png", *options).exit_code == 0
    assert "1 skipped" in copy("a.png", *options).stdout
    assert copy("b.png", *options).exit_code == 1
    assert read_levels("new") == {"one.png": 10}


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda: make_flat_image("in/a.png", 99), [], "is the result of another image"),
        (
            lambda: (Path("in/a.png").unlink(), make_flat_image("in/a.jpg", 99)),
            [],
            "is the result of another image",
        ),
        (lambda: shutil.copy("restored/b.png", "restored/a.png"), [], "is the result of another image"),
        (lambda: Path("restored/a.png").write_bytes(b""), [], "is not a recorded result"),
        (lambda: None, ["--strength", 0.5], "was made with another model or other settings"),
        (lambda: None, ["--precision", "bfloat16"], "was made with another model or other settings"),
        (lambda: None, ["--precision", "float32"], "was made with another model or other settings"),
        (lambda: None, ["--blend-tiles", 64], "was made with another model or other settings"),
        (lambda: None, ["--no-metadata"], "was made with another model or other settings"),
    ],
)
def test_a_stale_result_is_named_and_left_alone(copy, change, options, reason, caplog):
    make_flat_image("in/a.png", 10)
    make_flat_image("in/b.png", 20)
    copy("in")
    change()
    before = Path("restored/a.png").read_bytes()
    assert copy("in", "--skip-existing", *options).exit_code == 1
    assert f"restored/a.png exists, but {reason}" in caplog.text
    assert Path("restored/a.png").read_bytes() == before


def test_a_result_that_was_renamed_to_another_format_is_not_skipped(copy, caplog):
    make_flat_image("in/a.png", 10)
    copy("in")
    Path("restored/a.png").rename("restored/a.tif")
    assert copy("in", "--format", "tif", "--skip-existing").exit_code == 1
    assert "other settings" in caplog.text


@pytest.mark.parametrize(("output", "result"), [("out", "out/trip/a.png"), ("one.png", "one.png")])
def test_a_rerun_removes_the_partial_file_of_a_killed_write(copy, output, result):
    make_flat_image("in/trip/a.png", 10)
    writers = [write_atomically(path) for path in (Path(result), Path(result).with_name("other.png"))]
    abandoned, in_progress = (writer.__enter__() for writer in writers)
    abandoned.touch()
    in_progress.touch()
    copy("in" if output == "out" else "in/trip/a.png", "-o", output)
    assert (abandoned.exists(), in_progress.exists()) == (False, True)


def test_a_runtime_error_fails_one_image_only(run, monkeypatch, caplog):
    def restore_unless_dark(self, image, progress_callback):
        if image.max() < 20:
            raise RuntimeError("could not create a primitive")
        return ~image

    for name, level in zip("abc", (200, 10, 200), strict=True):
        make_flat_image(f"in/{name}.png", level)
    monkeypatch.setattr(ModelChain, "__call__", restore_unless_dark)
    assert run("in").stdout == "restored: 2 restored, 0 skipped, 1 failed\n"
    assert "b.png: could not create a primitive" in caplog.text


@pytest.mark.parametrize(("change", "is_unchanged"), [(0, True), (5, True), (50, False)])
def test_an_image_with_nothing_to_remove_is_counted_separately(
    run, monkeypatch, caplog, change, is_unchanged
):
    def change_one_pixel(self, image, progress_callback):
        restored = image.copy()
        restored[0, 0] += change
        return restored

    PIL.Image.new("L", (200, 200), 100).save("a.png")
    monkeypatch.setattr(ModelChain, "__call__", change_one_pixel)
    assert ("0 restored, 1 unchanged," if is_unchanged else "1 restored, 0 skipped") in run("a.png").stdout
    assert ("a.png: unchanged: the model found nothing to remove" in caplog.text) == is_unchanged
    assert list_file_names("restored") == {"a.png"}


def test_results_are_recognised_after_both_directories_move(copy):
    make_flat_image("in/a.png", 10)
    copy("in")
    shutil.copytree("in", "elsewhere", copy_function=shutil.copy)
    Path("restored").rename("done")
    assert "0 restored, 1 skipped, 0 failed" in copy("elsewhere", "-o", "done", "--skip-existing").stdout


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["a.png", "a.bmp", "a.tif", "a.bmp.png"]), st.integers(1, 3), min_size=1
        ),
        min_size=2,
        max_size=4,
    )
)
def test_no_result_counts_as_done_unless_it_is_its_sources(states):
    with tempfile.TemporaryDirectory() as root:
        directory, output = Path(root, "in"), Path(root, "out")
        for state in states:
            shutil.rmtree(directory, ignore_errors=True)
            for name, level in state.items():
                make_flat_image(directory / name, level)
            before = list(read_levels(output).values())
            counts = restore_files(directory, NET, output, strength=0, existing="skip")
            results = plan_outputs([directory], output, "png").results
            wrong = sum(not np.array_equal(read_pixels(a), read_pixels(b)) for a, b in results.items())
            assert wrong <= counts.failed
            assert len(list_file_names(output)) == len(before) + counts.restored


def test_a_link_to_the_results_does_not_make_them_inputs(copy):
    write_file("in/a.png")
    copy("in")
    Path("in/shortcut").symlink_to("../restored")
    copy("in", "--overwrite")
    assert list_file_names("restored") == {"a.png"}


def test_a_second_job_in_one_directory_is_rejected(copy, monkeypatch):
    write_file("a.png", "b.png")
    encode, refusals = source_image.encode_image, []

    def start_another(*arguments):
        with pytest.raises(InputError) as raised:
            restore_files("b.png", NET, "restored")
        refusals.append(str(raised.value))
        return encode(*arguments)

    monkeypatch.setattr(source_image, "encode_image", start_another)
    assert copy("a.png").exit_code == 0
    assert refusals == ["restored: another process is writing there"]
    assert list_file_names("restored") == {"a.png"}


def test_a_file_that_appears_during_the_work_is_not_replaced(copy, monkeypatch):
    write_file("a.png")
    monkeypatch.setattr(os, "fsync", lambda descriptor: Path("b.png").write_text("mine"))
    assert copy("a.png", "-o", "b.png").exit_code == 1
    assert Path("b.png").read_text() == "mine"


def test_a_full_disk_is_one_error_and_leaves_no_partial_file(copy, monkeypatch, caplog):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_file(*(f"in/{number}.png" for number in range(9)))
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(WriteError, match=r"^cannot write restored/0\.png: No space left on device$"):
        copy("in")
    assert "error: " not in caplog.text
    assert list_file_names("restored") == set()
