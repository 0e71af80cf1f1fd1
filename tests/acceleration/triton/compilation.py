"""Compiles the kernels that a call would launch, for a GPU that need not be present."""

import re
import subprocess
import tempfile
from contextlib import ExitStack
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from eaformer_arch.acceleration.triton import attention, braid, depthwise, norm, statistics

POINTER_TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16", torch.bool: "*i1"}


def record_variants(function):
    """Return the distinct specializations that `function` launches: kernel, types, constants and options."""
    variants = {}

    def record_launch(kernel, grid, *arguments, **keywords):
        options = {
            name: keywords.pop(name) for name in ("num_warps", "num_stages", "maxnreg") if name in keywords
        }
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        types, constants = {}, {}
        for parameter in kernel.params:
            value = values[parameter.name]
            if isinstance(value, torch.Tensor):
                types[parameter.name] = POINTER_TYPES[value.dtype]
            elif parameter.do_not_specialize:
                types[parameter.name] = "i32"
            else:
                types[parameter.name], constants[parameter.name] = "constexpr", value
        variants[kernel.__name__, str(types), str(constants), str(options)] = (
            kernel,
            types,
            constants,
            options,
        )

    with ExitStack() as stack:
        for module in attention, braid, depthwise, norm, statistics:
            stack.enter_context(patch.object(module, "launch_kernel", record_launch))
        function()
    return variants


def compile_variant(capability, kernel, types, constants, options):
    aligned = {
        (index,): [["tt.divisibility", 16]] for index, name in enumerate(types.values()) if "*" in name
    }
    return triton.compile(
        ASTSource(kernel, types, constants, aligned), GPUTarget("cuda", capability, 32), options
    )


def run_cuobjdump(compiled, flag):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, flag, file.name], text=True)


def get_spill_bytes(compiled):
    return int(re.search(r"STACK:(\d+)", run_cuobjdump(compiled, "-res-usage"))[1])
