"""Chooses the instruction set that Halide compiles for."""

from collections.abc import Mapping
from importlib import import_module

import halide as hl

# NumPy's names for the instructions that each Halide feature emits. A feature also implies the ones that it
# extends.
_AVX = ("SSE41", "SSE42", "AVX")
_AVX2 = (*_AVX, "AVX2", "F16C", "FMA3")
_AVX512 = (*_AVX2, "AVX512F", "AVX512CD")
_SKYLAKE = (*_AVX512, "AVX512VL", "AVX512BW", "AVX512DQ")
_CANNONLAKE = (*_SKYLAKE, "AVX512IFMA", "AVX512VBMI")
_ZEN4 = (*_CANNONLAKE, "AVX512VNNI", "AVX512VBMI2", "AVX512BITALG", "AVX512VPOPCNTDQ", "AVX512BF16")
_REQUIRED_FLAGS = {
    "SSE41": ("SSE41",),
    "AVX": _AVX,
    "F16C": (*_AVX, "F16C"),
    "FMA": (*_AVX, "FMA3"),
    "FMA4": (*_AVX, "FMA4"),
    "AVX2": _AVX2,
    "AVXVNNI": _ZEN4,  # NumPy does not report it. Halide infers it only for CPUs that also have these.
    "AVX512": _AVX512,
    "AVX512_KNL": (*_AVX512, "AVX512ER", "AVX512PF"),
    "AVX512_Skylake": _SKYLAKE,
    "AVX512_Cannonlake": _CANNONLAKE,
    "AVX512_Zen4": _ZEN4,
    "AVX512_Zen5": _ZEN4,
    "AVX512_SapphireRapids": _ZEN4,
    "AVX10_1": _ZEN4,
}


def get_target() -> hl.Target:
    """Return Halide's JIT target, restricted to the features that the CPU reports.

    Halide infers an AMD CPU's features from its model number, but a hypervisor may disable some of them.
    """
    flags = import_module("numpy._core._multiarray_umath").__cpu_features__
    return restrict_target(hl.get_jit_target_from_environment(), flags)


def restrict_target(target: hl.Target, cpu_flags: Mapping[str, bool]) -> hl.Target:
    """Remove each x86 feature of `target` that needs an instruction which `cpu_flags` lacks."""
    if target.arch != hl.TargetArch.X86:
        return target
    for name, required_flags in _REQUIRED_FLAGS.items():
        if not all(map(cpu_flags.get, required_flags)):
            target = target.without_feature(getattr(hl.TargetFeature, name))
    return target
