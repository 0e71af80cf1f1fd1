"""The estimate of the time left."""

import re
from types import SimpleNamespace

from eaformer_arch.training import progress
from tests.training.runs import RecordingNet


def test_time_left_includes_the_remaining_validations(workspace, monkeypatch):
    clock = SimpleNamespace(seconds=0)

    def advance_clock(net, output):
        """A step takes 1 s, and each of the 8 validation images takes 1 s."""
        clock.seconds += net.training or output.shape[-2:] == (20, 24)
        return output

    RecordingNet.output_hook = advance_clock
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    workspace.train("logger:print_freq=2", "train:total_iter=10")
    estimates = re.findall(r"time left (.*?)  ", workspace.read_log())
    assert estimates == [*(f"0:00:0{n} + 3 validation(s)" for n in (8, 6)), "0:00:20", "0:00:18", "0:00:08"]
