"""ECB: the edge-oriented convolution block of Zhang et al. (ECBSR, 2021), an alternative to DMFEF."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import EDGE_OPERATORS
from .precision import disable_autocast

_OPERATORS = ("Sobel x", "Sobel y", "Laplacian")


class ECB(nn.Module):
    """PReLU of the sum of five linear branches, which fold into one 3×3 convolution.

    The branches are a 3×3; a 1×1 to twice the width, then a 3×3 back; and for each of two Sobel operators
    and the Laplacian a 1×1, then that operator with a scale for each channel.
    """

    stencils: Tensor

    def __init__(self, dim: int, bias: bool = False) -> None:
        super().__init__()
        self.plain = nn.Conv2d(dim, dim, 3, padding=1, bias=bias)
        self.expand = nn.Conv2d(dim, 2 * dim, 1, bias=False)
        self.squeeze = nn.Conv2d(2 * dim, dim, 3, padding=1, bias=False)
        self.edge_inputs = nn.Conv2d(dim, len(_OPERATORS) * dim, 1, bias=False)
        self.edge_scales = nn.Parameter(torch.randn(len(_OPERATORS), dim) / 1000)
        self.activation = nn.PReLU(dim)
        stencils = torch.tensor([EDGE_OPERATORS[name] for name in _OPERATORS])
        self.register_buffer("stencils", stencils, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        kernels = (self.edge_scales[..., None, None] * self.stencils[:, None]).flatten(0, 1)[:, None]
        edges = F.conv2d(self.edge_inputs(x), kernels, padding=1, groups=len(kernels))
        edges = edges.unflatten(1, self.edge_scales.shape).sum(1)
        return self.activation(self.plain(x) + self.squeeze(self.expand(x)) + edges)

    def fold_kernels(self) -> Tensor:
        """Return the dim×dim×3×3 kernel that equals the sum of the branches."""
        with disable_autocast(self.edge_scales):
            expanded = torch.einsum("omyx,mi->oiyx", self.squeeze.weight, self.expand.weight.flatten(1))
            inputs = self.edge_inputs.weight.flatten(1).unflatten(0, self.edge_scales.shape)
            inputs = inputs * self.edge_scales[..., None]
            edges = torch.einsum("koi,kyx->oiyx", inputs, self.stencils.to(inputs.dtype))
        return (self.plain.weight + expanded + edges).contiguous()
