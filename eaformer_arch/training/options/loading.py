"""Builds a run's validated options from an option file and `--force_yml`."""

from pathlib import Path

from ...errors import InputError
from ...files.option_files import read_document
from ..state.resuming import find_resume_weights
from ..state.run_directory import get_run_name
from .components import check_arguments
from .consistency import check_consistency, check_required_sections, check_weights
from .data import PrepareCommand, check_datasets_exist, check_images
from .defaults import fill_defaults
from .keys import validate_options
from .messages import add_error_context, raise_if_errors
from .network import resolve_network
from .normalization import match_normalization
from .overrides import Overrides
from .paper import check_paper_scores, list_set_names
from .registries import get_registry
from .schedule import resolve_schedule
from .schema import Options


def load_options(
    path: str | Path,
    overrides: list[str],
    is_train: bool,
    prepare: PrepareCommand,
    *,
    auto_resume: bool = False,
    debug: bool = False,
) -> Options:
    """Raises InputError listing what is wrong, and writes nothing."""
    raw_options, anchor_keys = read_document(path)
    names_in_file = list_set_names(raw_options)
    overridden = Overrides(raw_options, overrides)
    if raw_options.get("model_type") == "ImageCleanModel" and "ImageCleanModel" not in get_registry("model"):
        raise InputError(f"{path} is for Restormer's fork: run `eaformer convert {path} -o converted.yml`")
    with add_error_context(path):  # Each step relies on the ones before it.
        options = validate_options(raw_options, anchor_keys, context=raw_options)
        raise_if_errors(check_required_sections(options, is_train))
        checkpoint = None
        if is_train:
            if "network_g" not in (options.path.ignore_resume_networks or ()):
                experiment = Path("experiments", get_run_name(options.name, debug))
                checkpoint = find_resume_weights(experiment, auto_resume, options.path.resume_state)
            raise_if_errors(resolve_schedule(options, overridden))
        raise_if_errors(resolve_network(options, checkpoint))
        fill_defaults(options, is_train)
        raise_if_errors(check_arguments(options))
        raise_if_errors(check_consistency(options), check_paper_scores(options, names_in_file))
        weights_errors = () if checkpoint else check_weights(options, is_train)
        raise_if_errors(check_datasets_exist(options, overridden, prepare), weights_errors)
        if not is_train:
            raise_if_errors(match_normalization(options))
        raise_if_errors(check_images(options))
    return options
