"""Tests that take `device` run on CUDA, or on the CPU in the subprocess of test_interpreter.py."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch

collect_ignore_glob = [] if find_spec("triton") else ["*.py"]
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(scope="module")
def device():
    """Under the interpreter, an access outside a kernel's tensors fails, and unwritten memory is NaN."""
    if not IS_INTERPRETED:
        yield torch.device("cuda")
        return
    from triton.runtime import interpreter

    builder, address_ranges, patched_modules = interpreter.interpreter_builder, [], set()

    def record_ranges(executor, *arguments, call=interpreter.GridExecutor.__call__, **options):
        patched_modules.clear()
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        address_ranges[:] = [(x.data_ptr(), x[(-1,) * x.ndim].data_ptr()) for x in tensors]
        return call(executor, *arguments, **options)

    def call_device_function(function, *arguments, **keywords):
        """Triton would patch its whole language again at each call, which takes most of the time."""
        if function.fn.__module__ not in patched_modules:
            patched_modules.add(function.fn.__module__)
            interpreter._patch_lang(function.fn)
        return function.rewrite()(*arguments, **keywords)

    def add_bounds_check(access, mask_index):
        def access_checked(*arguments):
            addresses, mask = np.broadcast_arrays(arguments[0].data, arguments[mask_index].data)
            addresses = addresses[mask.astype(bool)]
            if addresses.size:
                first, last = addresses.min(), addresses.max()
                assert any(start <= first and last <= end for start, end in address_ranges), "out of bounds"
            return access(*arguments)

        return access_checked

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter.GridExecutor, "__call__", record_ranges)
        patch.setattr(interpreter.InterpretedFunction, "__call__", call_device_function)
        patch.setattr(builder, "create_masked_load", add_bounds_check(builder.create_masked_load, 1))
        patch.setattr(builder, "create_masked_store", add_bounds_check(builder.create_masked_store, 2))
        torch.use_deterministic_algorithms(True)
        yield torch.device("cpu")
        torch.use_deterministic_algorithms(False)
