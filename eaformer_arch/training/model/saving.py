"""A model's weights and training state: loading them, deciding whether to save them, and resuming."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import master_only
from torch import nn

from ...errors import DivergenceError, InputError, WeightsError
from ...evaluation.report import WeightsUsed
from ...network import EAFormer
from ...weights.containers import CorruptFileError, compute_digest
from ...weights.files import get_recorded_class_name, read_state, read_tensors
from ...weights.metadata import COARSE_PASS_KEY, Metadata, inherit_metadata
from ...weights.records import make_network_record
from ..state import checkpoints
from ..state.resuming import flatten_options
from .divergence import has_diverged_output
from .provenance import describe_training


class CheckpointMixin(BaseModel):
    """Part of TrainableModel. Nothing is saved or pruned during non-finite steps."""

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        self.named_keys = {value for key, value in opt["path"].items() if key.startswith("param_key")}
        self.weights_used: WeightsUsed | None = None
        self.loaded_metadata: Metadata = {}
        # Validation scores the EMA weights, and upstream starts from the others. Resuming sets this key.
        opt["path"].setdefault("param_key_g", "params_ema")
        if not self.is_train:
            return
        self.recorded_options = dict(flatten_options(opt))  # now, before models pop keys from them
        self.experiment_directory = Path(opt["path"]["experiments_root"])
        self.current_iter = self.saved_iter = opt.get("resumed_at", {}).get("iter", 0)
        self.deferred_since_iter: int | None = None
        self._is_ending = False
        self._finite_output_cache: dict[int, bool] = {}

    @cached_property
    def weights_metadata(self) -> Metadata:
        """The metadata of `net_g`: that of the loaded weights and, in training, what this run adds."""
        if not self.is_train:
            return self.loaded_metadata
        return inherit_metadata(self.loaded_metadata, describe_training(self.opt["datasets"]["train"]))

    def load_network(
        self, net: nn.Module, load_path: str, strict: bool = True, param_key: str = "params"
    ) -> None:
        """A key that the options name must be there. Any other is only preferred."""
        unwrapped_net = self.get_bare_model(net)
        is_ema = net is getattr(self, "net_g_ema", None)
        is_named = param_key in self.named_keys and not is_ema
        ignored_networks = self.opt["path"].get("ignore_resume_networks") or ()
        is_resuming = "resumed_at" in self.opt and "network_g" not in ignored_networks
        if is_ema and not is_resuming:  # The average starts at the weights that training starts from.
            param_key = self.opt["path"]["param_key_g"]
        try:
            key, state, metadata = _read_weights(unwrapped_net, load_path, param_key, strict)
        except WeightsError as error:
            if is_named or isinstance(error, CorruptFileError):
                raise
            key, state, metadata = _read_weights(unwrapped_net, load_path, None, strict)
        used = WeightsUsed(str(load_path), key, "" if self.is_train else compute_digest(state))
        get_root_logger().info(f"Loading {used}, from {metadata['origin']}.")
        if not strict:  # Otherwise hundreds of its lines would bury the error.
            self._print_different_keys_loading(unwrapped_net, state, strict)
        try:
            missing = unwrapped_net.load_state_dict(state, strict=strict).missing_keys
        except RuntimeError as error:
            reason = " ".join(str(error).splitlines()[:2])[:300]
            raise WeightsError(
                f"{load_path} does not load into this {type(unwrapped_net).__name__}: {reason}"
            ) from error
        if len(missing) == len(unwrapped_net.state_dict()) > 0:
            raise WeightsError(
                f"{load_path} does not load into this {type(unwrapped_net).__name__}: no tensor fits"
            )
        if net is not getattr(self, "net_g", None):
            return
        self.loaded_metadata = metadata
        if not self.is_train:
            self.weights_used = used
            _check_parameters_loaded(unwrapped_net, missing, load_path)
        elif not is_resuming:
            metadata["parent"] = Path(load_path).name

    def has_finite_output(self) -> bool:
        """Whether the current weights give a finite output, which the step that updated them cannot show."""
        if self.current_iter not in self._finite_output_cache:
            net, batch = self.get_bare_model(getattr(self, "net_g", None)), getattr(self, "lq", None)
            self._finite_output_cache = {
                self.current_iter: net is None or not has_diverged_output(net, batch)
            }
        return self._finite_output_cache[self.current_iter]

    def _can_save(self) -> bool:
        """A regular save is deferred until a finite step. The last one requires only a finite output."""
        if self.has_finite_output() and (self._is_ending or not self.guard.consecutive_skip_count):
            return True
        if self.deferred_since_iter is None and not self._is_ending:
            self.deferred_since_iter = self.current_iter
            get_root_logger().warning(
                f"Deferring the checkpoint at iteration {self.current_iter}: "
                "non-finite loss, gradient or output."
            )
        if not self.has_finite_output() and (
            self._is_ending or self.current_iter - self.deferred_since_iter >= self.guard.skip_limit
        ):
            raise DivergenceError(
                f"training diverged: at iteration {self.current_iter} the network's output is huge or not "
                "finite, so it was not saved. Resume with a lower train:optim_g:lr."
            )
        return False

    @master_only
    def save_network(
        self, net: Any, net_label: str, current_iter: int, param_key: str | list[str] = "params"
    ) -> None:
        """Upstream writes in place, ignores a full disk, and has no `latest` until the very end."""
        self._is_ending |= current_iter == -1
        if self._can_save():
            if net_label == "net_g" and current_iter != -1:
                get_root_logger().info("Saving models and training states.")
            nets = dict(zip(param_key, net, strict=True)) if isinstance(net, list) else {param_key: net}
            names: list[int | str] = ["latest"] if current_iter == -1 else [current_iter, "latest"]
            paths = (
                checkpoints.get_weights_path(self.experiment_directory, net_label, name) for name in names
            )
            checkpoints.write_checkpoint(self.collect_weights(nets), *paths)

    def collect_weights(self, nets: dict[Any, nn.Module]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, net in nets.items():
            unwrapped_net = self.get_bare_model(net)
            content[key] = {name: tensor.cpu() for name, tensor in unwrapped_net.state_dict().items()}
            if key is not None:
                content["metadata"] = self._build_metadata(unwrapped_net)
            for name, tensor in content[key].items():
                if not tensor.isfinite().all():
                    raise DivergenceError(
                        f"training diverged: {name} is not finite at iteration {self.current_iter}, so it "
                        "was not saved."
                    )
        return content

    def _build_metadata(self, net: nn.Module) -> Metadata:
        metadata = dict(self.weights_metadata)
        if isinstance(net, EAFormer):
            metadata |= make_network_record(type(net), net.arguments)
            if net.config["inp_channels"] != net.config["out_channels"]:  # The coarse pass needs one view.
                metadata.pop(COARSE_PASS_KEY, None)
        return metadata

    @master_only
    def save_training_state(self, epoch: int, current_iter: int) -> None:
        if current_iter == -1:  # upstream saves no state at the end, so a finished run could not be extended
            self.save_last()
        elif self._can_save():
            checkpoints.write_checkpoint(
                self.collect_training_state(),
                checkpoints.get_state_path(self.experiment_directory, current_iter),
            )
            self.saved_iter, self.deferred_since_iter = current_iter, None
            if (keep := self.opt["logger"].get("keep_checkpoints")) and not self.guard.consecutive_skip_count:
                checkpoints.prune_checkpoints(self.experiment_directory, keep)

    def save_last(self) -> None:
        """The run is ending. Save the step last taken, unless that is done."""
        self._is_ending = True
        if self.current_iter != self.saved_iter:
            self.save(0, self.current_iter)

    def collect_training_state(self) -> dict[str, Any]:
        return {
            "epoch": 0,
            "iter": self.current_iter,
            "samples": self.plan.count_samples_after(self.current_iter),
            "seed": self.plan.seed,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "options": self.recorded_options,
            "best_metric_results": getattr(self, "best_metric_results", {}),
            "validation_identities": self.validation_identities,
        }

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        """Upstream restores the old rate and schedule over edited ones. Here the options decide both."""
        self.current_iter = self.saved_iter = resume_state["iter"]
        old, new = resume_state.get("options", self.recorded_options), self.recorded_options
        for key in (key for key in old | new if old.get(key) != new.get(key)):
            change = f"{key} was {old.get(key, 'unset')} and is now {new.get(key, 'unset')}"
            if key.startswith("train:optim") and key.endswith(":type"):
                raise InputError(f"cannot resume: {change}. Start a new run from path:pretrain_network_g.")
            get_root_logger().warning(f"Changed since the checkpoint, and in force from here on: {change}.")
        for optimizer, saved in zip(self.optimizers, resume_state["optimizers"], strict=True):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["state"]})
        with warnings.catch_warnings(action="ignore"):  # about stepping schedulers without their optimisers
            for step in range(1, self.current_iter + 1):
                BaseModel.update_learning_rate(self, step, self.opt["train"].get("warmup_iter", -1))
        self.validation_identities = resume_state.get("validation_identities", {})
        metrics = (self.opt.get("val") or {}).get("metrics") or {}
        self.best_metric_results = {
            dataset: best
            for dataset, best in resume_state.get("best_metric_results", {}).items()
            if best.keys() == metrics.keys()
        }


def _check_parameters_loaded(net: nn.Module, missing: list[str], path: str) -> None:
    """A test would report the score of a partly random network under the name of these weights."""
    if names := sorted(dict(net.named_parameters()).keys() & set(missing)):
        raise WeightsError(
            f"path:strict_load_g is false, and {path} has no fitting values for {len(names)} parameter(s) of "
            f"this {type(net).__name__}, such as {names[0]}. Correct network_g, or train the network first."
        )


def _read_weights(
    net: nn.Module, path: str, key: str | None, strict: bool
) -> tuple[str | None, dict[str, torch.Tensor], Metadata]:
    """The key taken, its tensors and their metadata. An EAFormer also takes named models and Restormer's."""
    if isinstance(net, EAFormer):
        key, state, metadata = read_state(path, key)
        # A subclass may compute something else from the very same tensors.
        if strict and (name := get_recorded_class_name(path, metadata)) not in [
            cls.__name__ for cls in type(net).__mro__
        ]:
            raise WeightsError(
                f"{path} holds a {name}; use that as network_g:type, or path:strict_load_g=false"
            )
        return key, state, metadata
    key, state, metadata = read_tensors(Path(path), key)
    state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    return key, state, {"origin": Path(path).name} | metadata
