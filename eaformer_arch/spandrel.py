"""Makes EAFormer known to spandrel, the model loader behind ComfyUI and chaiNNer."""

from spandrel import (
    MAIN_REGISTRY,
    Architecture,
    ArchRegistry,
    ArchSupport,
    ImageModelDescriptor,
    ModelTiling,
    StateDict,
)
from spandrel.util import KeyCondition

from .acceleration.selection import register_backends
from .network import EAFormer
from .weights.shapes import infer_config


class EAFormerArch(Architecture[EAFormer]):
    def __init__(self) -> None:
        keys = (
            "stem.weight",
            "downsamplers.2.weight",
            "upsamplers.2.weight",
            "joins.2.weight",
            "output.weight",
        )
        super().__init__(id="EAFormer", detect=KeyCondition.has_all(*keys))

    def load(self, state_dict: StateDict) -> ImageModelDescriptor[EAFormer]:
        config = infer_config(state_dict)
        return ImageModelDescriptor(
            EAFormer(**config),
            state_dict,
            architecture=self,
            purpose="Restoration",
            tags=[f"{config['dim']}dim"],
            supports_half=True,
            supports_bfloat16=False,  # bfloat16 cannot represent every 8-bit level of the image.
            scale=1,
            input_channels=config["inp_channels"],
            output_channels=config["out_channels"],
            tiling=ModelTiling.DISCOURAGED,  # Attention is global, and the network does its own tiling.
        )


def install(registry: ArchRegistry = MAIN_REGISTRY) -> None:
    """Let spandrel's loader read EAFormer weights. Calling it again does nothing.

    Args:
        registry: The registry to join. By default the one that `spandrel.ModelLoader()` uses.

    Example:
        >>> from spandrel import ModelLoader
        >>> install()
        >>> model = ModelLoader().load_from_file("mine.safetensors")  # doctest: +SKIP
    """
    register_backends()
    registry.add(ArchSupport.from_architecture(EAFormerArch(), before=("Restormer",)), ignore_duplicates=True)
