import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from eaformer_arch.errors import InputError, WriteError
from eaformer_arch.files import atomic
from eaformer_arch.files.atomic import check_output, lock_directory, write_atomically


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_not_an_output_under_any_name(tmp_path, link):
    (tmp_path / "a").touch()
    link(tmp_path / "a", tmp_path / "b")
    for output, source in ("ab", "ba", "aa"):
        with pytest.raises(InputError, match="is an input"):
            check_output(tmp_path / output, overwrite=True, inputs=["missing", tmp_path / source])


def test_broken_links_directories_and_pipes_are_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(InputError, match="--overwrite"):
        check_output(tmp_path / "link", overwrite=False)
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(InputError, match="not a file"):
            check_output(path, overwrite=True)


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_file_in_place_of_a_directory_is_named(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(WriteError, match=r"a/b: .*a is not a directory"), write_atomically(tmp_path / "a/b"):
        pass


def test_the_lock_rejects_a_second_writer_and_is_freed_by_a_kill(tmp_path):
    code = "from pathlib import Path; from eaformer_arch.files.atomic import lock_directory\n"
    code += f"with lock_directory(Path({str(tmp_path)!r})): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="another process is writing"), lock_directory(tmp_path):
            pass
        first.kill()
    with lock_directory(Path(tmp_path)):
        pass


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_live_lock_holds_and_that_of_a_killed_node_expires(
    tmp_path, monkeypatch, error_number
):
    def raise_unsupported(descriptor, operation):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    monkeypatch.setattr(atomic, "LEASE_SECONDS", 0.6)
    (tmp_path / ".lock").write_text("123\nother-node\n")
    with lock_directory(tmp_path):
        claim = (tmp_path / ".lock/lease").read_text()
        with pytest.raises(InputError, match="another process is writing"), lock_directory(tmp_path):
            pass
    (tmp_path / ".lock/lease").write_text(claim.replace(socket.gethostname(), "other-node"))
    with lock_directory(tmp_path):
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_an_old_partial_file_of_any_destination_is_removed(tmp_path, monkeypatch):
    (tmp_path / f".{'0' * 32}.partial").touch()
    (tmp_path / ".download.partial").touch()
    monkeypatch.setattr(atomic, "_MAX_PARTIAL_AGE_SECONDS", -1)
    atomic.remove_partial_files([tmp_path / "a.png"])
    assert [path.name for path in tmp_path.iterdir()] == [".download.partial"]
