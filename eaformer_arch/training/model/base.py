"""What every model class gets in place of BasicSR's BaseModel."""

import math
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

import torch
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import master_only
from basicsr.utils.registry import MODEL_REGISTRY
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ..loading.sampling import SamplePlan, seed_generators
from ..options.registries import build_registered
from ..options.schema import Training
from ..workarounds.replacements import replace_helpers
from .divergence import DivergenceGuard
from .saving import CheckpointMixin
from .scoring import ValidationMixin


class TrainableModel(CheckpointMixin, ValidationMixin):
    """List it after a model class, as in `class Mine(SRModel, TrainableModel)`.

    It then replaces BaseModel's methods, and leaves alone those that the model class overrides.
    """

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        if self.is_train:
            self.plan = SamplePlan(opt)
            skip_limit = opt["train"].get("max_bad_steps") or Training().max_bad_steps
            self.guard = DivergenceGuard(skip_limit, self.device)

    def model_to_device(self, net: nn.Module) -> nn.Module:
        """Upstream asks for the current CUDA device even on CPUs, and wraps networks that only test."""
        if self.opt["dist"] and not self.is_train:
            return net.to(self.device)
        if self.opt["dist"] and self.device.type == "cpu":
            find_unused = self.opt.get("find_unused_parameters", False)
            return DistributedDataParallel(net, find_unused_parameters=find_unused)
        return super().model_to_device(net)

    @master_only
    def print_network(self, net: nn.Module) -> None:
        """Upstream prints every layer, which is thousands of lines."""
        net = self.get_bare_model(net)
        count = sum(parameter.numel() for parameter in net.parameters())
        get_root_logger().info(f"Network: {type(net).__name__}, with parameters: {count:,}")

    def get_optimizer(self, optim_type: str, params: Any, lr: float, **kwargs: Any) -> torch.optim.Optimizer:
        """Upstream knows only Adam, and torch rejects `betas: [0, 0.99]`."""
        if "betas" in kwargs:
            kwargs["betas"] = tuple(map(float, kwargs["betas"]))
        return getattr(torch.optim, optim_type)(params, lr=lr, **kwargs)

    def setup_schedulers(self) -> None:
        """Upstream has no plain cosine, and its own crashes if the periods end before the run does."""
        settings = self.opt["train"]["scheduler"]
        if settings["type"] != "CosineAnnealingLR":
            super().setup_schedulers()
            return
        constant_step_count = settings.get("hold", 0) * self.plan.total_iter

        def compute_factor(min_factor: float, step: int) -> float:
            progress = max(step - constant_step_count, 0) / (self.plan.total_iter - constant_step_count)
            return min_factor + (1 - min_factor) * (1 + math.cos(math.pi * progress)) / 2

        for optimizer in self.optimizers:
            min_factors = [
                settings.get("eta_min", 0) / (group["lr"] or 1) for group in optimizer.param_groups
            ]
            self.schedulers.append(
                LambdaLR(optimizer, [partial(compute_factor, min_factor) for min_factor in min_factors])
            )

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        """The first call of each step. Upstream saves no random state; seeding each step replaces it."""
        if self.deferred_since_iter is not None:
            self.save(0, self.current_iter)
        self.current_iter = current_iter
        seed_generators(self.plan.seed, "step", current_iter, self.plan.rank, cuda=self.device.type == "cuda")
        super().update_learning_rate(current_iter, warmup_iter)

    def skip_bad_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """A hook for upstream models, which step whatever the gradients hold."""
        gradients = [
            p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        is_non_finite = ~torch.nn.utils.get_total_norm(gradients).isfinite()
        self.guard.record_step(is_non_finite.to(self.device))
        if is_non_finite:
            optimizer.zero_grad()  # Optimizers skip parameters that have no gradient.
        self.guard.check_divergence(self.current_iter)

    def model_ema(self, decay: float = 0.999) -> None:
        """Upstream launches two kernels for each parameter, skips buffers, and has no warm-up."""
        self.update_ema(self.compute_ema_weight(decay))

    def compute_ema_weight(self, decay: float) -> float:
        """Without a warm-up, the initial weights dominate the average for 1 / (1 - decay) steps."""
        return 1 - min(decay, self.current_iter / (self.current_iter + 9))

    @torch.no_grad()
    def update_ema(self, weight: float | Tensor) -> None:
        """Move the average toward the current parameters by the fraction `weight`."""
        averages, parameters = self._ema_parameters
        if isinstance(weight, Tensor):  # _foreach_lerp_ would read it back to the host.
            differences = torch._foreach_sub(parameters, averages)
            torch._foreach_mul_(differences, weight)
            torch._foreach_add_(averages, differences)
        else:
            torch._foreach_lerp_(averages, parameters, weight)
        if self._ema_has_buffers:
            buffers = dict(self.get_bare_model(self.net_g).named_buffers())
            for name, buffer in self.net_g_ema.named_buffers():
                buffer.copy_(buffers[name])

    @cached_property
    def _ema_parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        return list(self.net_g_ema.parameters()), list(self.net_g.parameters())

    @cached_property
    def _ema_has_buffers(self) -> bool:
        return len(self.net_g_ema.state_dict()) > len(self._ema_parameters[0])


def build_model(opt: dict[str, Any], *mixins: type) -> Any:
    """Build any registered model class on top of TrainableModel. `mixins` override its methods."""
    cls = MODEL_REGISTRY.get(opt["model_type"])
    with replace_helpers(
        build_network=partial(build_registered, "arch"), build_loss=partial(build_registered, "loss")
    ):
        return type(cls.__name__, tuple(dict.fromkeys((*mixins, cls, TrainableModel))), {})(deepcopy(opt))
