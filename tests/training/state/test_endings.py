"""However a run ends, a healthy model is saved, and an unhealthy one never displaces it."""

import errno
import logging
import math
import multiprocessing
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from basicsr.models.sr_model import SRModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.data import DataLoader, get_worker_info

from eaformer_arch.training.loading import loader
from eaformer_arch.training.model.eaformer import EAFormerModel
from tests.training.runs import RecordingNet, apply_at_calls, assert_same_weights, truncate_file

RARE_SAVES = "logger:save_checkpoint_freq=1000"
FULL = OSError(errno.ENOSPC, "No space left on device")


def raise_error(error):
    raise error


def assert_resumes_exactly(workspace, *words):
    RecordingNet.output_hook = None
    workspace.train("--auto_resume", *words)
    workspace.train("name=whole", *words)
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="whole"))


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_any_exception_in_a_step_saves_the_step_before(each_workspace, where):
    error = torch.OutOfMemoryError("out of memory")
    apply_at_calls(
        {7},
        lambda out: (
            raise_error(error)
            if where == "forward"
            else out.register_hook(lambda _: raise_error(error)) and out
        ),
    )
    with pytest.raises(torch.OutOfMemoryError):
        each_workspace.train(RARE_SAVES)
    assert (
        each_workspace.list_saved() == [6] and "OutOfMemoryError: out of memory" in each_workspace.read_log()
    )
    assert_resumes_exactly(each_workspace)


@pytest.mark.parametrize(("method", "saved"), [("feed_data", 3), ("get_current_log", 4)])
def test_an_exception_between_steps_saves_too(each_workspace, monkeypatch, method, saved):
    cls = SRModel if each_workspace.options["model_type"] == "SRModel" else EAFormerModel
    upstream = getattr(cls, method)
    monkeypatch.setattr(
        cls,
        method,
        lambda *a: raise_error(KeyError()) if len(RecordingNet.batches) == saved else upstream(*a),
    )
    with pytest.raises(KeyError):
        each_workspace.train(RARE_SAVES)
    assert each_workspace.list_saved() == [saved]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU])
def test_a_schedulers_signal_saves(workspace, number):
    apply_at_calls({3}, lambda output: signal.raise_signal(number) or output)
    with pytest.raises(SystemExit, match=str(128 + number)):
        workspace.train()
    assert workspace.list_saved() == [3]


def test_under_nohup_a_hangup_changes_nothing(workspace):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    apply_at_calls({3}, lambda output: signal.raise_signal(signal.SIGHUP) or output)
    try:
        assert len(workspace.train()) == 12
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_a_killed_worker_is_one_concise_error_after_a_save(workspace):
    list(DataLoader([0], num_workers=1))  # As in a user's script, torch's SIGCHLD handler is already there.
    others = set(multiprocessing.active_children())

    def kill_a_worker(output):
        worker = (set(multiprocessing.active_children()) - others).pop()
        worker.kill()
        time.sleep(0.5)  # The signal arrives within this step.
        return output

    apply_at_calls({3}, kill_a_worker)
    with pytest.raises(SystemExit, match=r"^error: a loader worker was killed.*num_worker_per_gpu=0"):
        workspace.train(RARE_SAVES, "datasets:train:num_worker_per_gpu=2")
    assert len(workspace.list_saved()) == 1 and workspace.list_saved()[0] >= 3
    assert set(multiprocessing.active_children()) <= others
    assert_resumes_exactly(workspace)


def test_without_room_in_shared_memory_training_is_the_same(workspace, monkeypatch):
    expected, collate = torch.cat(workspace.train("name=roomy")), loader.default_collate
    full = RuntimeError("unable to allocate shared memory(shm) for file </torch_1>: No space left on device")
    monkeypatch.setattr(
        loader, "default_collate", lambda items: raise_error(full) if get_worker_info() else collate(items)
    )
    assert torch.equal(torch.cat(workspace.train("datasets:train:num_worker_per_gpu=2")), expected)


@pytest.mark.parametrize("directory", ["tb_logger", "tb_logger/run", "experiments/run/models"])
def test_a_removed_directory_does_not_end_the_run(each_workspace, directory):
    def remove_directory(net, output):
        if net.training and len(net.batches) == 2:
            time.sleep(0.1)  # TensorBoard writes from a thread.
            shutil.rmtree(directory)
        time.sleep(0.01 * net.training)
        return output

    RecordingNet.output_hook = remove_directory
    each_workspace.train("logger:use_tb_logger=true", "logger:print_freq=1")
    assert each_workspace.list_saved() == [4, 8, 12]
    assert EventAccumulator("tb_logger/run").Reload().Scalars("losses/l_pix")[-1].step == 12


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_under_the_scalars_costs_one_line(workspace, monkeypatch):
    apply_at_calls(
        {2}, lambda output: monkeypatch.setattr(RecordWriter, "write", lambda *_: raise_error(FULL)) or output
    )
    workspace.train("logger:use_tb_logger=true", "logger:print_freq=1")
    assert workspace.list_saved() == [4, 8, 12] and workspace.read_log().count("No space left") == 1


def fill_the_logs_disk(net, output):
    for handler in logging.getLogger("basicsr").handlers:
        if isinstance(handler, logging.FileHandler) and handler.stream.name != "/dev/full":
            handler.setStream(Path("/dev/full").open("w")).close()  # noqa: SIM115
    return output


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_the_log_is_one_line_in_training_and_an_error_in_a_test(each_workspace, capsys):
    RecordingNet.output_hook = fill_the_logs_disk
    each_workspace.train()
    printed = capsys.readouterr().err
    assert (
        each_workspace.list_saved() == [4, 8, 12]
        and printed.count("No space left") == 1
        and "Traceback" not in printed
    )
    with pytest.raises(SystemExit, match=r"^error: cannot write .*\.log: No space left"):
        each_workspace.test(each_workspace.get_path("models/net_g_latest.pth"))


def overflow_in_step(step, monkeypatch, size=1e38):
    """That step looks good, and leaves weights that are finite but whose output is not."""
    update = torch.optim.Adam.step

    def step_and_overflow(optimizer, *arguments):
        update(optimizer, *arguments)
        if len(RecordingNet.batches) == step:
            for parameter in optimizer.param_groups[0]["params"]:
                parameter.data.fill_(size)

    monkeypatch.setattr(torch.optim.Adam, "step", torch.optim.Optimizer.profile_hook_step(step_and_overflow))


@pytest.mark.parametrize(("step", "size"), [(6, 1e38), (6, 1e15), (12, 1e38)])
def test_diverged_weights_displace_nothing(each_workspace, monkeypatch, step, size):
    overflow_in_step(step, monkeypatch, size)
    often = ["logger:save_checkpoint_freq=1", "logger:keep_checkpoints=1", "val:val_freq=1"]
    with pytest.raises(SystemExit, match="diverged"):
        each_workspace.train(*often, "train:max_bad_steps=3", "val:metrics:psnr:better=lower")
    assert each_workspace.list_saved() == [step - 1]
    assert_same_weights(each_workspace.load_weights(), each_workspace.load_weights(step - 1))
    assert each_workspace.load_weights("best")["best"]["iter"] < step


def test_a_signal_after_divergence_saves_nothing_and_says_so(each_workspace, monkeypatch):
    overflow_in_step(6, monkeypatch)
    apply_at_calls({7}, lambda output: signal.raise_signal(signal.SIGTERM) or output)
    with pytest.raises(SystemExit):
        each_workspace.train("logger:keep_checkpoints=1")
    assert (
        each_workspace.list_saved() == [4] and "The steps after 4 were not saved" in each_workspace.read_log()
    )


def test_a_bad_last_batch_does_not_cost_finite_weights_and_prunes_nothing(each_workspace):
    apply_at_calls({11}, lambda output: output * math.nan)
    each_workspace.train("train:total_iter=11", "logger:keep_checkpoints=1")
    assert each_workspace.list_saved() == [8, 11]


@pytest.mark.parametrize(
    ("files", "corrupt_file"),
    [
        ("training_states/*", truncate_file),
        ("training_states/*", Path.unlink),
        ("models/*", Path.unlink),
        ("models/*", lambda path: path.write_bytes(b"")),
    ],
)
def test_auto_resume_with_no_valid_checkpoint_stops_and_changes_nothing(workspace, files, corrupt_file):
    workspace.train()
    for path in workspace.get_path("").glob(files):
        corrupt_file(path)
    before = sorted(workspace.root.rglob("*"))
    with pytest.raises(SystemExit, match=r"every checkpoint in .* is corrupt"):
        workspace.train("--auto_resume")
    assert sorted(workspace.root.rglob("*")) == before


def test_auto_resume_starts_again_after_a_kill_during_the_first_save(workspace):
    workspace.train("train:total_iter=4")
    workspace.get_path("training_states/4.state").unlink()
    assert len(workspace.train("--auto_resume")) == 12
