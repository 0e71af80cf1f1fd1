"""Loads the batches that a `SamplePlan` specifies."""

import pickle
import signal
from collections.abc import Generator
from functools import partial
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, default_collate
from torch.utils.data._utils import signal_handling

from ...errors import EAFormerError, InputError
from ..interruptions import STOP_SIGNALS, StopSignalHandler
from ..workarounds.upstream_data import patch_image_readers
from .sampling import BatchSpec, SamplePlan, seed_generators

WORKER_DIED_ERROR = (
    "a loader worker was killed, most often for lack of memory or of space in /dev/shm (in Docker, see "
    "--shm-size). Resume with fewer workers: --auto_resume --force_yml datasets:train:num_worker_per_gpu=0"
)


class TrainLoader:
    """One pass gives exactly the run's remaining batches. Workers start at the first batch, and only once."""

    def __init__(self, dataset: Any, plan: SamplePlan, workers: int, pin_memory: bool) -> None:
        self.dataset, self.plan, self.workers, self.pin_memory = dataset, plan, workers, pin_memory

    def set_epoch(self, epoch: int) -> None:
        """BasicSR calls this on its sampler. The plan already holds every epoch."""

    def __iter__(self) -> Generator[dict[str, Any]]:
        self.batches = self._load_batches()
        return self.batches

    def close(self) -> None:
        """Stop the workers of a pass that was left unfinished."""
        if hasattr(self, "batches"):
            self.batches.close()

    def _load_batches(self) -> Generator[dict[str, Any]]:
        loader = DataLoader(
            _BatchDataset(self.dataset, self.plan.seed),
            batch_size=None,
            sampler=self.plan.iter_batches(len(self.dataset)),
            num_workers=self.workers,
            pin_memory=self.pin_memory,
            worker_init_fn=partial(_start_worker, ignore_signals=StopSignalHandler.is_installed()),
            generator=torch.Generator(),
        )
        batches = _start_without_sigchld(loader)
        try:
            for batch in batches:
                if isinstance(batch, InputError):
                    raise batch
                yield default_collate(pickle.loads(batch)) if isinstance(batch, bytes) else batch
        except (RuntimeError, OSError, EOFError) as error:
            if self.workers and (
                isinstance(error, ConnectionError | EOFError) or "exited unexpectedly" in str(error)
            ):
                raise EAFormerError(WORKER_DIED_ERROR) from error
            raise
        finally:
            # A traceback keeps the iterator alive, and Python would wait for its workers indefinitely at
            # exit.
            if self.workers:
                batches._shutdown_workers()


class _BatchDataset(Dataset):
    def __init__(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed
        self.can_share = True

    def __getitem__(self, order: BatchSpec) -> dict[str, Any] | bytes | InputError:
        if order.gt_size is not None:
            self.dataset.opt["gt_size"] = order.gt_size
        items = []
        for position, index in order.samples:
            seed_generators(self.seed, "sample", position)
            try:
                items.append(self.dataset[index])
            except (InputError, OSError) as error:
                # Raised in a worker, the message would arrive buried in a traceback.
                return InputError(str(error))
        if self.can_share:
            try:
                return default_collate(items)  # In a worker, into shared memory.
            except RuntimeError:
                self.can_share = False
        # Fall back to the slower pipe: Docker's /dev/shm is 64 MB. Any other error recurs in the main
        # process.
        return pickle.dumps(items)


def _start_without_sigchld(loader: DataLoader) -> Any:
    """Start the loader without torch's SIGCHLD handler, which would raise during an update or a save.

    The iterator still detects a dead worker.
    """
    signal_number = getattr(signal, "SIGCHLD", None)
    handler = signal_number and signal.getsignal(signal_number)
    batches: Any = iter(loader)
    if signal_number and signal.getsignal(signal_number) != handler:
        signal.signal(signal_number, handler)
    if loader.num_workers:  # A loader of the user's may have installed the handler earlier.
        signal_handling._remove_worker_pids(id(batches))
        batches._worker_pids_set = False
    return batches


def _start_worker(worker_id: int, ignore_signals: bool) -> None:
    cv2.setNumThreads(0)  # the workers are the parallelism
    patch_image_readers()  # a spawned worker has imported BasicSR again
    if ignore_signals:
        # Terminals and schedulers signal every process. A worker that died would abort the step under way.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
