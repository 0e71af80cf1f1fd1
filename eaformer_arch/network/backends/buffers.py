"""The memory that tiles are written to."""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from weakref import WeakValueDictionary

import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 2 << 20
# A smaller buffer comes from the heap, whose pages are usually resident already.
_MIN_MAPPED_BYTES = 8 << 20
_mappings: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()


@cache
def keep_temporaries_in_heap() -> None:
    """Make glibc reuse a tile's temporaries. Mapping them anew for each tile doubles the run time.

    glibc keeps up to twice the largest freed block below 32 MiB (M_MMAP_THRESHOLD in `man mallopt`). So this
    frees one such block, and changes no setting.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


class OutputBuffer:
    """A channels-last tensor that is allocated when its first tile arrives, unless `tensor` is given.

    `consumed` lists inputs whose rows may be freed once they have been read. With `trim_heap`, free heap
    memory is returned to the system before a large allocation.
    """

    def __init__(
        self, tensor: Tensor | None = None, *, consumed: Sequence[Tensor] = (), trim_heap: bool = False
    ) -> None:
        self.tensor = tensor
        self._consumed = consumed
        self._trim_heap = trim_heap

    def release_inputs(self, row_count: int, height: int) -> None:
        """Declare that the first `row_count` of `height` rows will not be read again."""
        for x in self._consumed:
            _release_rows(x, row_count * x.shape[2] // height)

    def get_or_allocate(self, like: Tensor, height: int, width: int) -> Tensor:
        if self.tensor is None:
            batch, channels = like.shape[:2]
            elements = self._allocate(batch * height * width * channels, like)
            self.tensor = elements.view(batch, height, width, channels).permute(0, 3, 1, 2)
        return self.tensor

    def _allocate(self, element_count: int, like: Tensor) -> Tensor:
        """On Linux, request huge pages: faulting in normal pages would take a tenth of the run time."""
        byte_count = element_count * like.element_size()
        if not like.is_cpu or byte_count < _MIN_MAPPED_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
            return like.new_empty(element_count)
        if self._trim_heap and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # Earlier passes leave about 100 MB of gaps in glibc's heap.
        pages = mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # The kernel may be built without huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
        elements = torch.frombuffer(pages, dtype=like.dtype)
        _mappings[elements.data_ptr()] = pages
        return elements


def _release_rows(x: Tensor, row_count: int) -> None:
    """If `x` is a mapped buffer, return its first rows to the system."""
    pages = _mappings.get(x.data_ptr()) if x.is_cpu and type(x) is Tensor else None
    if pages is not None and x.is_contiguous(memory_format=torch.channels_last):
        byte_count = row_count * x.shape[3] * x.shape[1] * x.element_size()
        pages.madvise(mmap.MADV_DONTNEED, 0, byte_count - byte_count % _HUGE_PAGE_BYTES)
