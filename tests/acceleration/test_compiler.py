import logging
import shutil

import pytest
import torch

from eaformer_arch.acceleration.compiler import can_compile

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=pytest.mark.cuda)])
def test_the_check_passes_silently_where_there_is_a_compiler(device, caplog):
    assert can_compile(device, logging.getLogger("check"))
    assert not [record for record in caplog.records if record.name == "check"]
