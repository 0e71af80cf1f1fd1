"""The network's arguments, and their validation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from .model import LEVEL_COUNT, check_arguments

NORM_TYPES = ("WithBias", "BiasFree")
# The paper's network has 36 million parameters in 44 blocks.
MAX_PARAMETERS = 500_000_000
MAX_BLOCKS = 500
# For each component type: its flag, the paper's component, and the component used when the flag is false.
COMPONENT_TYPES = {
    "edge_filter": ("use_dmfef", "dmfef", None),
    "bottleneck_attention": ("use_bdca", "bdca", "channel"),
    "navigator": ("use_afnm", "afnm", None),
}


class NetworkConfig(TypedDict):
    """The arguments of `EAFormer`, which describes them. Plain data: `EAFormer(**config)` builds it again."""

    inp_channels: int
    out_channels: int
    dim: int
    num_blocks: list[int]
    num_refinement_blocks: int
    heads: list[int]
    ffn_expansion_factor: float
    bias: bool
    LayerNorm_type: str
    dual_pixel_task: bool
    use_dmfef: bool
    use_bdca: bool
    use_afnm: bool
    edge_filter: str
    bottleneck_attention: str
    navigator: str


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    if value > MAX_PARAMETERS:
        raise ValueError(f"{name} is too large: a network may have at most {MAX_PARAMETERS:,} parameters")


def check_counts(name: str, values: object, length: int, minimum: int = 1) -> None:
    if not isinstance(values, Sequence) or len(values) != length:
        raise ValueError(f"{name} must list {length} integers, one for each level, not {values!r}")
    for index, value in enumerate(values):
        check_count(f"{name}[{index}]", value, minimum)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}")


def validate_config(arguments: Mapping[str, Any]) -> NetworkConfig:
    """Select EAFormer's arguments from `arguments`, and raise ValueError for an invalid one."""
    config = {name: arguments[name] for name in NetworkConfig.__annotations__}
    for name in ("inp_channels", "out_channels", "dim"):
        check_count(name, config[name])
    dim, expansion = config["dim"], config["ffn_expansion_factor"]
    if dim % 2:
        raise ValueError(f"dim must be even, not {dim}")
    check_counts("num_blocks", config["num_blocks"], LEVEL_COUNT, minimum=0)
    check_count("num_refinement_blocks", config["num_refinement_blocks"], minimum=0)
    check_counts("heads", config["heads"], LEVEL_COUNT)
    for level, heads in enumerate(config["heads"]):
        check_arguments(dim=dim << level, heads=heads)
    if type(expansion) not in (int, float) or not 1 <= expansion * dim <= MAX_PARAMETERS:
        raise ValueError(
            f"ffn_expansion_factor must be a number of at least 1/dim, such as 2.66, not {expansion!r}"
        )
    if config["LayerNorm_type"] not in NORM_TYPES:
        raise ValueError(f"LayerNorm_type must be WithBias or BiasFree, not {config['LayerNorm_type']!r}")
    check_flags(
        **{
            name: config[name]
            for name, value_type in NetworkConfig.__annotations__.items()
            if value_type is bool
        }
    )
    for component_type, (flag, default_name, disabled_name) in COMPONENT_TYPES.items():
        if not isinstance(config[component_type], str):
            raise ValueError(
                f"{component_type} must be a component name, not {config[component_type]!r}; "
                f"for none, use {flag}"
            )
        if not config[flag] and config[component_type] not in (default_name, disabled_name):
            raise ValueError(
                f"{component_type} is {config[component_type]!r}, but {flag} is false, "
                "which disables that component"
            )
    if config["inp_channels"] != config["out_channels"] and not config["dual_pixel_task"]:
        raise ValueError(
            f"inp_channels ({config['inp_channels']}) and out_channels ({config['out_channels']}) "
            "must be equal unless dual_pixel_task is set"
        )
    config |= {"num_blocks": list(config["num_blocks"]), "heads": list(config["heads"])}
    _check_size(cast(NetworkConfig, config))
    return cast(NetworkConfig, config)


def estimate_parameters(config: NetworkConfig) -> int:
    """Count the weights of the layers that mix channels: nearly all of a large network's parameters."""
    dim, (*finer, coarsest) = config["dim"], config["num_blocks"]
    # In units of the width squared. A custom component counts as the paper's.
    edge_filter = 32 if config["edge_filter"] == "ecb" else config["use_dmfef"]
    navigator = 53 if config["navigator"] == "aflb" else 37 * config["use_afnm"]
    second_stream = 5 * (config["use_bdca"] and config["bottleneck_attention"] != "channel")
    block = 4 + edge_filter + 3 * config["ffn_expansion_factor"]
    widths = [dim << level for level in range(LEVEL_COUNT - 1)]
    total = coarsest * (block + second_stream) * (8 * dim) ** 2
    total += config["num_refinement_blocks"] * block * (2 * dim) ** 2
    for count, width in zip(finer, widths, strict=True):
        total += count * block * (width**2 + max(width, 2 * dim) ** 2)
        total += (78 + navigator) * width**2  # 78 for resampling and joining
    image_layers = (9 + 28 * config["use_afnm"]) * config["inp_channels"] + 18 * config["out_channels"]
    return int(total + image_layers * dim)


def _check_size(config: NetworkConfig) -> None:
    *finer, coarsest = config["num_blocks"]
    if (blocks := 2 * sum(finer) + coarsest + config["num_refinement_blocks"]) > MAX_BLOCKS:
        raise ValueError(
            f"num_blocks and num_refinement_blocks give {blocks:,} blocks, and the limit is {MAX_BLOCKS}"
        )
    if (parameters := estimate_parameters(config)) > MAX_PARAMETERS:
        raise ValueError(
            f"dim {config['dim']} with {blocks} blocks gives about {parameters // 10**6:,} million "
            f"parameters, and the limit is {MAX_PARAMETERS // 10**6} million"
        )
