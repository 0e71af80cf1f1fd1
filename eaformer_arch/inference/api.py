"""`restore`, for arrays, PIL images and tensors."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import numpy as np
import PIL.Image
import torch
from PIL import ImageOps
from torch import Tensor

from ..errors import InputError
from ..files.base_decoder import normalize_color_mode
from ..network import EAFormer
from ..network.backends.workload import map_with_expected_calls
from .arrays import create_progress_bar
from .devices import choose_device
from .model_chain import Model, ModelChain, to_model_list
from .options import CoarsePassMode, InferenceOptions

ImageT = TypeVar("ImageT", np.ndarray, PIL.Image.Image, Tensor)

_BLOCK_SIZE = 16
_MARGIN = 0.1
# Unclipped noise leaves [0, 1], but never by this much.
_MAX_MAGNITUDE = 4.0


def restore(
    model: Model | Sequence[Model],
    image: ImageT,
    strength: float = 1.0,
    ensemble: bool = False,
    local_window: int | None = None,
    *,
    coarse_pass: CoarsePassMode = "auto",
    blend_tiles: int | None = None,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    progress: bool = True,
) -> ImageT:
    """Restore one image, or a batch of them in a tensor.

    Args:
        model: A network, a weights file or a name from `eaformer models`. A list of them runs in order,
            without rounding in between.
        image: A NumPy array (H×W or H×W×C), a PIL image, or a tensor (H×W, C×H×W or N×C×H×W). The channels
            are grey or RGB, then any alpha. Values are uint8, uint16, or floating point in [0, 1].
            A dual-pixel network takes six channels, the left view then the right, and returns three.
        strength: From 0, which returns the input, to 1, which returns the model's output.
        ensemble: Average the results over the flips and rotations that the model was trained with, up to
            eight. Each takes one pass.
        local_window: Take attention over overlapping windows of this size, from 32, not over the whole
            image (TLC). The usual choice is 1.5 times the training patch.
        coarse_pass: `auto` adds the low-resolution pass that the weights specify for large images, and
            `off` disables it.
        blend_tiles: Restore overlapping tiles of this size, from 64, separately and blend them. This bounds
            the memory, and approximates the whole-image result.
        device: Where to run. By default the network's device if that is a GPU, or else a GPU if there is
            one. A network is moved back afterwards.
        dtype: The precision to run in. By default the device's fastest.
        progress: Whether a long job shows a bar.

    Returns:
        An image of the same type, shape and dtype; a tensor is on the input's device and has no gradient.
        A PIL image has its EXIF orientation applied, and a palette or CMYK one becomes RGB.

    Raises:
        InputError: The image's shape, type or range is unsuitable, memory is insufficient, or the output
            is not finite.
        WeightsError: The model cannot be found or read.
        TypeError: `image` or `model` has an unsupported type.

    Example:
        >>> from skimage import data
        >>> restore("denoise", data.astronaut()[:64, :96], strength=0.5).shape
        (64, 96, 3)
    """
    if not isinstance(image, np.ndarray | PIL.Image.Image | Tensor):
        raise TypeError(
            f"the image must be a NumPy array, a PIL image or a tensor, not {type(image).__name__}; "
            "restore_files takes paths"
        )
    with ExitStack() as stack:
        for net in to_model_list(model):
            if isinstance(net, EAFormer):
                original_device = next(net.parameters()).device
                target = (
                    original_device
                    if device is None and original_device.type != "cpu"
                    else choose_device(device)
                )
                if target != original_device:
                    stack.callback(net.to, original_device)
                    net.to(target)
        inference_options = InferenceOptions(ensemble, local_window, coarse_pass, blend_tiles)
        chain = ModelChain(model, strength, device=device, dtype=dtype, inference_options=inference_options)
        count = len(image) if isinstance(image, Tensor) and image.ndim == 4 else 1
        bar = stack.enter_context(create_progress_bar(count, delay=2, disable=not progress))

        def restore_array(array: np.ndarray) -> np.ndarray:
            _check_float_range(array)
            return chain(array, bar.update)

        if isinstance(image, Tensor):
            return _restore_tensor(restore_array, image)
        return (
            restore_array(image)
            if isinstance(image, np.ndarray)
            else _restore_pil_image(restore_array, image)
        )


def _restore_tensor(restore_array: Callable[[np.ndarray], np.ndarray], image: Tensor) -> Tensor:
    if image.ndim == 4 and len(image):
        return torch.stack(map_with_expected_calls(partial(_restore_tensor, restore_array), image.unbind()))
    if image.ndim != 2 and (image.ndim != 3 or len(image) not in (1, 2, 3, 4, 6)):
        raise InputError(f"a tensor must be H×W, C×H×W or N×C×H×W, not {tuple(image.shape)}")
    values = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    restored = (
        restore_array(values)
        if image.ndim == 2
        else restore_array(values.transpose(1, 2, 0)).transpose(2, 0, 1)
    )
    return torch.from_numpy(np.ascontiguousarray(restored)).to(image.device, image.dtype)


def _restore_pil_image(
    restore_array: Callable[[np.ndarray], np.ndarray], image: PIL.Image.Image
) -> PIL.Image.Image:
    pil_image = ImageOps.exif_transpose(image)
    info = {key: value for key, value in pil_image.info.items() if key not in ("transparency", "icc_profile")}
    profile = pil_image.info.get("icc_profile")
    if not pil_image.mode.startswith(("I", "F")):
        pil_image, profile = normalize_color_mode(pil_image, profile)
    restored = PIL.Image.fromarray(restore_array(np.asarray(pil_image)))
    restored.info = info | ({"icc_profile": profile} if profile else {})
    return restored


def _check_float_range(image: np.ndarray) -> None:
    """Reject NaN, and another range such as [-1, 1]. Unclipped noise passes, since it averages out."""
    if image.dtype.kind != "f" or image.ndim not in (2, 3) or image.size == 0:
        return
    low, high = image.min(), image.max()
    if -_MARGIN <= low <= high <= 1 + _MARGIN:
        return
    if not -_MAX_MAGNITUDE <= low <= high <= _MAX_MAGNITUDE or _has_block_out_of_range(image):
        raise InputError(f"a floating-point image must lie in [0, 1], not [{low:g}, {high:g}]")


def _has_block_out_of_range(image: np.ndarray) -> bool:
    height, width = (min(length, _BLOCK_SIZE) for length in image.shape[:2])
    rows, columns = image.shape[0] // height, image.shape[1] // width
    blocks = image[: rows * height, : columns * width].reshape(rows, height, columns, width, -1)
    # Six standard errors, so that no block of a large noisy image is taken for a wrong level by chance.
    tolerance = 6 * blocks.std((1, 3), np.float32) / (height * width) ** 0.5
    return bool((abs(blocks.mean((1, 3), np.float32) - 0.5) - tolerance).max() > 0.5 + _MARGIN)
