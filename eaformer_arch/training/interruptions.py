"""Converts Ctrl-C, a closed terminal and scheduler signals to a clean stop between two steps."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import torch
import torch.distributed as dist

ALWAYS_CAUGHT = [signal.SIGINT, signal.SIGTERM]
# Handled only if their handler is the default: nohup ignores SIGHUP, and a script may set its own.
CAUGHT_IF_DEFAULT = [
    getattr(signal, name) for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU") if hasattr(signal, name)
]
STOP_SIGNALS = ALWAYS_CAUGHT + CAUGHT_IF_DEFAULT


class Interrupted(SystemExit):
    """Raised only between steps. The exit status is the shell's for that signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.name = signal.Signals(signal_number).name


class StopSignalHandler:
    def __init__(self) -> None:
        self.received, self.received_at = 0, 0.0
        self.raises_immediately = False
        # torchrun dies of a signal that it does not handle, such as SIGUSR1, and does not stop its ranks.
        self.torchrun_pid = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C does not wait. Wrappers such as `timeout` can deliver the first one twice.
        if signal_number == self.received == signal.SIGINT and time.monotonic() > self.received_at + 1:
            raise KeyboardInterrupt
        self.received, self.received_at = signal_number, time.monotonic()
        if self.raises_immediately:
            self.raises_immediately = False
            raise Interrupted(signal_number)

    @staticmethod
    def is_installed() -> bool:
        return isinstance(signal.getsignal(signal.SIGTERM), StopSignalHandler)

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        signal_numbers = ALWAYS_CAUGHT + [
            signal_number
            for signal_number in CAUGHT_IF_DEFAULT
            if signal.getsignal(signal_number) == signal.SIG_DFL
        ]
        previous = {
            signal_number: signal.signal(signal_number, self)
            for signal_number in signal_numbers
            if in_main_thread
        }
        try:
            yield
        finally:
            for signal_number, handler in previous.items():
                signal.signal(signal_number, handler)

    @contextmanager
    def interrupt_immediately(self) -> Iterator[None]:
        """Raise on a signal at once, for long work that does not change the training state.

        Single process only.
        """
        self.raises_immediately = not dist.is_initialized()
        try:
            if self.raises_immediately and self.received:
                raise Interrupted(self.received)
            yield
        finally:
            self.raises_immediately = False

    def raise_if_signaled(self, device: torch.device) -> None:
        """Call on every rank after the same step. All ranks raise `Interrupted` if any received a signal."""
        is_orphaned = self.torchrun_pid not in (None, os.getppid())
        signal_number = self.received or (signal.SIGTERM if is_orphaned else 0)
        if dist.is_initialized():
            agreed = torch.tensor(signal_number, device=device)
            dist.all_reduce(agreed, dist.ReduceOp.MAX)
            signal_number = int(agreed)
        if signal_number:
            raise Interrupted(signal_number)
