"""Checkpoints, and going on from them."""

import errno
import signal
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from eaformer_arch.cli.basicsr import main
from eaformer_arch.errors import WeightsError
from tests.training.runs import EAFORMER, RecordingNet, apply_at_calls, assert_same_weights, truncate_file


def send_signal_at(call, number):
    apply_at_calls({call}, lambda output: signal.raise_signal(number) or output)


def stop_after(workspace, call, *words):
    send_signal_at(call, signal.SIGTERM)
    with pytest.raises(SystemExit):
        workspace.train(*words)
    RecordingNet.output_hook = None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_the_resume_is_exact(each_workspace, number, request):
    if signal.signal(signal.SIGHUP, signal.SIG_DFL) == signal.SIG_IGN:  # The tests run under nohup.
        request.addfinalizer(lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    each_workspace.options["network_g"]["noisy"] = True
    each_workspace.options["train"]["warmup_iter"] = 3
    each_workspace.options["datasets"]["train"]["num_worker_per_gpu"] = 1
    uninterrupted = each_workspace.train("name=whole")
    handler = signal.getsignal(number)
    send_signal_at(7, number)
    with pytest.raises(SystemExit) as stop:
        each_workspace.train()
    assert (stop.value.code, each_workspace.list_saved(), signal.getsignal(number)) == (
        128 + number,
        [4, 7],
        handler,
    )
    assert torch.equal(torch.cat(each_workspace.train("--auto_resume")), torch.cat(uninterrupted[7:]))
    assert_same_weights(each_workspace.load_weights(), each_workspace.load_weights(name="whole"))


def test_a_signal_does_not_wait_for_validation(workspace):
    scored = []

    def send_sigterm(net, output):
        if output.shape[2:] == (20, 24):  # A validation image.
            scored.append(output)
            signal.raise_signal(signal.SIGTERM)
        return output

    RecordingNet.output_hook = send_sigterm
    with pytest.raises(SystemExit):
        workspace.train("val:val_freq=3")
    assert (len(scored), workspace.list_saved()) == (1, [3])


def test_the_loss_scaler_resumes_exactly(workspace):
    workspace.options["train"]["precision"] = "float16"
    workspace.train("name=whole")
    stop_after(workspace, 5)
    workspace.train("--auto_resume")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="whole"))
    assert workspace.load_state(12)["scaler"] == workspace.load_state(12, "whole")["scaler"]


def test_a_drawn_seed_is_recorded_and_kept(workspace):
    del workspace.options["manual_seed"]
    stop_after(workspace, 5)
    workspace.train("--auto_resume")
    main(["train", "-opt", str(workspace.get_path("options.yml")), "--force_yml", "name=again"])
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="again"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"collections")] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("file", "corrupt_file"),
    [
        ("training_states/12.state", truncate_file),
        ("training_states/12.state", flip_a_bit),
        ("models/net_g_12.pth", truncate_file),
        ("models/net_g_12.pth", Path.unlink),
    ],
)
def test_auto_resume_takes_the_newest_valid_checkpoint(each_workspace, file, corrupt_file):
    each_workspace.train()
    expected = each_workspace.load_weights()
    corrupt_file(each_workspace.get_path(file))
    each_workspace.get_path("training_states/best.state").write_text("the user's own")
    each_workspace.get_path("models/.abc.partial").write_text("from a killed save")
    assert len(each_workspace.train("--auto_resume")) == 4
    assert_same_weights(each_workspace.load_weights(), expected)
    assert not each_workspace.get_path("models/.abc.partial").exists()


def test_a_finished_run_is_left_as_it_is_or_extended(each_workspace):
    each_workspace.train("train:total_iter=6")
    assert each_workspace.train("--auto_resume", "train:total_iter=6") == []
    assert len(each_workspace.train("--auto_resume")) == 6
    with pytest.raises(SystemExit, match=r"total_iter is 6, but .* already past that"):
        each_workspace.train("--auto_resume", "train:total_iter=6")


def test_a_full_disk_is_an_error_that_keeps_earlier_checkpoints(each_workspace, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        if len(RecordingNet.batches) < 8:
            return write(path, data)
        write(path, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(SystemExit, match=r"cannot write .*net_g_8\.pth: No space left"):
        each_workspace.train()
    assert {path.name for path in each_workspace.get_path("models").iterdir()} == {
        f"net_g_{which}.pth" for which in (4, "latest", "best")
    }
    assert_same_weights(each_workspace.load_weights(), each_workspace.load_weights(4))
    assert each_workspace.list_saved() == [4]


def test_edited_options_are_reported_and_used(each_workspace):
    stop_after(each_workspace, 7)
    each_workspace.train("--auto_resume", "train:optim_g:lr=0.004", "train:scheduler:milestones=[2, 3]")
    assert each_workspace.read_rates()[8] == pytest.approx(0.001)
    assert "train:optim_g:lr was 0.01 and is now 0.004" in each_workspace.read_log()
    assert each_workspace.read_log().count("Changed since") == 2
    with pytest.raises(SystemExit, match=r"train:optim_g:type was .Adam. and is now .SGD."):
        each_workspace.train("--auto_resume", "train:optim_g:type=SGD")


def test_resuming_with_the_runs_custom_copy_of_its_options(each_workspace):
    stop_after(each_workspace, 5, "train:total_iter=9")
    copy = each_workspace.get_path("options.yml")
    recorded = copy.read_text()
    main(["train", "-opt", str(copy), "--auto_resume"])
    assert (each_workspace.list_saved()[-1], copy.read_text()) == (9, recorded)
    assert "Changed since" not in each_workspace.read_log()


def test_a_state_resumes_under_a_new_name_and_auto_resume_then_prefers_its_own(each_workspace):
    each_workspace.train()
    fork = [
        "name=fork",
        f"path:resume_state={each_workspace.get_path('training_states/4.state')}",
        "--auto_resume",
    ]
    stop_after(each_workspace, 3, *fork)
    assert len(each_workspace.train(*fork)) == 5
    assert_same_weights(each_workspace.load_weights(name="fork"), each_workspace.load_weights())


def test_going_back_to_an_earlier_state_keeps_the_later_ones(workspace):
    workspace.train()
    last = workspace.get_path("models/net_g_12.pth").read_bytes()
    stop_after(workspace, 1, f"path:resume_state={workspace.get_path('training_states/4.state')}")
    assert workspace.list_saved() == [4, 5]
    assert [path.read_bytes() for path in workspace.get_path("").glob("after_4_*/models/net_g_12.pth")] == [
        last
    ]


def test_a_used_name_is_rejected_and_nothing_changes(each_workspace):
    each_workspace.train()
    before = {path: path.read_bytes() for path in each_workspace.root.glob("experiments/**/*.*")}
    with pytest.raises(SystemExit, match=r"already contains a run.*--auto_resume"):
        each_workspace.train()
    assert {path: path.read_bytes() for path in each_workspace.root.glob("experiments/**/*.*")} == before


def test_a_run_under_way_is_not_joined_by_a_second(workspace):
    with (
        FileLock(workspace.get_path(".lock")),
        pytest.raises(SystemExit, match="another process is training"),
    ):
        workspace.train("--auto_resume")


def test_pruning_is_opt_in_and_spares_the_best(workspace):
    workspace.train("name=all")
    workspace.train("logger:keep_checkpoints=1")
    assert (workspace.list_saved("all"), workspace.list_saved()) == ([4, 8, 12], [12])
    assert {path.stem for path in workspace.get_path("models").iterdir()} == {
        "net_g_12",
        "net_g_latest",
        "net_g_best",
    }


def test_the_best_score_survives_a_resume_even_from_just_before_its_validation(each_workspace):
    RecordingNet.output_hook = lambda net, output: (
        output if net.training or len(net.batches) == 4 else output * 0
    )
    each_workspace.train("name=whole")
    stop_after(each_workspace, 4)
    assert not each_workspace.get_path("models/net_g_best.pth").exists()
    RecordingNet.output_hook = lambda net, output: output if net.training or not net.batches else output * 0
    each_workspace.train("--auto_resume")
    each_workspace.train("--auto_resume", "train:total_iter=16", "val:val_freq=8")
    assert each_workspace.load_weights("best")["best"] == each_workspace.load_weights("best", "whole")["best"]
    assert_same_weights(each_workspace.load_weights("best"), each_workspace.load_weights(4))


def test_a_metric_can_be_better_when_lower_and_a_new_metric_keeps_the_old_best(workspace):
    workspace.train("name=lower", "val:metrics:psnr:better=lower")
    workspace.train()
    assert [workspace.load_weights("best", name)["best"]["iter"] for name in ("lower", "run")] == [4, 12]
    ssim = "val:metrics:ssim={type: calculate_ssim, crop_border: 0}"
    workspace.train("--auto_resume", ssim, "val:best_metric=ssim")
    assert [workspace.load_weights(which)["best"]["metric"] for which in ("best", "best_at12")] == [
        "ssim",
        "psnr",
    ]


class RunsCode:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "format version 2"), ({"extra": RunsCode()}, "objects besides tensors")],
)
def test_states_from_the_future_or_with_code_are_rejected(workspace, change, message):
    workspace.train("train:total_iter=4")
    assert workspace.load_state(4)["version"] == 1
    torch.save(workspace.load_state(4) | change, workspace.get_path("training_states/4.state"))
    with pytest.raises(SystemExit, match=message):
        workspace.train("--auto_resume")
    assert not Path("ran").exists()


def test_trained_and_converted_weights_state_their_version_alike(eaformer, net):
    torch.save({"params": net.state_dict(), "version": 1}, "trained.pth")
    eaformer("convert", "trained.pth", "-o", "converted.pth")
    content = torch.load("converted.pth")
    assert content["version"] == 1
    torch.save(content | {"version": 2}, "future.pth")
    with pytest.raises(WeightsError, match="format version 2"):
        eaformer("inspect", "future.pth")


@pytest.mark.parametrize("optimizer", ["AdamW", "Muon"])
def test_an_eaformer_resumes_exactly(workspace, optimizer):
    workspace.options["train"]["optim_g"]["type"] = optimizer
    workspace.options |= {"network_g": EAFORMER, "datasets": workspace.options["datasets"] | {"val": None}}
    workspace.train("name=whole", "train:total_iter=3")
    workspace.train("train:total_iter=2")
    workspace.train("--auto_resume", "train:total_iter=3")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="whole"))
