"""AFNM in tiles."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..model import AFNM, GatedUnit, pool_channels, to_nhwc, upcast
from ..precision import get_autocast_dtype
from .buffers import OutputBuffer
from .executor import KernelKey, TileExecutor
from .lowpass import run_low_pass
from .operators import TorchOperators
from .tiles import Tile


def run_afnm(
    executor: TileExecutor, operators: TorchOperators, afnm: AFNM, features: Tensor, image: Tensor
) -> Tensor:
    """Equal to `afnm(features, image)`, for an image of the same size as the features."""
    cutoffs = afnm.compute_cutoffs(_reduce_pixels(torch.mean, features))
    low = run_low_pass(executor, features, cutoffs, operators.max_matrix_length)
    if executor.low_memory and executor.plan_tiles(features):
        return _run_with_recomputation(executor, operators, afnm, features, image, low)

    def reuse_buffer(x: Tensor) -> OutputBuffer | None:
        return None if get_autocast_dtype(x) else executor.reuse_buffer(x)  # Autocast changes the dtype.

    def run_unit(unit: GatedUnit, x: Tensor, call_count: int = 1) -> Tensor:
        key, buffer = _get_gate_key(unit, call_count), reuse_buffer(x)
        x, apply_gate = x.contiguous(memory_format=torch.channels_last), partial(operators.apply_gate, unit)
        gated = executor.map(apply_gate, x, halo=1, channels=key.channels, buffer=buffer, key=key)
        gains = unit.compute_gains(_reduce_pixels(torch.mean, gated))
        return gated * gains if torch.is_grad_enabled() else gated.mul_(gains)

    high = executor.mark_writable((features - low).contiguous(memory_format=torch.channels_last))
    low = run_unit(afnm.low_unit, low, call_count=2)
    high = run_unit(afnm.high_unit, high)
    spatial = afnm.compute_spatial_gate(pool_channels(high))
    channel = afnm.compute_channel_gate(_reduce_pixels(torch.mean, low), _reduce_pixels(torch.amax, low))
    inputs = features, run_unit(afnm.image_unit, image), low, high, spatial
    key = KernelKey("fuse bands", features.shape[1])
    return executor.map(partial(afnm.fuse_bands, channel), *inputs, halo=0, buffer=reuse_buffer(low), key=key)


def _run_with_recomputation(
    executor: TileExecutor,
    operators: TorchOperators,
    afnm: AFNM,
    features: Tensor,
    image: Tensor,
    low: Tensor,
) -> Tensor:
    """Use a third of the memory: store only the low band, and recompute each unit where it is read."""
    units, tiles = (afnm.image_unit, afnm.low_unit, afnm.high_unit), executor.plan_tiles(low)

    def run_on_window(key: KernelKey, function: Callable[..., Tensor], *windows: Tensor) -> Tensor:
        inputs = tuple(x.contiguous(memory_format=torch.channels_last) for x in windows)
        fused = executor.run_fused(key, lambda *xs: (function(*xs[:-1]), None), inputs, OutputBuffer())
        return fused[0] if fused else function(*inputs)

    def apply_gate(unit: GatedUnit, x: Tensor) -> Tensor:
        # The two band units share a kernel, which runs five times for each tile.
        return run_on_window(_get_gate_key(unit, 5 * len(tiles)), partial(operators.apply_gate, unit), x)

    def apply_gates(features: Tensor, image: Tensor, low: Tensor) -> list[Tensor]:
        return list(map(apply_gate, units, (image, low, features - low)))

    def measure_tile(tile: Tile) -> Tensor:
        """Return the sum of each unit's output, then the minimum and maximum of the low unit's."""
        window = tile.add_halo(1)
        gated = list(
            map(tile.relative_to(window).crop, apply_gates(*map(window.crop, (features, image, low))))
        )
        sums = [_reduce_pixels(torch.sum, upcast(x)) for x in gated]
        return torch.stack(
            [*sums, _reduce_pixels(torch.amin, gated[1]), _reduce_pixels(torch.amax, gated[1])]
        )

    statistics = torch.stack([measure_tile(tile) for tile in tiles])
    means = (statistics[:, :3].sum(0) / low[0, 0].numel()).to(low.dtype)
    gains = [unit.compute_gains(mean) for unit, mean in zip(units, means, strict=True)]
    low_gain = gains[1].flatten(1)
    low_max = (statistics[:, 3:] * low_gain).amax((0, 1)).to(low.dtype)
    fuse_bands = partial(afnm.fuse_bands, afnm.compute_channel_gate(means[1] * low_gain, low_max))

    def pool_high_band(features: Tensor, low: Tensor) -> Tensor:
        return pool_channels(apply_gate(afnm.high_unit, features - low).mul_(gains[2]))

    def fuse_window(features: Tensor, image: Tensor, low: Tensor, spatial: Tensor) -> Tensor:
        key = KernelKey("fuse bands", features.shape[1], len(tiles))
        outputs = map(Tensor.mul_, apply_gates(features, image, low), gains)
        return run_on_window(key, fuse_bands, features, *outputs, spatial)

    pooled = executor.map(pool_high_band, features, low, halo=1)
    spatial = executor.map(afnm.compute_spatial_gate, pooled, halo=3, channels=low.shape[1])
    return executor.map(
        fuse_window, features, image, low, spatial, halo=1, buffer=executor.create_buffer(low)
    )


def _get_gate_key(unit: GatedUnit, call_count: int) -> KernelKey:
    layer = unit.gate.pointwise
    return KernelKey(f"gate from {layer.in_channels}", layer.out_channels, call_count)


def _reduce_pixels(reduce: Callable[..., Tensor], x: Tensor) -> Tensor:
    """Return N×C. On a CPU, torch vectorizes a reduction only if it keeps many elements, such as a row."""
    if x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled():
        return reduce(reduce(to_nhwc(x), 1), 1)
    return reduce(x, (2, 3))
