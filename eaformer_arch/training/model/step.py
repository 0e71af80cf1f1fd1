"""One training step. Eager execution and CUDA graph capture both run this code."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ...network.precision import use_backward_precision
from ..options.schema import Training
from .distributed import GradientReducer
from .divergence import DivergenceGuard


class Phase(NamedTuple):
    run: Callable[[], object]
    is_capturable: bool


class TrainingStep:
    """Runs forward, backward, clipping, the optimizer, EMA and logging. Non-finite gradients are not applied.

    A graph replay repeats kernels with the same arguments. So every value that varies between steps is a
    device tensor that is updated in place, and the capturable phases never read a value back to the host.
    """

    def __init__(
        self,
        net: nn.Module,
        optimizer: torch.optim.Optimizer,
        compute_losses: Callable[[Tensor, Tensor], dict[str, Tensor]],
        update_ema: Callable[[Tensor], None] | None,
        options: Training,
        dtype: torch.dtype,
        guard: DivergenceGuard,
        is_distributed: bool,
    ) -> None:
        self.optimizer: Any = optimizer
        self.compute_losses, self.update_ema = compute_losses, update_ema
        self.options, self.dtype, self.guard = options, dtype, guard
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = self.parameters[0].device
        self.scaler = torch.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self.reducer = GradientReducer(net, self.parameters) if is_distributed else None
        self.is_fused = all(group.get("fused") for group in optimizer.param_groups)
        # AdamW and this package's Muon are subclasses of Adam.
        self.is_update_capturable = self.is_fused and isinstance(optimizer, torch.optim.Adam)
        self._learning_rates = [torch.zeros((), device=self.device) for _ in optimizer.param_groups]
        self._ema_weight = torch.zeros((), device=self.device)
        self._gradients: list[Tensor | None] = []
        self._losses: dict[str, Tensor] = {}
        # Each logged scalar, summed over the finite steps since the last log line, then the step count.
        self._log_sums: Tensor | None = None
        self._log_names: list[str] = []

    def load_scalars(self, ema_weight: float) -> None:
        """Copy the next step's learning rates and EMA weight to the device."""
        if self.is_update_capturable:
            for learning_rate, group in zip(self._learning_rates, self.optimizer.param_groups, strict=True):
                learning_rate.fill_(group["lr"])
        if self.update_ema:
            self._ema_weight.fill_(ema_weight)

    def list_phases(self, lq: Tensor, gt: Tensor) -> list[Phase]:
        """Running these in order is one step on the batch."""
        return [
            Phase(lambda: self._compute_gradients(lq, gt), True),
            *([Phase(self.reducer.all_reduce, False)] if self.reducer else []),
            Phase(self._apply_gradients, self.is_update_capturable),
        ]

    def discard_intermediates(self) -> None:
        """Drop the references into a graph's memory pool, and the state that a failed capture leaves."""
        self.optimizer.zero_grad()
        self._gradients, self._losses = [], {}
        if self.scaler.is_enabled():
            self.scaler._per_optimizer_states.clear()  # It records whether unscale_() has been called.

    def pop_log_means(self) -> dict[str, float]:
        """Means over all ranks and over the finite steps since the last call."""
        if self._log_sums is None:
            return {}
        if self.reducer:
            dist.all_reduce(self._log_sums)
        means = (self._log_sums[:-1] / self._log_sums[-1]).tolist()
        self._log_sums.zero_()
        return dict(zip(self._log_names, means, strict=True))

    def _compute_gradients(self, lq: Tensor, gt: Tensor) -> None:
        self.discard_intermediates()
        micro_batch_count = self.options.accumulate
        loss_sums: dict[str, Any] = defaultdict(float)
        for micro_batch in zip(lq.chunk(micro_batch_count), gt.chunk(micro_batch_count), strict=True):
            for name, loss in self._run_forward_backward(*micro_batch).items():
                loss_sums[name] += loss / micro_batch_count
        self._losses = loss_sums
        gradients = [parameter.grad for parameter in self.parameters]
        self._gradients = [*self.reducer.pack_gradients(gradients)] if self.reducer else gradients

    def _run_forward_backward(self, lq: Tensor, gt: Tensor) -> dict[str, Tensor]:
        with use_backward_precision(self.dtype):
            losses = self.compute_losses(lq, gt)
            total = torch.stack(list(losses.values())).sum()
            # A non-finite L1 loss can have finite gradients. `total * 0` is then NaN, so all ranks skip.
            initial_gradient = total.detach() * 0 + 1 / self.options.accumulate
            self.scaler.scale(total).backward(initial_gradient)
        return {name: loss.detach().sum() for name, loss in losses.items()}

    @torch.no_grad()
    def _apply_gradients(self) -> None:
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        self.scaler.unscale_(self.optimizer)
        gradients = [gradient for gradient in self._gradients if gradient is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        is_non_finite = ~norm.isfinite()
        self.guard.record_step(is_non_finite)
        self._step_optimizer(norm, is_non_finite)
        self.scaler.update()
        if self.update_ema:
            self.update_ema(self._ema_weight)
        self._add_to_log({**self._losses, "grad_norm": norm}, is_non_finite)

    def _step_optimizer(self, norm: Tensor, is_non_finite: Tensor) -> None:
        max_norm = self.options.grad_clip
        if self.is_fused:
            # GradScaler's protocol: fused kernels divide gradients by grad_scale, and skip if found_inf is 1.
            self.optimizer.found_inf = is_non_finite.float()
            self.optimizer.grad_scale = ((norm.float() + 1e-6) / max_norm).clamp(min=1) if max_norm else None
            try:
                with self._use_device_learning_rates():
                    self.optimizer.step()
            finally:
                del self.optimizer.found_inf, self.optimizer.grad_scale
        elif not is_non_finite:
            if max_norm:
                torch.nn.utils.clip_grads_with_norm_(self.parameters, max_norm, norm, foreach=True)
            self.optimizer.step()

    @contextmanager
    def _use_device_learning_rates(self) -> Iterator[None]:
        """Outside this context `lr` is a float, as schedulers, the log and training states require."""
        groups = self.optimizer.param_groups if self.is_update_capturable else []
        originals = [{key: group[key] for key in ("lr", "capturable")} for group in groups]
        # Fused kernels ignore `capturable`, but step() requires it in a capture and warns of it elsewhere.
        is_capturing = self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        for group, learning_rate in zip(groups, self._learning_rates, strict=False):  # `groups` may be empty.
            group.update(lr=learning_rate, capturable=is_capturing)
        try:
            yield
        finally:
            for group, original in zip(groups, originals, strict=True):
                group.update(original)

    def _add_to_log(self, scalars: dict[str, Tensor], is_non_finite: Tensor) -> None:
        values = torch.stack(
            [*(scalar.float() for scalar in scalars.values()), torch.ones_like(self._ema_weight)]
        )
        if self._log_sums is None:
            self._log_sums, self._log_names = torch.zeros_like(values), list(scalars)
        self._log_sums += values.masked_fill(is_non_finite, 0)
