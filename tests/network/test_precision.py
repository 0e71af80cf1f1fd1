"""Float32 keeps all its bits whatever the host program has set, and leaves those settings as they were."""

import subprocess
import sys

HOSTS = """
import torch
from eaformer_arch.network.precision import autocast

backends, cudnn, matmul = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul

def check():
    state = lambda: [level.fp32_precision for level in (backends, cudnn, cudnn.conv, cudnn.rnn, matmul)]
    before = state()
    with autocast(torch.device("cpu"), torch.float32):
        assert "tf32" not in (cudnn.conv.fp32_precision, matmul.fp32_precision)
    assert state() == before, (before, state())

check()
assert cudnn.allow_tf32
for setting in (
    (backends, "fp32_precision", "ieee"),
    (backends, "fp32_precision", "none"),
    (cudnn, "allow_tf32", False),
    (cudnn, "allow_tf32", True),
    (cudnn.conv, "fp32_precision", "ieee"),
    (cudnn.conv, "fp32_precision", "tf32"),
    (matmul, "allow_tf32", True),
):
    setattr(*setting)
    check()
"""


def test_each_way_to_set_tf32():
    subprocess.run([sys.executable, "-c", HOSTS], check=True)  # Some of these settings cannot be undone.
