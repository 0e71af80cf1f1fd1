"""Pads the input of a network that requires sizes to be multiples of a number."""

from torch import Tensor, nn
from torch.nn import functional


def get_size_multiple(net: nn.Module) -> int:
    """Return the network's `get_size_multiple` attribute. Restormer has none, and requires 8."""
    unwrapped = net.module if isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel) else net
    return getattr(unwrapped, "size_multiple", 8 if type(unwrapped).__name__ == "Restormer" else 1)


def run_padded(net: nn.Module, images: Tensor) -> Tensor:
    """Mirror the bottom and right edges out to the network's `get_size_multiple`, as Restormer's tests do."""
    multiple = get_size_multiple(net)
    height, width = images.shape[-2:]
    bottom, right = -height % multiple, -width % multiple
    if not (bottom or right):
        return net(images)
    mode = "reflect" if bottom < height and right < width else "replicate"
    output = net(functional.pad(images, (0, right, 0, bottom), mode))
    scale = output.shape[-1] // (width + right)
    return output[..., : height * scale, : width * scale]
