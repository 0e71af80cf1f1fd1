"""Counts the steps that were skipped for a non-finite loss or gradient."""

from typing import Any

import torch
from basicsr.utils import get_root_logger
from torch import Tensor, nn

from ...errors import DivergenceError
from ...inference.arrays import use_eval_mode
from ...inference.padding import run_padded

# Far beyond any image, yet small enough that squares and their sums stay finite in float32.
MAX_OUTPUT_MAGNITUDE = 1e9
# Reading a value from a GPU synchronizes, so checks there run only at this interval of steps.
CUDA_CHECK_INTERVAL = 10


def is_check_due(device: torch.device, step: int) -> bool:
    return device.type != "cuda" or step % CUDA_CHECK_INTERVAL == 0


@torch.no_grad()
def has_diverged_output(net: nn.Module, batch: Any) -> bool:
    """Run `net` on the first patch of `batch`. False if that call fails."""
    try:
        with use_eval_mode(net):
            return not run_padded(net, batch[:1].nan_to_num(0, 0, 0)).abs().max() < MAX_OUTPUT_MAGNITUDE
    except Exception:  # A third-party network may take other inputs, and a failing run may have no memory.
        return False


class DivergenceGuard:
    """The counts stay on the device. A skipped step harms nothing, so it may be noticed a little late."""

    def __init__(self, skip_limit: int, device: torch.device) -> None:
        self.skip_limit = skip_limit
        self.counts = torch.zeros(3, device=device)
        self.skip_count, self.consecutive_skip_count, self.max_consecutive_skip_count = self.counts
        self.reported_skip_count = 0

    def record_step(self, is_non_finite: Tensor) -> None:
        self.skip_count.add_(is_non_finite)
        self.consecutive_skip_count.add_(1).mul_(is_non_finite)
        self.max_consecutive_skip_count.clamp_(min=self.consecutive_skip_count)

    def check_divergence(self, step: int) -> None:
        skip_count, _, max_consecutive_skip_count = map(int, self.counts.tolist())
        if max_consecutive_skip_count >= self.skip_limit:
            raise DivergenceError(
                f"training diverged: by iteration {step}, {max_consecutive_skip_count} steps in a row had a "
                "non-finite loss or gradient. They were skipped, and nothing was saved during them. Check "
                "the data, or resume with a lower train:optim_g:lr or with train:precision=float32."
            )
        if skip_count > self.reported_skip_count:
            get_root_logger().warning(
                f"Skipped {skip_count - self.reported_skip_count} step(s) with a non-finite loss or gradient "
                f"by iteration {step}."
            )
            self.reported_skip_count = skip_count
