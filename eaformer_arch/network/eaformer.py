"""The public network: model.py's, with validated arguments, components by name and a choice of backend."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from . import model
from .backends.eager import CallContext, EagerBackend, call_directly, call_with_checkpointing
from .backends.selection import select_backend
from .backends.settings import Settings, get_settings
from .backends.signatures import mark_custom, record_signature
from .compiling import compile_function
from .config import COMPONENT_TYPES, NetworkConfig, validate_config
from .registry import build_component, get_component_class


class EAFormer(model.EAFormer):
    """The restoration network. The defaults are the paper's, with 36 million parameters.

    A call takes floating-point N×inp_channels×H×W images in [0, 1], of any height and width. It returns
    N×out_channels×H×W images of the same dtype, which are not clamped. Without gradients it works in
    tiles, which gives the same result in a fraction of the memory.

    Args:
        inp_channels: Channels of the input: 3 for RGB, 1 for grey, 6 for two dual-pixel views.
        out_channels: Channels of the result. Equal to `inp_channels`, unless `dual_pixel_task` is set.
        dim: The width of the finest level, an even number. Each of the three coarser levels doubles it.
        num_blocks: Blocks at each of the four levels, from the finest to the bottleneck. The first three
            levels have that many in the encoder and again in the decoder.
        num_refinement_blocks: Blocks after the decoder.
        heads: Attention heads at each level. Each divides its level's width.
        ffn_expansion_factor: The feed-forward's hidden width over the block's width.
        bias: Whether the convolutions in blocks, joins and the output have a bias.
        LayerNorm_type: "WithBias", or "BiasFree", which neither centres nor shifts.
        dual_pixel_task: Add the stem's features before the last layer, instead of the image after it.
        use_dmfef: Put the edge filter before each attention. Off is the paper's ablation A.
        use_bdca: Use two-stream attention in the bottleneck. Off is ablation B.
        use_afnm: Put the frequency module before each upsampling. Off is ablation C.
        edge_filter: The component before each attention: "dmfef", "ecb", or a name from `register_part`.
        bottleneck_attention: The bottleneck's attention: "bdca", "channel", or a registered name.
        navigator: The component before each upsampling: "afnm", "aflb", or a registered name.

    Attributes:
        config: These arguments, as a plain dictionary.
        arguments: What builds this class again. For a subclass, the arguments of its own constructor.
        coarse_pass: Whether `restore` also runs a large image at a reduced size: "off", "on", "soft" for
            images without fine detail, or "tone" for brightness and colours. A plain call never does.
        augmentations: The flips and rotations that the weights were trained with, which a self-ensemble uses:
            a subset of "hflip", "vflip" and "transpose".

    Raises:
        ValueError: An argument is invalid, or the network would have more than 500 million parameters or 500
            blocks. A call raises it for an input of the wrong shape or dtype.

    Example:
        >>> net = EAFormer(dim=16, num_blocks=[1, 1, 1, 1])
        >>> net(torch.rand(1, 3, 21, 30)).shape
        torch.Size([1, 3, 21, 30])
    """

    coarse_pass = "off"
    augmentations: tuple[str, ...] = ("hflip", "vflip", "transpose")

    def __init__(
        self,
        inp_channels: int = 3,
        out_channels: int = 3,
        dim: int = 48,
        num_blocks: Sequence[int] = (4, 6, 6, 8),
        num_refinement_blocks: int = 4,
        heads: Sequence[int] = (1, 2, 4, 8),
        ffn_expansion_factor: float = 2.66,
        bias: bool = False,
        LayerNorm_type: str = "WithBias",
        dual_pixel_task: bool = False,
        use_dmfef: bool = True,
        use_bdca: bool = True,
        use_afnm: bool = True,
        edge_filter: str = "dmfef",
        bottleneck_attention: str = "bdca",
        navigator: str = "afnm",
    ) -> None:
        self.config = validate_config(locals())
        self.arguments: dict[str, Any] = dict(self.config)
        for component_type in COMPONENT_TYPES:
            get_component_class(component_type, self.arguments[component_type])
        super().__init__(
            **{key: value for key, value in self.arguments.items() if key not in COMPONENT_TYPES}
        )
        for component_type, (_, default_name, disabled_name) in COMPONENT_TYPES.items():
            if (name := self.arguments[component_type]) not in (default_name, disabled_name):
                # Stops a state dict from loading into another component with the same tensor shapes.
                self.register_buffer(f"{component_type}={name}", torch.zeros(1))
        self._use_checkpointing = self._is_compiled = False
        self._call_with_gradients: Callable[..., Any] = call_directly
        if type(self).build_component is not EAFormer.build_component:
            for module in self.modules():
                mark_custom(module)
        self._signature = record_signature(self)

    def __init_subclass__(cls) -> None:
        """Record a subclass's constructor arguments, so that its checkpoints can rebuild it."""
        super().__init_subclass__()
        initialize = cls.__init__
        _, *parameters = inspect.signature(initialize).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        names += [name for name in NetworkConfig.__annotations__ if name not in names]  # for *args

        @wraps(initialize)
        def initialize_and_record(self: EAFormer, *args: Any, **kwargs: Any) -> None:
            initialize(self, *args, **kwargs)
            self.arguments = dict(zip(names, args, strict=False)) | kwargs

        cls.__init__ = initialize_and_record  # type: ignore[method-assign]

    def build_component(self, component_type: str, dim: int, heads: int, bias: bool, channels: int) -> Any:
        name = self.arguments[component_type]
        return build_component(component_type, name, dim, heads=heads, bias=bias, image_channels=channels)

    def set_gradient_checkpointing(self, enabled: bool = True) -> None:
        """Keep only each block's input for the backward pass, and recompute the block there."""
        self._use_checkpointing = enabled
        call = call_with_checkpointing if enabled else call_directly
        self._call_with_gradients = compile_function(call, dynamic=False) if self._is_compiled else call

    def compile_training(self) -> None:
        """Run each block under torch.compile in calls with gradients. Each new input size compiles again."""
        self._is_compiled = True
        self.set_gradient_checkpointing(self._use_checkpointing)

    def forward(self, image: Tensor) -> Tensor:  # type: ignore[override]
        channels = self.config["inp_channels"]
        if (
            image.ndim != 4
            or image.shape[1] != channels
            or not (image.is_floating_point() and image.shape[0] != 0)
        ):
            raise ValueError(
                f"expected one or more floating-point N×{channels}×H×W images (inp_channels is {channels}), "
                f"not {image.dtype} of shape {tuple(image.shape)}"
            )
        is_tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
        settings = Settings() if is_tracing else get_settings()
        context = CallContext(self, self._signature, image, settings, self._call_with_gradients)
        uses_compiler = is_tracing or (self._is_compiled and torch.is_grad_enabled())
        backend = EagerBackend(context) if uses_compiler else select_backend(context)
        return backend.run_network(super().forward, image)
