"""Reads and writes weights. Reading never runs code from the file."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor

from ..errors import WeightsError
from ..files.atomic import write_atomically
from ..network import EAFormer
from ..network.registry import NotImportedError
from .containers import is_safetensors, read_pth, read_safetensors, serialize_pth, serialize_safetensors
from .downloads import DOWNLOADS, fetch_weights
from .metadata import COARSE_PASS_KEY, METADATA_KEYS, check_metadata, get_augmentations
from .normalization import NORMALIZATION_KEY, parse_normalization
from .records import RECORD_KEY, find_class, make_network_record, parse_record
from .restormer import RESTORMER_LICENSE, convert_restormer, is_restormer
from .shapes import State, check_state_shapes, infer_config

FORMAT_VERSION = 1
BUNDLED_DIRECTORY = Path(__file__).with_name("models")

_WEIGHT_KEYS = ("params_ema", "params", "state_dict")
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Weights:
    """Float32 tensors that fit `network_class(**config)`, which is EAFormer or a subclass.

    `metadata` has `origin`, and the other `METADATA_KEYS` where known. `key` is the checkpoint entry of
    the tensors, such as `params_ema`; it is None for a top-level state dict.
    """

    state: State
    config: dict[str, Any]
    metadata: dict[str, str]
    key: str | None = None
    network_class: type[EAFormer] = EAFormer

    def build_network(self) -> EAFormer:
        with torch.random.fork_rng(devices=[]):
            net = self.network_class(**self.config)
        net.load_state_dict(self.state)
        net.coarse_pass = self.metadata.get(COARSE_PASS_KEY, "off")
        net.augmentations = get_augmentations(self.metadata)
        if NORMALIZATION_KEY in self.metadata:
            parse_normalization(self.metadata[NORMALIZATION_KEY]).register_hooks(net)
        return net.eval()


def list_bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED_DIRECTORY.glob("*.safetensors"))


def is_model_name(text: str) -> bool:
    """Whether `text` is the name of a bundled or downloadable model."""
    return text in DOWNLOADS or text in list_bundled_names()


def load(source: str | Path, param_key: str | None = None) -> EAFormer:
    """Load a network. Its shape comes from the file, and no code in the file is ever run.

    For weights with custom components or a subclass, import the module that defines them first.

    Args:
        source: A name from `eaformer models`, or a .pth or safetensors file that holds an EAFormer or a
            Restormer. A `restormer/...` name is downloaded on first use. A file comes before a name.
        param_key: The checkpoint entry to load. By default `params_ema`, or else
            `params`, or else `state_dict`.

    Returns:
        The network on the CPU, in float32 and in evaluation mode.

    Raises:
        WeightsError: The file is missing, corrupt, too large, of another network or without `param_key`,
            or the download failed.

    Example:
        >>> load("denoise").config["inp_channels"]
        3
    """
    return read_weights(source, param_key).build_network()


def read_weights(source: str | Path, param_key: str | None = None) -> Weights:
    """Read an EAFormer, or convert a Restormer, from a .pth or safetensors file or a name.

    `param_key` selects the checkpoint entry, by default the EMA weights.
    """
    key, state, metadata = read_state(source, param_key)
    record = metadata.pop(RECORD_KEY, None)
    with _wrap_weights_errors(locate_weights(source), "EAFormer"):
        name, config = parse_record(record) if record else (EAFormer.__name__, infer_config(state))
        network_class = find_class(name)
        check_state_shapes(state, config, network_class)
        if NORMALIZATION_KEY in metadata:
            parse_normalization(metadata[NORMALIZATION_KEY])
    return Weights(state, config, metadata, key, network_class)


def read_state(source: str | Path, param_key: str | None) -> tuple[str | None, State, dict[str, str]]:
    """Return the checkpoint key, the state dict and the metadata, without resolving the network class."""
    path = locate_weights(source)
    download = DOWNLOADS.get(str(source))
    if download and path == download.path:
        fetch_weights(download)
    key, state, metadata = read_tensors(path, param_key)
    state = {
        _WRAPPER_PREFIXES.sub("", name): tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in state.items()
    }
    # A custom component may have integer buffers, as batch norm does. Such a file has a network record, or a
    # key that names the component.
    has_custom_code = RECORD_KEY in metadata or any("=" in name for name in state)
    for name, tensor in state.items():
        if not tensor.is_floating_point() and not has_custom_code:
            raise WeightsError(
                f"{path}: contains neither an EAFormer nor a Restormer ({name!r} is {tensor.dtype})"
            )
    _check_finite(state, f"{path}: the weights are corrupt")
    if is_restormer(state):
        with _wrap_weights_errors(path, "Restormer"):
            state = convert_restormer(state)
            check_state_shapes(state, infer_config(state))
        metadata["origin"] = f"Restormer's weights ({path.name}), converted and not trained further"
        metadata.setdefault("terms", RESTORMER_LICENSE)
        _log.warning(
            "%s: Restormer's weights, converted to an EAFormer with the same output. %s",
            path,
            RESTORMER_LICENSE,
        )
    elif "stem.weight" not in state and RECORD_KEY not in metadata:
        raise WeightsError(
            f"{path}: contains neither an EAFormer nor a Restormer (it starts with {next(iter(state))!r})"
        )
    if download and path == download.path:
        metadata["task"] = download.task
    return key, state, {"origin": path.name} | metadata


def get_recorded_class_name(source: str, metadata: dict[str, str]) -> str:
    """Return the network class name that `metadata` records, by default EAFormer."""
    with _wrap_weights_errors(locate_weights(source), "EAFormer"):
        return parse_record(metadata[RECORD_KEY])[0] if RECORD_KEY in metadata else EAFormer.__name__


@contextmanager
def _wrap_weights_errors(path: Path, network: str) -> Iterator[None]:
    try:
        yield
    except NotImportedError as error:
        raise WeightsError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise WeightsError(f"{path}: is not a valid {network}: {reason}") from None


def write_weights(path: Path, weights: Weights, half: bool = False, *, overwrite: bool = True) -> None:
    """Write safetensors, or for the suffix .pth a checkpoint that upstream BasicSR and its forks can read."""
    dtype = torch.float16 if half else torch.float32
    state = {
        name: (tensor.to(dtype) if tensor.is_floating_point() else tensor).contiguous()
        for name, tensor in weights.state.items()
    }
    _check_finite(state, f"{path}: the weights do not fit in {dtype}")
    metadata = weights.metadata | make_network_record(weights.network_class, weights.config)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        if path.suffix == ".pth":
            temporary_path.write_bytes(
                serialize_pth({"params": state, "metadata": metadata, "version": FORMAT_VERSION})
            )
        else:
            # Other programs write into this header too, hence the prefix.
            metadata |= {"format": "pt", "eaformer_version": str(FORMAT_VERSION)}
            temporary_path.write_bytes(serialize_safetensors(state, metadata))


def locate_weights(source: str | Path) -> Path:
    """Resolve a path or model name to a file. A downloadable model's file may not exist yet."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if path.is_file():
        return path
    if str(source) in DOWNLOADS:
        return DOWNLOADS[str(source)].path
    if str(source) in list_bundled_names():
        return BUNDLED_DIRECTORY / f"{source}.safetensors"
    reason = "is a directory, not a weights file" if path.is_dir() else "no such weights file"
    raise WeightsError(
        f"{source}: {reason} (models by name: {', '.join([*list_bundled_names(), *DOWNLOADS])})"
    )


def read_tensors(path: Path, param_key: str | None) -> tuple[str | None, State, dict[str, str]]:
    content: Any
    if is_safetensors(path):
        content, stored = read_safetensors(path)
        check_version(path, stored.get("eaformer_version"))
    else:
        content = read_pth(path)
        stored = content.get("metadata", {}) if isinstance(content, dict) else {}
        check_version(
            path, content.get("version") if isinstance(content, dict) and "params" in content else None
        )
    description = {
        key: str(stored[key])
        for key in (*METADATA_KEYS, RECORD_KEY)
        if isinstance(stored, dict) and key in stored
    }
    check_metadata(path, description)
    return *_select_state_dict(path, content, param_key), description


def _select_state_dict(path: Path, content: object, param_key: str | None) -> tuple[str | None, State]:
    if _is_state_dict(content):
        return None, dict(content)
    if not isinstance(content, dict):
        raise WeightsError(f"{path}: contains a {type(content).__name__}, not named weights")
    for key in (param_key,) if param_key else _WEIGHT_KEYS:
        if _is_state_dict(content.get(key)):
            return key, content[key]
    if "optimizers" in content:
        raise WeightsError(f"{path}: is a training state; the weights are in the run's models directory")
    available_keys = ", ".join(map(str, list(content)[:6])) or "none"
    raise WeightsError(
        f"{path}: has no weights under {param_key or 'params_ema or params'} (its keys: {available_keys})"
    )


def _is_state_dict(content: object) -> TypeGuard[State]:
    return (
        isinstance(content, dict)
        and bool(content)
        and all(isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items())
    )


def check_version(path: Path, version: object) -> None:
    """Raise WeightsError for an unknown format version. A missing one means upstream BasicSR or version 1."""
    if version is not None and str(version) != str(FORMAT_VERSION):
        raise WeightsError(
            f"{path}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade"
        )


def _check_finite(state: State, reason: str) -> None:
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise WeightsError(f"{reason}: {name} has values that are not finite")
