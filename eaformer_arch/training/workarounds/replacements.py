"""The BasicSR names that this package replaces, with the reasons. BasicSR looks its helpers up by name."""

import sys
from contextlib import ExitStack
from types import ModuleType

from basicsr import test, train, utils
from basicsr.data import data_util
from basicsr.models import sr_model
from basicsr.utils.registry import DATASET_REGISTRY

BOTH = (train, test)
DATASETS = None  # Each module of a registered dataset class that imported the name from BasicSR.

REPLACED: dict[str, tuple[tuple[ModuleType, ...] | None, str]] = {
    "parse_options": (BOTH, "runs YAML tags and overrides as code, and checks nothing"),
    "load_resume_state": ((train,), "needs CUDA, trusts corrupt files, and looks under the wrong directory"),
    "mkdir_and_rename": ((train, utils.misc), "would move the directory's lock to the archive"),
    "copy_opt_file": ((train,), "omits overrides, overwrites the earlier copy, and crashes on that copy"),
    "get_time_str": (BOTH, "counts whole seconds, so a quick restart overwrites a log"),
    "get_root_logger": (BOTH, "prints a traceback for each line that fails on a full disk"),
    "get_env_info": (BOTH, "prints a logo, and omits this package and the libraries that read the data"),
    "dict2str": (BOTH, "opens every log with a hundred lines of options"),
    "init_wandb_logger": ((train,), "calls wandb.util.generate_id, which wandb has removed"),
    "init_tb_logger": (
        (train,),
        "ends the run if its directory is removed, and shows a killed run's steps twice",
    ),
    "create_train_val_dataloader": ((train,), "ends runs early, repeats crops, and replays data on resuming"),
    "build_dataset": ((test,), "reports unpaired directories as a failed assertion, and accepts empty ones"),
    "build_dataloader": ((test,), "hangs on a read error with a prefetcher, and crashes without workers"),
    "build_model": (BOTH, "builds on BaseModel, whose bugs TrainableModel overrides"),
    "build_network": ((sr_model,), "prints 'not found' for a name that it then finds under its suffix"),
    "build_loss": ((sr_model,), "prints the same"),
    "MessageLogger": ((train,), "shows no memory, and counts start-up in the time left"),
    "calculate_metric": ((sr_model,), "is summed unchecked, so one perfect image makes a mean infinite"),
    "tensor2img": ((sr_model,), "clips images that `mean` and `std` have normalized"),
    "paired_paths_from_folder": (DATASETS, "requires equal suffixes, and names no directory in its errors"),
    "paired_paths_from_meta_info_file": (DATASETS, "misreads blank lines, a BOM and names with spaces"),
    "paired_paths_from_lmdb": (DATASETS, "cuts keys at their first dot, unlike the tool that writes them"),
    "paths_from_lmdb": (DATASETS, "does the same"),
    "scandir": (DATASETS, "takes Thumbs.db for an image, fails on hidden files, and has no fixed order"),
    "FileClient": (DATASETS, "cannot open one LMDB twice, and does not say which file it read"),
    "imfrombytes": (DATASETS, "cuts 16-bit images to 8 bits, and does not name a corrupt file"),
}


def replace_helpers(**replacements: object) -> ExitStack:
    """Replace names from `REPLACED` immediately. Exiting the returned context restores BasicSR's."""
    undo = ExitStack()
    for name, replacement in replacements.items():
        for module in REPLACED[name][0] or _find_dataset_modules(name):
            undo.enter_context(patch_attributes(module, **{name: replacement}))
    return undo


def patch_attributes(owner: object, **values: object) -> ExitStack:
    """Set attributes immediately. Exiting the returned context restores them."""
    undo = ExitStack()
    for name, value in values.items():
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    return undo


def _find_dataset_modules(name: str) -> list[ModuleType]:
    modules = {
        sys.modules[base.__module__]
        for _, dataset_class in DATASET_REGISTRY
        for base in dataset_class.__mro__
    }
    upstream = getattr(utils, name, None) or getattr(data_util, name)
    return [module for module in modules | {data_util} if getattr(module, name, None) is upstream]
