"""`basicsr train` and `basicsr test`: BasicSR's own pipelines, with their faulty helpers replaced."""

import random
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import basicsr.test
import numpy as np
import torch
import torch.distributed as dist
from basicsr.utils import set_random_seed
from basicsr.utils.dist_util import master_only
from torch.utils.data import DataLoader

from ..files.atomic import lock_directory
from ..files.user_modules import import_user_modules
from .model.base import build_model
from .model.memory import keep_freed_memory
from .options.arguments import build_parser
from .options.data import PrepareCommand
from .options.loading import load_options
from .run import TrainingRun
from .state.run_directory import archive_run_directory, record_options
from .workarounds.devices import join_process_group
from .workarounds.logs import reset_log_handlers
from .workarounds.options import build_pipeline_options
from .workarounds.replacements import patch_attributes, replace_helpers
from .workarounds.upstream_data import build_dataset, patch_image_readers


def train(
    argv: Sequence[str], prepare_command: PrepareCommand = lambda root: None, owns_process: bool = True
) -> None:
    with _prepare_launch("train", argv, prepare_command) as (opt, resolved):
        if opt["num_gpu"] == 0 and owns_process:
            keep_freed_memory()  # This cannot be undone.
        TrainingRun(opt, resolved).run_pipeline()


def test(argv: Sequence[str], prepare_command: PrepareCommand = lambda root: None) -> None:
    def build_loader(dataset: Any, *_: Any, **__: Any) -> DataLoader:
        if dist.is_initialized():
            dist.barrier()  # no rank may write results before rank 0 has archived the old ones
        return DataLoader(dataset)

    with (
        _prepare_launch("test", argv, prepare_command),
        replace_helpers(build_dataset=build_dataset, build_dataloader=build_loader, build_model=build_model),
    ):
        basicsr.test.test_pipeline(str(Path.cwd()))


@contextmanager
def _prepare_launch(
    command: str, argv: Sequence[str], prepare_command: PrepareCommand
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Validate the options and join the process group. Yields BasicSR's `opt` and the resolved options."""
    arguments, is_train = build_parser(command).parse_args(argv), command == "train"
    import_user_modules(arguments.imports)
    flags = {"auto_resume": arguments.auto_resume, "debug": arguments.debug}
    resolved = load_options(arguments.opt, arguments.force_yml, is_train, prepare_command, **flags).to_dict()
    with join_process_group(arguments.launcher, resolved), _preserve_global_state():
        seed = [secrets.randbelow(2**31) if resolved.get("manual_seed") is None else resolved["manual_seed"]]
        if dist.is_initialized():
            dist.broadcast_object_list(seed)  # All ranks must use the same shuffle.
        opt = build_pipeline_options(resolved, is_train, arguments.debug)
        opt.update(manual_seed=seed[0], auto_resume=arguments.auto_resume)
        set_random_seed(seed[0] + opt["rank"])
        directory = Path(opt["path"]["log"])
        error_message = f"another process is {command}ing in {directory}"

        def save_options(opt: dict[str, Any]) -> str:
            final_options = resolved | {key: opt[key] for key in ("name", "manual_seed")}
            path = record_options(directory / arguments.opt.name, final_options, ["basicsr", command, *argv])
            return f"Options: {path}"

        with (
            lock_directory(directory, error_message) if opt["rank"] == 0 else nullcontext(),
            replace_helpers(
                parse_options=lambda root, is_train: (opt, arguments), mkdir_and_rename=archive_run_directory
            ),
            replace_helpers(copy_opt_file=lambda *_: None, dict2str=master_only(save_options)),
            patch_image_readers(),
            reset_log_handlers(is_test=not is_train),
        ):
            yield opt, resolved


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Restore the global RNG states and `cudnn.benchmark`, which BasicSR's pipelines change."""
    python, numpy, cudnn = random.getstate(), np.random.get_state(), torch.backends.cudnn
    try:
        with torch.random.fork_rng(devices=[]), patch_attributes(cudnn, benchmark=cudnn.benchmark):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
