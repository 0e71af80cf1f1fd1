"""The memory that training steps need."""

import ctypes
import platform
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ...inference.arrays import use_eval_mode
from ...inference.devices import get_free_bytes
from ...network import EAFormer
from ...network.precision import autocast

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
# The rest is for gradients, optimiser state, temporaries and fragmentation.
ACTIVATION_MEMORY_FRACTION = 0.6
PROBE_SIZE = 16


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system when they are freed, so each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)  # never


def is_device_memory_low(device: torch.device) -> bool:
    """Whether validation may need the memory that the training step's CUDA graphs reserve."""
    if device.type != "cuda":
        return False
    available_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return available_bytes < total_bytes / 2


def can_store_activations(net: EAFormer, pixel_count: int, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a batch of `pixel_count` pixels can train without gradient checkpointing."""

    def measure_saved_bytes(size: int) -> int:
        with autocast(device, dtype):
            image = torch.zeros(1, net.config["inp_channels"], size, size, device=device)
            return saved_bytes(net, lambda: net(image))

    # The difference excludes what does not grow with the image, such as half-precision copies of weights.
    with use_eval_mode(net):  # The probe must not update a component's batch norm statistics.
        growth = measure_saved_bytes(2 * PROBE_SIZE) - measure_saved_bytes(PROBE_SIZE)
    return pixel_count * growth / (3 * PROBE_SIZE**2) < ACTIVATION_MEMORY_FRACTION * get_free_bytes(device)


def saved_bytes(net: nn.Module, forward: Callable[[], object]) -> int:
    """What a forward pass keeps for backward, beside the weights of `net`."""
    storages = {}

    def record_storage(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda _: Tensor()):
        forward()
    weights = {parameter.untyped_storage().data_ptr() for parameter in net.parameters()}
    return sum(storage.nbytes() for url, storage in storages.items() if url not in weights)
