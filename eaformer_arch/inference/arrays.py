"""Restores NumPy images."""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..acceleration.cuda_graphs import GraphReplay
from ..acceleration.selection import register_backends
from ..errors import InputError
from ..files.images import MAX_PIXEL_COUNT, from_float, to_float, to_gray, to_rgb
from ..network import EAFormer
from ..network.backends.settings import override_settings
from ..network.backends.signatures import has_global_hooks, has_hooks
from ..network.cost import estimate_inference_bytes
from ..network.model import Block
from ..network.precision import autocast, get_fastest_dtype
from .blending import MIN_TILE_SIZE, blend_tiles, compute_tile_spans, shrink_tile_size
from .coarse import (
    add_coarse_correction,
    compute_coarse_size,
    compute_coarse_weight,
    smooth_tone_gain,
    take_coarse_tone,
)
from .devices import get_free_bytes
from .options import DEFAULT_OPTIONS, InferenceOptions


def create_progress_bar(total: int, *, disable: bool, delay: float = 0) -> tqdm:
    """Create a progress bar that accepts fractions of an image, and updates rarely outside a terminal."""
    on_terminal = sys.stderr.isatty()
    return tqdm(
        total=total,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}",
        mininterval=0.2 if on_terminal else 10,
        miniters=0,
        smoothing=0,
        delay=delay if on_terminal else 10,
        disable=disable,
        leave=False,
    )


class Restorer:
    """Runs a network on its current device. The result never depends on the free memory."""

    def __init__(
        self, net: EAFormer, dtype: torch.dtype | None = None, options: InferenceOptions = DEFAULT_OPTIONS
    ) -> None:
        if net.coarse_pass not in ("off", "on", "soft", "tone"):
            raise InputError(
                f"coarse_pass must be 'off', 'on', 'soft' or 'tone', not {net.coarse_pass!r:.40}"
            )
        register_backends()
        self.net = net
        self.options = options
        self.device = next(net.parameters()).device
        self.dtype = dtype or get_fastest_dtype(self.device)
        self.allow_int16 = dtype is None
        self.coarse_pass = "off" if options.coarse_pass == "off" else net.coarse_pass
        self._block_count = sum(isinstance(module, Block) for module in net.modules())
        self._call: Callable[[Tensor], Tensor] = partial(
            options.run_network, partial(_call_network, net, self.dtype), augmentations=net.augmentations
        )
        # A replay runs no Python, so hooks would not fire.
        if self.device.type == "cuda" and not (has_global_hooks() or any(map(has_hooks, net.modules()))):
            self._call = GraphReplay(self._call)

    def __call__(self, image: np.ndarray, progress_callback: Callable[[float], object]) -> np.ndarray:
        """`progress_callback` receives each completed fraction of the image."""
        check_image(image)
        channels = np.atleast_3d(image)
        has_alpha = channels.shape[2] in (2, 4) and channels.shape[2] != self.net.config["inp_channels"]
        color_channels = channels[..., :-1] if has_alpha else channels

        inputs = to_network_inputs(self.net, color_channels)
        outputs = [self._run_passes(x, lambda done: progress_callback(done / len(inputs))) for x in inputs]
        restored = (torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0])[0].permute(1, 2, 0).numpy()
        if not np.isfinite(restored).all():
            hint = "" if self.dtype == torch.float32 else f" in {self.dtype}; try float32"
            raise InputError(f"the network's output is not finite{hint}")
        if color_channels.shape[2] == 1:
            restored = to_gray(restored)
        restored = from_float(restored, image.dtype)
        if has_alpha:
            restored = np.dstack([restored, channels[..., -1]])
        return restored[..., 0] if image.ndim == 2 else np.ascontiguousarray(restored)

    def _run_passes(self, image: Tensor, progress_callback: Callable[[float], object]) -> Tensor:
        height, width = image.shape[2:]
        size = compute_coarse_size(height, width)
        weight = 0 if self.coarse_pass == "off" else compute_coarse_weight(height, width)
        coarse_fraction = 1 / (1 + height * width / (size[0] * size[1])) if weight else 0
        # The full-size pass runs first: it does worse after the coarse degradation has been removed.
        restored = self._run_pass(image, lambda done: progress_callback(done * (1 - coarse_fraction)))
        if not weight:
            return self._finish_single_pass(restored, image)
        network = partial(
            self._run_pass, progress_callback=lambda done: progress_callback(done * coarse_fraction)
        )
        if self.coarse_pass == "tone":
            corrected = take_coarse_tone(restored, image, size, network)
        else:
            corrected = add_coarse_correction(restored, size, network, self.coarse_pass == "soft")
        return corrected if weight == 1 else self._finish_single_pass(restored, image).lerp(corrected, weight)

    def _finish_single_pass(self, restored: Tensor, image: Tensor) -> Tensor:
        return smooth_tone_gain(restored, image) if self.coarse_pass == "tone" else restored

    def _run_pass(self, image: Tensor, progress_callback: Callable[[float], object]) -> Tensor:
        height, width = image.shape[2:]
        tile_size = self.options.blend_tiles or max(height, width)
        # CUDA raises a recoverable out-of-memory error, so try first. On a CPU the process would be killed.
        if self.device.type == "cuda" or (
            self._estimate_bytes(height, width, tile_size) <= get_free_bytes(self.device)
        ):
            try:
                return self._run_at_tile_size(image, tile_size, progress_callback)
            except (MemoryError, OSError, RuntimeError) as error:
                if not _is_out_of_memory(error):
                    raise
        # Outside the handler, the failed attempt's tensors have been released.
        raise self._make_memory_error(height, width, tile_size)

    def _estimate_bytes(self, height: int, width: int, tile_size: int) -> int:
        tile_shape = min(tile_size, height), min(tile_size, width)
        byte_count = estimate_inference_bytes(self.net, *tile_shape, self.device, self.options.local_window)
        if self.options.ensemble:  # The sum, and the rotated input and output.
            byte_count += 3 * 4 * tile_shape[0] * tile_shape[1] * self.net.config["inp_channels"]
        if tile_size < max(height, width) and self.device.type == "cpu":
            # The float32 result, and the two copies that its conversion makes.
            byte_count += 3 * 4 * height * width * self.net.config["out_channels"]
        return byte_count

    def _make_memory_error(self, height: int, width: int, tile_size: int) -> InputError:
        required, available = self._estimate_bytes(height, width, tile_size), get_free_bytes(self.device)
        message = (
            f"out of memory on {self.device} for a {width}×{height} image: "
            f"required={required >> 20} MiB, available={max(available, 0) >> 20} MiB"
        )
        while (tile_size := shrink_tile_size(tile_size)) >= MIN_TILE_SIZE:
            if self._estimate_bytes(height, width, tile_size) <= available:
                return InputError(f"{message}; for an approximate result, pass --blend-tiles {tile_size}")
        return InputError(message)

    def _run_at_tile_size(
        self, image: Tensor, tile_size: int, progress_callback: Callable[[float], object]
    ) -> Tensor:
        height, width = image.shape[2:]
        tile_count = len(compute_tile_spans(height, tile_size)) * len(compute_tile_spans(width, tile_size))
        with (
            self._report_progress(
                progress_callback, tile_count * self.options.count_passes(self.net.augmentations)
            ),
            torch.no_grad(),
            use_eval_mode(self.net),
            override_settings(allow_int16=self.allow_int16),
        ):
            if tile_count == 1:
                return self._run_network(image)
            return blend_tiles(self._run_network, image, tile_size, self.net.config["out_channels"])

    def _run_network(self, image: Tensor) -> Tensor:
        return self._call(image.to(self.device)).cpu()

    @contextmanager
    def _report_progress(self, progress_callback: Callable[[float], object], passes: int) -> Iterator[None]:
        """Report progress after each block, since all take similar time."""
        blocks, done = passes * self._block_count, 0

        def report_block() -> None:
            nonlocal done
            if done < blocks:  # Recording a graph runs the blocks again.
                done += 1
                progress_callback(1 / (blocks + 1))

        with override_settings(on_block=report_block):
            yield


@contextmanager
def use_eval_mode(net: torch.nn.Module) -> Iterator[None]:
    """Switch to evaluation mode temporarily: a custom component may contain dropout or batch norm."""
    training = [module for module in net.modules() if module.training]
    if training:
        net.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _is_out_of_memory(error: Exception) -> bool:
    """torch's CPU and MPS allocators raise a plain RuntimeError."""
    return (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or any(text in str(error) for text in ("DefaultCPUAllocator", "bad_alloc", "out of memory"))
    )


def _call_network(net: EAFormer, dtype: torch.dtype, image: Tensor) -> Tensor:
    with autocast(image.device, dtype):
        return net(image)


def to_network_inputs(net: EAFormer, color_channels: np.ndarray) -> list[Tensor]:
    """Convert an H×W×C image to 1×C×H×W tensors, repeating grey or splitting colour to fit the network."""
    actual, expected = color_channels.shape[2], net.config["inp_channels"]
    if actual == expected:
        arrays = [color_channels]
    elif (actual, expected) == (1, 3):
        arrays = [to_rgb(color_channels)]
    elif (actual, expected) == (3, 1):
        arrays = np.split(color_channels, 3, axis=2)
    else:
        hint = "; give restore() the left and right views as one H×W×6 array" if expected == 6 else ""
        raise InputError(f"the network takes H×W×{expected} images, not {color_channels.shape}{hint}")
    return [
        torch.from_numpy(np.require(to_float(array), requirements=["C", "W"])).permute(2, 0, 1)[None]
        for array in arrays
    ]


def check_image(image: np.ndarray) -> None:
    if not isinstance(image, np.ndarray):
        raise TypeError(f"the image must be a NumPy array, not {type(image).__name__}")
    if image.ndim not in (2, 3) or image.size == 0:
        raise InputError(f"the image must be H×W or H×W×C and not empty, not {image.shape}")
    if image.shape[0] * image.shape[1] > MAX_PIXEL_COUNT:
        raise InputError(
            f"the image, {image.shape[1]}×{image.shape[0]}, is larger than the limit of "
            f"{MAX_PIXEL_COUNT // 10**6} megapixels"
        )
    if image.dtype.kind != "f" and image.dtype.type not in (np.uint8, np.uint16):
        raise InputError(f"the image must be uint8, uint16 or floating point, not {image.dtype}")
