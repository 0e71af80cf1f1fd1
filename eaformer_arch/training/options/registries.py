"""Looks up the classes that `type:` keys name in BasicSR's registries."""

from typing import Any

MODEL = "EAFormerModel"
DATASET = "RestorationDataset"
NETWORK = "EAFormer"
# Known here without importing torch. A test holds them to the network's signature.
NETWORK_ARGUMENTS = (
    *("inp_channels", "out_channels", "dim", "num_blocks", "num_refinement_blocks", "heads", "bias"),
    *("ffn_expansion_factor", "LayerNorm_type", "dual_pixel_task", "use_dmfef", "use_bdca", "use_afnm"),
    *("edge_filter", "bottleneck_attention", "navigator"),
)
UPSTREAM_PAIRED_DATASET = "PairedImageDataset"
UPSTREAM_DATASETS = {UPSTREAM_PAIRED_DATASET, "SingleImageDataset"}


def get_registry(registry_name: str) -> dict[str, Any]:
    """Return one registry (model, dataset, arch, loss or metric), keyed by the names that files may use."""
    from basicsr.utils import registry  # It takes seconds, which a mistyped key need not wait for.

    entries = dict(iter(getattr(registry, f"{registry_name.upper()}_REGISTRY")))
    return {name.removesuffix("_basicsr"): entry for name, entry in entries.items()} | entries


def build_registered(registry_name: str, options: dict[str, Any]) -> Any:
    arguments = dict(options)
    return get_registry(registry_name)[arguments.pop("type")](**arguments)


def is_registered_subclass(registry_name: str, name: object, base: str) -> bool:
    entries = get_registry(registry_name)
    return entries[base] in getattr(entries.get(str(name)), "__mro__", ())


def is_eaformer_model(model_type: object) -> bool:
    return is_registered_subclass("model", model_type, MODEL)


def is_third_party_name(registry_name: str, name: object) -> bool:
    return str(name) in get_registry(registry_name) and is_third_party(get_registry(registry_name)[str(name)])


def is_upstream(entry: Any) -> bool:
    return entry.__module__.startswith("basicsr.")


def is_builtin(entry: Any) -> bool:
    return entry.__module__.startswith("eaformer_arch.")


def is_third_party(entry: Any) -> bool:
    """Whether a registered class or function comes from neither BasicSR nor this package."""
    return not is_upstream(entry) and not is_builtin(entry)
