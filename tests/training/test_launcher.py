"""The command itself: flags, places, logs and testing."""

import logging
import random
import re
import signal
import sys
import threading
from pathlib import Path
from unittest.mock import ANY, MagicMock, Mock

import basicsr.train
import cv2
import numpy as np
import pytest
import torch
import yaml
from skimage.metrics import peak_signal_noise_ratio
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eaformer_arch.cli.basicsr import main
from eaformer_arch.training.workarounds.loaders import create_loaders
from eaformer_arch.training.workarounds.options import build_pipeline_options
from tests.training.runs import RecordingNet, make_pair_options


def parse_scores(log):
    return re.findall(r"Validation val\n\t # psnr: ([\d.]+)", log)


def test_testing_scores_the_weights_that_validation_scored(each_workspace):
    each_workspace.train()
    validated = parse_scores(each_workspace.read_log())
    assert len(set(validated)) == len(validated) == 3  # and the last step only once
    weights = each_workspace.get_path("models/net_g_latest.pth")
    log = each_workspace.test(weights)
    assert parse_scores(log) == validated[-1:] and "Best:" not in log
    assert (
        parse_scores(each_workspace.test(weights, "--force_yml", "path:param_key_g=params")) != validated[-1:]
    )
    assert len(list((each_workspace.root / "results").iterdir())) == 2  # the first test's results were kept


@pytest.mark.parametrize("metric", ["calculate_psnr", "calculate_psnr_pt"])
def test_a_perfect_image_is_excluded_from_the_mean_psnr(each_workspace, metric):
    RecordingNet.output_hook = lambda net, output: output if net.training else output * 0
    cv2.imwrite("gt/0.png", np.zeros((20, 24, 3), np.uint8))
    each_workspace.train("train:total_iter=1", f"val:metrics:psnr:type={metric}")
    others = [cv2.imread(f"gt/{number}.png") for number in range(1, 8)]
    expected = np.mean([peak_signal_noise_ratio(clean, clean * 0) for clean in others])
    assert each_workspace.load_weights("best")["best"]["score"] == pytest.approx(expected)
    assert (
        parse_scores(each_workspace.read_log()) == [f"{expected:.4f}"]
        and "excludes 1" in each_workspace.read_log()
    )


def test_basicsrs_line_of_scores_remembers_the_best_over_a_resume(each_workspace):
    each_workspace.options["val"]["metrics"]["error"] = {"type": "calculate_dpdd_mae", "better": "lower"}
    each_workspace.train("train:total_iter=4")
    first = dict(re.findall(r"\t # (\w+): (\S+)\tBest: \2 @ 4 iter", each_workspace.read_log()))
    assert first.keys() == {"psnr", "error"}
    each_workspace.train("train:total_iter=8", "--auto_resume")
    RecordingNet.output_hook = lambda net, output: output if net.training else 1 - output
    each_workspace.train("--auto_resume")
    lines = re.findall(r"\t # (\w+): (\S+)\tBest: (\S+) @ 4 iter", each_workspace.read_log())
    assert {name: best for name, score, best in lines if score != best} == first


def test_a_run_opens_with_a_few_lines_and_names_the_file_of_its_options(each_workspace):
    each_workspace.train("train:total_iter=1")
    for log, end in (
        (each_workspace.read_log(), "Start training"),
        (each_workspace.test(each_workspace.get_path("models/net_g_1.pth")), "Testing"),
    ):
        assert log[: log.index(end)].count("\n") <= 12
        recorded = Path(re.search("Options: (.*)", log)[1])
        assert yaml.safe_load(recorded.read_text())["network_g"] == {"type": "RecordingNet"}


def test_the_log_starts_at_once_and_shows_rate_time_left_memory_and_versions(each_workspace):
    each_workspace.train()
    assert list(each_workspace.read_rates()) == [1, 4, 8, 12]
    assert re.search(
        r"iter 12/12 .* l_pix: .* iter/s .* time left 0:00:00  peak memory \d", each_workspace.read_log()
    )
    assert re.search(r"PyTorch: \d.*eaformer-basicsr: \d", each_workspace.read_log(), re.DOTALL)


def test_tensorboard_gets_scalars_and_images_without_steps_that_were_taken_again(workspace):
    workspace.options["logger"]["use_tb_logger"] = True
    workspace.create_held_out_set()
    workspace.train()
    workspace.get_path("training_states/12.state").unlink()
    workspace.train("--auto_resume")
    events = EventAccumulator(str(workspace.root / "tb_logger/run")).Reload()
    assert [event.step for event in events.Scalars("losses/l_pix")] == [1, 4, 8, 9, 12]
    assert {"training/lr", "metrics/val/psnr", "grad_norm"} <= set(events.Tags()["scalars"])
    assert events.Tags()["images"]


def test_several_validation_sets_keep_separate_images(each_workspace):
    each_workspace.options["datasets"]["val_2"] = make_pair_options("other")
    each_workspace.train("val:save_img=true", "train:total_iter=4")
    assert all(
        each_workspace.get_path(f"visualization/{name}/0/0_4.png").exists() for name in ("val", "other")
    )
    assert "WARNING" not in each_workspace.read_log()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("count", [2, "auto"])
def test_a_file_written_for_gpus_runs_on_the_cpu_with_its_batch(each_workspace, count):
    batches = each_workspace.train(
        f"num_gpu={count}", "datasets:train:prefetch_mode=cuda", "datasets:train:pin_memory=true"
    )
    assert [len(batch) for batch in batches] == [2] * 12


def test_debug_works_and_the_word_in_a_name_is_pointed_out(workspace, capsys):
    workspace.train("--debug")
    assert workspace.list_saved("debug_run") == [8, 12]
    assert "contains 'debug'" not in capsys.readouterr().err
    workspace.train("name=no_debug")
    assert "contains 'debug'" in capsys.readouterr().err


def test_the_old_distributed_launchers_flag_is_accepted(workspace):
    workspace.write_options()
    main(["--local-rank=0", "train", "-opt", "options.yml", "--local_rank", "0"])
    assert workspace.list_saved() == [4, 8, 12]


@pytest.mark.parametrize(
    ("word", "message"), [("train:total_itre=3", "total_iter"), ("--launcher=pytorch", "torchrun")]
)
def test_a_mistake_is_rejected_before_anything_is_created(workspace, word, message):
    with pytest.raises(SystemExit, match=message):
        workspace.train(word)
    assert not (workspace.root / "experiments").exists()


def test_weights_that_do_not_load_are_named(each_workspace):
    (each_workspace.root / "bad.pth").write_text("not weights")
    with pytest.raises(SystemExit, match=r"bad\.pth: not a weights file"):
        each_workspace.test("bad.pth")


def test_a_call_from_a_script_leaves_its_settings_alone(each_workspace, monkeypatch):
    def get_global_state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return (
            handlers,
            states,
            torch.backends.cudnn.benchmark,
            threading.excepthook,
            dict(vars(basicsr.train)),
        )

    monkeypatch.setattr("eaformer_arch.training.launcher.keep_freed_memory", pytest.fail)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.utils.data._utils.signal_handling, "_SIGCHLD_handler_set", False)
    before = get_global_state()
    each_workspace.train("datasets:train:num_worker_per_gpu=1", "logger:use_tb_logger=true")
    each_workspace.test(each_workspace.get_path("models/net_g_latest.pth"))
    assert get_global_state() == before


@pytest.mark.parametrize("second", ["test", "train"])
def test_a_second_run_of_one_name_is_rejected_from_the_first_ones_start(workspace, second):
    torch.save({"params": RecordingNet().state_dict()}, "net.pth")
    messages = []

    def start_another(net, output):
        RecordingNet.output_hook = None
        with pytest.raises(SystemExit) as raised:
            main([second, "-opt", "options.yml"])
        messages.append(str(raised.value))
        return output

    RecordingNet.output_hook = start_another
    log = workspace.test("net.pth") if second == "test" else workspace.train() and workspace.read_log()
    assert f"another process is {second}ing" in messages[0] and parse_scores(log)
    assert not list(workspace.root.glob("*/*archived*"))


@pytest.mark.parametrize(("raw_value", "pinned"), [(None, True), (True, True), (False, False)])
def test_pin_memory_is_on_for_a_gpu_unless_the_file_says_otherwise(workspace, raw_value, pinned):
    opt = build_pipeline_options(workspace.options, is_train=True, debug=False) | {"num_gpu": 1}
    opt["datasets"]["train"]["pin_memory"] = raw_value
    assert create_loaders(opt, logging.getLogger(__name__))[0].pin_memory is pinned


@pytest.mark.parametrize("resume", [{}, {"id": "abc", "resume": "allow"}])
def test_wandb_is_started_through_its_public_call_alone(workspace, monkeypatch, resume):
    wandb = Mock(["init"], __spec__=Mock(), init=MagicMock())
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    workspace.options["logger"] |= {
        "use_tb_logger": True,
        "wandb": {"project": "p", "resume_id": resume.get("id")},
    }
    workspace.train("train:total_iter=1")
    wandb.init.assert_called_once_with(project="p", name="run", config=ANY, sync_tensorboard=True, **resume)


def test_ctrl_c_ends_a_test_without_a_traceback(workspace):
    torch.save({"params": RecordingNet().state_dict()}, "net.pth")
    RecordingNet.output_hook = lambda net, output: signal.default_int_handler(signal.SIGINT, None)
    with pytest.raises(BaseException) as stop:  # A bare KeyboardInterrupt would end pytest itself.
        workspace.test("net.pth")
    assert (stop.type, stop.value.args) == (SystemExit, (130,))


def test_more_ranks_than_gpus_are_rejected(workspace, monkeypatch):
    monkeypatch.setattr("eaformer_arch.training.workarounds.devices.count_usable_gpus", lambda opt: 1)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=r"1 GPU.*--nproc_per_node 1"):
        workspace.train()
