import pytest

hl = pytest.importorskip("halide")

from eaformer_arch.acceleration.halide import target  # noqa: E402

AVX = ["SSE41", "SSE42", "AVX"]
AVX2 = [*AVX, "AVX2", "F16C", "FMA3"]
SKYLAKE = [*AVX2, *(f"AVX512{name}" for name in ("F", "CD", "VL", "BW", "DQ"))]
ZEN4 = [
    *SKYLAKE,
    *(f"AVX512{name}" for name in ("IFMA", "VBMI", "VNNI", "VBMI2", "BITALG", "VPOPCNTDQ", "BF16")),
]
AVX2_TARGET = "x86-64-linux-sse41-avx-avx2-f16c-fma"
SKYLAKE_TARGET = f"{AVX2_TARGET}-avx512-avx512_skylake"
ZEN4_TARGET = f"{SKYLAKE_TARGET}-avx512_cannonlake-avx512_zen4"


@pytest.mark.parametrize(
    ("detected", "flags", "expected"),
    [
        (ZEN4_TARGET, ZEN4, ZEN4_TARGET),
        (ZEN4_TARGET, SKYLAKE, SKYLAKE_TARGET),
        (ZEN4_TARGET, AVX2, AVX2_TARGET),
        (f"{ZEN4_TARGET}-avx512_zen5-avxvnni", AVX2, AVX2_TARGET),
        (ZEN4_TARGET, AVX, "x86-64-linux-sse41-avx"),
        (ZEN4_TARGET, [], "x86-64-linux"),
        ("arm-64-osx-arm_dot_prod", [], "arm-64-osx-arm_dot_prod"),
    ],
)
def test_only_reported_features_remain(detected, flags, expected):
    actual = target.restrict_target(hl.Target(detected), dict.fromkeys(flags, True))
    assert actual.to_string() == hl.Target(expected).to_string()


def test_a_zen_4_virtual_machine_without_avx512_gets_avx2(monkeypatch):
    monkeypatch.setattr(hl, "get_jit_target_from_environment", lambda: hl.Target(ZEN4_TARGET))
    monkeypatch.setattr("numpy._core._multiarray_umath.__cpu_features__", dict.fromkeys(AVX2, True))
    assert target.get_target().to_string() == hl.Target(AVX2_TARGET).to_string()
