"""Runs a training step eagerly, or as CUDA graphs that are captured once for each batch shape."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import torch
from basicsr.utils import get_root_logger
from torch import Tensor

from ...acceleration.compiler import summarize_error
from ...acceleration.cuda_graphs import Procedure, capture_graphs, use_capture_stream
from .side_effects import SideEffectMonitor, get_host_random_state
from .step import Phase, TrainingStep

# These are real steps. The first compiles kernels and creates the optimizer state; the others are monitored.
WARMUP_STEP_COUNT = 3
# A capture pays for itself after about this many steps.
BREAK_EVEN_STEP_COUNT = 20
MAX_CONSECUTIVE_RESTART_COUNT = 10


class StepRunner:
    """Each call takes exactly one step. After any failure, it logs one line and all steps are eager.

    Args:
        step: The step to run.
        use_graphs: Whether to capture it.
        monitor: Detects Python code that a replay would skip. None disables that check.
        updated_tensors: The tensors that a step updates in place.
    """

    def __init__(
        self,
        step: TrainingStep,
        use_graphs: bool,
        monitor: SideEffectMonitor | None,
        updated_tensors: Sequence[Tensor],
    ) -> None:
        self.step, self.use_graphs, self.monitor = step, use_graphs, monitor
        self._updated_tensors = tuple(updated_tensors)
        self._static_inputs: list[Tensor] = []
        self._replays: list[Procedure] = []
        self._host_state: object = None
        self._step_count = 0  # with the current static inputs
        self._restart_count = 0

    @property
    def is_captured(self) -> bool:
        return bool(self._replays)

    def __call__(self, lq: Tensor, gt: Tensor) -> None:
        if self.use_graphs:
            self._validate_graphs(lq, gt)
        if self.use_graphs:
            self._load_inputs(lq, gt)
            if self._step_count == WARMUP_STEP_COUNT:
                self._capture_step()
        self._step_count += 1
        if self._replays:
            for replay in self._replays:
                replay()
            # Caches of values derived from the weights rely on version counters, which a replay leaves alone.
            torch.autograd.graph.increment_version(self._updated_tensors)
        elif self.use_graphs:
            self._run_warmup_step()
        else:
            _run_phases(self.step.list_phases(lq, gt))

    def release_graphs(self) -> None:
        """Free the graphs and their memory. The next steps warm up and capture again."""
        was_captured = self.is_captured
        self._static_inputs, self._replays, self._step_count = [], [], 0
        self.step.discard_intermediates()
        if was_captured:
            torch.cuda.empty_cache()

    def disable_graphs(self, reason: str) -> None:
        get_root_logger().warning(f"Training without CUDA graphs: {reason}.")
        self.use_graphs = False
        self.release_graphs()

    def _validate_graphs(self, *inputs: Tensor) -> None:
        """Restart the warm-up if the shapes or the Python state have changed since the last step."""
        if self.monitor and (hook := self.monitor.find_hook()):
            self.disable_for_side_effect(hook)
        elif self._static_inputs and not self._matches_last_step(inputs):
            self._restart_count = 0 if self._step_count >= BREAK_EVEN_STEP_COUNT else self._restart_count + 1
            self.release_graphs()
            if self._restart_count > MAX_CONSECUTIVE_RESTART_COUNT:
                self.disable_graphs("the batch shape or a module attribute changes every few steps")

    def _matches_last_step(self, inputs: Sequence[Tensor]) -> bool:
        pairs = zip(self._static_inputs, inputs, strict=True)
        return all(static.shape == new.shape and static.dtype == new.dtype for static, new in pairs) and (
            not self.monitor or self.monitor.take_snapshot() == self._host_state
        )

    def _load_inputs(self, *inputs: Tensor) -> None:
        # Warm-up steps read these too, so that they compile kernels for the same strides and alignment.
        self._static_inputs = self._static_inputs or [torch.empty_like(tensor) for tensor in inputs]
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)

    def _run_warmup_step(self) -> None:
        random_state = get_host_random_state()
        with use_capture_stream(self.step.device):
            _run_phases(self.step.list_phases(*self._static_inputs))
        if not self.monitor:
            return
        previous_state, self._host_state = self._host_state, self.monitor.take_snapshot()
        if self._step_count == 1:  # It may fill caches.
            return
        if get_host_random_state() != random_state:
            self.disable_for_side_effect("the step draws random numbers on the host")
        elif self._host_state != previous_state:
            self.disable_for_side_effect("the step modifies Python state of a custom module or loss")

    def disable_for_side_effect(self, cause: str) -> None:
        self.disable_graphs(f"{cause}, which a replay would skip (train:cuda_graph=true skips this check)")

    def _capture_step(self) -> None:
        """Consecutive capturable phases form one graph. The other phases stay eager between the graphs."""
        phases = self.step.list_phases(*self._static_inputs)
        segments = [
            Phase(partial(_run_phases, list(group)), is_capturable)
            for is_capturable, group in groupby(phases, lambda phase: phase.is_capturable)
        ]
        self.step.discard_intermediates()
        try:
            graphs = capture_graphs(
                [run for run, is_capturable in segments if is_capturable], self.step.device
            )
        except Exception as error:  # No kernel has run. If the step itself is faulty, it fails again eagerly.
            self.disable_graphs(f"the capture failed ({summarize_error(error)})")
            return
        get_root_logger().info(
            f"Captured the training step as {len(graphs)} CUDA graph(s) for batches of shape "
            f"{tuple(self._static_inputs[0].shape)}"
            + ("." if self.step.is_update_capturable else "; the optimizer runs eagerly.")
        )
        self._replays = [graphs.pop(0) if is_capturable else run for run, is_capturable in segments]


def _run_phases(phases: Sequence[Phase]) -> None:
    for phase in phases:
        phase.run()
