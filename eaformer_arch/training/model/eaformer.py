"""The model class: it configures the training step, and validates by the benchmarks' protocols."""

from typing import Any

import torch
from basicsr.models.sr_model import SRModel
from basicsr.utils import get_root_logger
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ...acceleration.compiler import can_compile
from ...acceleration.cuda_graphs import supports_graphs
from ...errors import InputError
from ...inference.devices import choose_device
from ...inference.padding import run_padded
from ...network import EAFormer
from ...network.precision import autocast, get_fastest_dtype, has_bfloat16
from ...weights.metadata import get_augmentations
from ..options.registries import build_registered, is_third_party
from ..options.schema import Training
from ..workarounds.devices import resolve_gpu_count
from .base import TrainableModel
from .distributed import broadcast_tensors
from .divergence import is_check_due
from .memory import can_store_activations, is_device_memory_low
from .muon import Muon
from .side_effects import SideEffectMonitor
from .step import TrainingStep
from .step_graph import StepRunner
from .validation import run_validation

# float16's loss scale starts at 2**16 and halves at each overflow, so that many skips are no divergence.
LOSS_SCALE_HALVING_COUNT = 16


class EAFormerModel(SRModel, TrainableModel):
    optimizer_g: Any

    def __init__(self, opt: dict[str, Any]) -> None:
        resolve_gpu_count(opt)
        if opt["num_gpu"]:
            choose_device("cuda")  # rejects a GPU that this build of torch cannot run on
        self.training = Training.model_validate(opt.get("train") or {})
        super().__init__(opt)

    def model_to_device(self, net: nn.Module) -> nn.Module:
        """TrainingStep reduces the gradients. A subclass may have its own step, which relies on DDP."""
        if not (self.opt["dist"] and self.is_train) or self._find_custom_class():
            return super().model_to_device(net)
        net = net.to(self.device)
        broadcast_tensors([*net.parameters(), *net.buffers()])
        return net

    def _find_custom_class(self) -> type | None:
        return next((cls for cls in type(self).__mro__[:-1] if is_third_party(cls)), None)

    def init_training_settings(self) -> None:
        loss_options = [loss.model_dump() for loss in self.training.losses]
        if loss_options:
            self.opt["train"]["pixel_opt"] = {"type": "L1Loss"}  # SRModel requires one. It is never called.
        super().init_training_settings()
        self.losses: dict[str, Any] = {}
        for index, arguments in enumerate(loss_options):
            name = f"l_{arguments['type'].removesuffix('Loss').lower()}"
            loss = build_registered("loss", arguments).to(self.device)
            self.losses[f"{name}_{index}" if name in self.losses else name] = loss
        self.dtype = self._resolve_dtype(self.training.precision)
        net = self.get_bare_model(self.net_g)
        is_checkpointed, is_compiled = self._configure_network(net)
        self.step_runner = self._build_step_runner(net)
        self.scaler = self.step_runner.step.scaler
        self.guard.skip_limit += LOSS_SCALE_HALVING_COUNT * self.scaler.is_enabled()
        get_root_logger().info(
            f"Device: {self.device}, {self.dtype}, gradient checkpointing: {is_checkpointed}, "
            f"compiled: {is_compiled}, CUDA graphs: {self.step_runner.use_graphs}."
        )

    def _resolve_dtype(self, name: str) -> torch.dtype:
        if name == "bfloat16" and self.device.type == "cpu" and not has_bfloat16(self.device):
            get_root_logger().info("This CPU has no bfloat16 instructions, so float32 is faster. Using that.")
            return torch.float32
        return get_fastest_dtype(self.device) if name == "auto" else getattr(torch, name)

    def _configure_network(self, net: nn.Module) -> tuple[bool, bool]:
        """Returns whether gradient checkpointing and torch.compile are enabled."""
        if not isinstance(net, EAFormer):
            return False, False
        is_checkpointed = self.training.gradient_checkpointing
        if is_checkpointed is None:
            is_checkpointed = not can_store_activations(
                net, self._get_max_pixel_count(), self.device, self.dtype
            )
        is_compiled = self.training.compile is True and can_compile(self.device, get_root_logger())
        if is_checkpointed:
            net.set_gradient_checkpointing(True)
        if is_compiled:
            net.compile_training()
        return is_checkpointed, is_compiled

    def _get_max_pixel_count(self) -> int:
        """In any micro-batch of the run."""
        default_size = self.opt["datasets"]["train"].get("gt_size") or 0
        pixel_counts = (batch_size * (size or default_size) ** 2 for _, size, batch_size in self.plan.stages)
        return max(pixel_counts) // self.training.accumulate

    def _build_step_runner(self, net: nn.Module) -> StepRunner:
        custom_class = self._find_custom_class()
        # A subclass may override model_ema, which optimize_parameters then calls after the step.
        update_ema = self.update_ema if self.ema_decay > 0 and not custom_class else None
        step = TrainingStep(
            net,
            self.optimizer_g,
            self._compute_losses,
            update_ema,
            options=self.training,
            dtype=self.dtype,
            guard=self.guard,
            is_distributed=self.opt["dist"],
        )
        is_auto = self.training.cuda_graph == "auto"
        use_graphs = supports_graphs(self.device) if is_auto else bool(self.training.cuda_graph)
        losses = [loss for loss in (*self.losses.values(), self.cri_pix, self.cri_perceptual) if loss]
        monitor = SideEffectMonitor(net, losses, self.optimizer_g) if is_auto and use_graphs else None
        ema_parameters = self.net_g_ema.parameters() if update_ema else ()
        runner = StepRunner(step, use_graphs, monitor, [*step.parameters, *ema_parameters])
        if use_graphs and not supports_graphs(self.device):
            runner.disable_graphs(f"the device is {self.device}")
        elif use_graphs and isinstance(self.net_g, DistributedDataParallel):
            runner.disable_graphs("a subclass of EAFormerModel uses DistributedDataParallel")
        elif monitor and custom_class:
            runner.disable_for_side_effect(f"{custom_class.__name__} may add Python code to the step")
        return runner

    def setup_optimizers(self) -> None:
        arguments = dict(self.opt["train"]["optim_g"])
        optimizer_type = arguments.pop("type")
        parameters = [parameter for parameter in self.net_g.parameters() if parameter.requires_grad]
        if optimizer_type in ("Adam", "AdamW") and not arguments.get("foreach"):
            arguments.setdefault("fused", True)
        if optimizer_type == "Muon":
            self.optimizer_g = Muon(parameters, **arguments)
        else:
            self.optimizer_g = self.get_optimizer(optimizer_type, parameters, **arguments)
        self.optimizers.append(self.optimizer_g)

    def feed_data(self, data: dict[str, Any]) -> None:
        self.lq = data["lq"].to(self.device, non_blocking=True)
        if "gt" in data:
            self.gt = data["gt"].to(self.device, non_blocking=True)

    def optimize_parameters(self, current_iter: int) -> None:
        """On CUDA with a fused optimizer, the host synchronizes only to check for divergence."""
        self.current_iter = current_iter  # A custom loop may never call update_learning_rate.
        step = self.step_runner.step
        step.load_scalars(self.compute_ema_weight(self.ema_decay))
        self.step_runner(*self._crop_to_stage(current_iter))
        if self.ema_decay > 0 and not step.update_ema:
            self.model_ema(self.ema_decay)
        if is_check_due(self.device, current_iter) or current_iter == self.plan.total_iter:
            self.guard.check_divergence(current_iter)

    def _crop_to_stage(self, iteration: int) -> tuple[Tensor, Tensor]:
        """TrainLoader yields the stage's sizes. A custom loader must yield at least those."""
        if not self.training.progressive and self.training.accumulate == 1:
            return self.lq, self.gt
        _, size, count = self.plan.get_stage(iteration)
        if len(self.gt) < count or min(self.gt.shape[2:]) < (size or 0):
            raise InputError(
                f"iteration {iteration} needs {count} patches of size {size or self.gt.shape[-1]}, but the "
                f"loader gave {len(self.gt)} of size {self.gt.shape[-1]}. "
                "Raise batch_size_per_gpu and gt_size."
            )
        lq_size = size and size * self.lq.shape[-1] // self.gt.shape[-1]
        return self.lq[:count, :, :lq_size, :lq_size], self.gt[:count, :, :size, :size]

    def _compute_losses(self, lq: Tensor, gt: Tensor) -> dict[str, Tensor]:
        with autocast(self.device, self.dtype):
            output = run_padded(self.get_bare_model(self.net_g), lq)
        output = output.float()
        criteria = self.losses or ({"l_pix": self.cri_pix} if self.cri_pix else {})
        losses = {name: _sum_terms(criterion(output, gt)) for name, criterion in criteria.items()}
        if self.cri_perceptual:
            terms = zip(("l_percep", "l_style"), self.cri_perceptual(output, gt), strict=True)
            losses |= {name: loss for name, loss in terms if loss is not None}
        return losses

    def get_current_log(self) -> dict[str, float]:
        return self.step_runner.step.pop_log_means()

    def collect_training_state(self) -> dict[str, Any]:
        return super().collect_training_state() | {"scaler": self.scaler.state_dict()}

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        self.step_runner.release_graphs()  # Loading replaces the tensors of the optimizer state.
        super().resume_training(resume_state)
        if resume_state.get("scaler"):
            self.scaler.load_state_dict(resume_state["scaler"])

    def compute_validation_scores(
        self, dataloader: Any, current_iter: Any, tb_logger: Any, save_img: bool
    ) -> dict[str, float]:
        if self.is_train and self.step_runner.is_captured and is_device_memory_low(self.device):
            self.step_runner.release_graphs()
        net = self.net_g_ema if hasattr(self, "net_g_ema") else self.get_bare_model(self.net_g)
        dtype = self._resolve_dtype(self.opt["val"].get("precision", "float32"))

        def restore_batch(lq: Tensor) -> Tensor:
            with autocast(self.device, dtype):
                return run_padded(net, lq.to(self.device))

        was_training = net.training
        net.eval()
        provenance = self.provenances.get(dataloader.dataset.opt["name"])
        augmentations = get_augmentations(self.weights_metadata)
        scores = run_validation(
            restore_batch, dataloader, self.opt, current_iter, tb_logger, save_img, provenance, augmentations
        )
        net.train(was_training)
        self.log_best_metrics(dataloader.dataset.opt["name"], scores, current_iter)
        return scores


def _sum_terms(loss: Any) -> Tensor:
    """PerceptualLoss gives a content and a style term, either of which may be None."""
    return torch.stack([term for term in loss if term is not None]).sum() if isinstance(loss, tuple) else loss
