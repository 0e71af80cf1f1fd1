"""AFLB: the adaptive frequency learning block of Cui et al. (AdaIR, 2025), an alternative to AFNM."""

import torch
from torch import Tensor, nn

from .model import ChannelAttention, apply_low_pass, build_mlp, pool_channels, upcast

# In cycles per pixel.
MAX_CUTOFF = 1 / 128
MASK_EDGE_WIDTH = MAX_CUTOFF / 8


class CrossAttention(ChannelAttention):
    """Channel attention with queries from `x`, and keys and values from `context`."""

    def forward(self, x: Tensor, context: Tensor) -> Tensor:  # type: ignore[override]
        return self.attend(*self.stream(x, context))


class AFLB(nn.Module):
    """The image's low and high bands each query the features. The two results gate each other, and the
    features then query their sum. At initialization the block is the identity."""

    def __init__(self, dim: int, image_channels: int = 3, heads: int = 1, bias: bool = False) -> None:
        super().__init__()
        self.embedding = nn.Conv2d(image_channels, dim, 3, padding=1, bias=False)
        self.cutoff_predictor = build_mlp(dim, max(dim // 8, 4), 2)
        self.low_attention = CrossAttention(dim, heads, bias)
        self.high_attention = CrossAttention(dim, heads, bias)
        self.spatial_gate = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.channel_gate = build_mlp(dim, max(dim // 16, 4), dim)
        self.merge = nn.Conv2d(dim, dim, 1)
        self.merged_attention = CrossAttention(dim, heads, bias)
        self.feature_scale = nn.Parameter(torch.ones(dim))
        self.correction_scale = nn.Parameter(torch.zeros(dim))

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        embedded = self.embedding(image)
        fractions = upcast(self.cutoff_predictor(embedded.mean((2, 3)))).sigmoid()
        low = apply_low_pass(embedded, 2 * MAX_CUTOFF * fractions, MASK_EDGE_WIDTH)
        low, high = self.low_attention(low, features), self.high_attention(embedded - low, features)
        spatial = self.spatial_gate(pool_channels(high)).sigmoid()
        channel = self.channel_gate(torch.stack([low.mean((2, 3)), low.amax((2, 3))])).sum(0).sigmoid()
        merged = self.merge(low * spatial + high * channel[..., None, None])
        correction = self.merged_attention(features, merged) * self.correction_scale[:, None, None]
        return features * self.feature_scale[:, None, None] + correction
