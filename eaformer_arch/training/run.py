"""One training run: the replacements for the helpers of BasicSR's `train_pipeline`."""

from contextlib import ExitStack
from logging import Logger
from pathlib import Path
from typing import Any

import basicsr.train
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import master_only

from ..errors import DivergenceError
from .interruptions import Interrupted, StopSignalHandler
from .model.base import build_model
from .model.divergence import is_check_due
from .model.eaformer import EAFormerModel
from .progress import ProgressLogger, ValidationTimer
from .state.resuming import load_resume_state
from .state.run_directory import check_name_unused
from .tensorboard_writer import open_tensorboard_writer
from .workarounds.loaders import Loaders, create_loaders
from .workarounds.replacements import replace_helpers


class TrainingRun:
    """After `run_pipeline`, BasicSR's pipeline calls the methods below in this order."""

    def __init__(self, opt: dict[str, Any], resolved: dict[str, Any]) -> None:
        self.opt, self.resolved = opt, resolved
        self.cleanup = ExitStack()
        self.signal_handler = StopSignalHandler()
        self.validation_timer = ValidationTimer((opt.get("val") or {}).get("val_freq"))

    def run_pipeline(self) -> None:
        helpers = replace_helpers(
            load_resume_state=self.load_resume_state,
            init_wandb_logger=self.open_wandb,
            init_tb_logger=self.open_tensorboard,
            create_train_val_dataloader=self.create_loaders,
            build_model=self.build_model,
            MessageLogger=self.start_logging,
        )
        with helpers, self.cleanup:
            try:
                basicsr.train.train_pipeline(str(Path.cwd()))
            except (Interrupted, Exception) as stop:  # A second Ctrl-C is neither, and does not wait.
                if hasattr(self, "progress") and not isinstance(stop, DivergenceError):
                    self._save_on_exit(stop)
                raise

    def _save_on_exit(self, stop: BaseException) -> None:
        """Save the last completed step. An error here must not mask the one that stopped the run."""
        self.model.current_iter = self.completed
        cause = stop.name if isinstance(stop, Interrupted) else "an error"
        try:
            self.model.save_last()
            outcome = "Resume with --auto_resume."
        except Exception as error:
            outcome = f"The steps after {self.model.saved_iter} were not saved: {error}"
        get_root_logger().warning(f"Stopped by {cause} after iteration {self.completed}. {outcome}")

    def load_resume_state(self, opt: dict[str, Any]) -> dict[str, Any] | None:
        if opt["rank"] == 0 and not opt["auto_resume"]:
            check_name_unused(Path(opt["path"]["experiments_root"]), opt["path"].get("resume_state"))
        return load_resume_state(opt, keep_seed=self.resolved.get("manual_seed") is None)

    @master_only
    def open_wandb(self, opt: dict[str, Any]) -> None:
        import wandb

        project, resume_id = opt["logger"]["wandb"]["project"], opt["logger"]["wandb"].get("resume_id")
        resume = {"id": resume_id, "resume": "allow"} if resume_id else {}
        run = wandb.init(project=project, name=opt["name"], config=opt, sync_tensorboard=True, **resume)
        self.cleanup.enter_context(run)

    @master_only
    def open_tensorboard(self, log_dir: str) -> Any:
        # Hide what a killed run logged after its last checkpoint: those steps are about to be taken again.
        resumed = self.opt.get("resumed_at")
        return self.cleanup.enter_context(open_tensorboard_writer(log_dir, resumed and resumed["iter"] + 1))

    def create_loaders(self, opt: dict[str, Any], logger: Logger) -> Loaders:
        self.loader, _, self.val_loaders, _, _ = loaders = create_loaders(opt, logger)
        self.cleanup.callback(self.loader.close)
        return loaders

    def build_model(self, opt: dict[str, Any]) -> Any:
        self.model = model = build_model(opt, RunHooksMixin)
        model.training_run = self
        _ = (
            model.weights_metadata
        )  # It reads the training files, which a save after a signal has no time for.
        if not isinstance(model, EAFormerModel):  # which skips bad steps itself, without waiting for the GPU
            for optimizer in model.optimizers:
                optimizer.register_step_pre_hook(model.skip_bad_step)
        return model

    def start_logging(self, opt: dict[str, Any], current_iter: int, tb_logger: Any) -> ProgressLogger:
        model, self.completed = self.model, current_iter
        self.cleanup.enter_context(self.signal_handler.install_handlers())
        if current_iter and opt.get("val") and current_iter % opt["val"]["val_freq"] == 0:
            # The loop saves before it validates, so the stopped run may not have scored this checkpoint.
            for loader in self.val_loaders:
                model.validation(loader, current_iter, tb_logger, opt["val"]["save_img"])
        self.progress = ProgressLogger(
            model.plan, len(self.loader.dataset), model.device, tb_logger, self.validation_timer
        )
        return self.progress

    def finish_step(self, step: int) -> None:
        model, self.completed = self.model, step
        if step == model.plan.start.iter + 1 and step % self.opt["logger"]["print_freq"]:
            self.progress({"iter": step, "lrs": model.get_current_learning_rate(), **model.get_current_log()})
        if not self.opt["dist"] or is_check_due(model.device, step):
            self.signal_handler.raise_if_signaled(model.device)


class RunHooksMixin:
    """Precedes a model class in the MRO, to wrap its step and its validation."""

    training_run: TrainingRun

    def optimize_parameters(self: Any, current_iter: int) -> None:
        super().optimize_parameters(current_iter)  # type: ignore[misc]
        self.training_run.finish_step(current_iter)

    def validation(self: Any, dataloader: Any, *arguments: Any) -> None:
        run, set_name = self.training_run, dataloader.dataset.opt["name"]
        with run.signal_handler.interrupt_immediately(), run.validation_timer.measure_set(set_name):
            super().validation(dataloader, *arguments)  # type: ignore[misc]
