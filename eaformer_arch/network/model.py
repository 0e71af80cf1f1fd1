"""EAFormer (Xie et al.): Restormer's U-Net with an edge filter, two-stream attention and a frequency module.

This file is the whole network. It imports only torch, so it can be copied into another project alone.
Features are N×C×H×W. Equation numbers are the paper's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

LEVEL_COUNT = 4
SIZE_MULTIPLE = 2 ** (LEVEL_COUNT - 1)
NORM_EPSILON = 1e-5
MASK_EDGE_WIDTH = 0.02  # cycles per pixel
MAX_MATRIX_LENGTH = 384  # The low-pass filter uses an FFT on a longer axis.
EDGE_OPERATORS = {
    "Edge": ((-1, -1, -1), (-1, 8, -1), (-1, -1, -1)),
    "Sobel x": ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    "Sobel y": ((-1, -2, -1), (0, 0, 0), (1, 2, 1)),
    "Roberts \\": ((0, 0, 0), (0, 1, 0), (0, 0, -1)),
    "Roberts /": ((0, 0, 0), (0, 0, 1), (0, -1, 0)),
    "Laplacian": ((0, 1, 0), (1, -4, 1), (0, 1, 0)),
    "High-pass": ((-1, -2, -1), (-2, 12, -2), (-1, -2, -1)),
    "Prewitt x": ((-1, 0, 1), (-1, 0, 1), (-1, 0, 1)),
    "Prewitt y": ((-1, -1, -1), (0, 0, 0), (1, 1, 1)),
}


class ChannelNorm(nn.Module):
    """LayerNorm over channels. Without a bias it divides by the standard deviation but does not centre."""

    def __init__(self, dim: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))
        self.bias = nn.Parameter(torch.zeros(dim)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        x = to_nhwc(x)
        if self.bias is not None:
            return to_nchw(F.layer_norm(x, self.weight.shape, self.weight, self.bias, NORM_EPSILON))
        variance = (upcast(x) - upcast(x).mean(-1, keepdim=True)).square().mean(-1, keepdim=True)
        return to_nchw(x * torch.rsqrt(variance + NORM_EPSILON).to(x.dtype) * self.weight)


class LocalProjection(nn.Module):
    """A 1×1 convolution, then a depthwise 3×3."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(in_channels, out_channels, 1, bias=bias)
        self.depthwise = nn.Conv2d(out_channels, out_channels, 3, padding=1, groups=out_channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.depthwise(self.pointwise(x))


class FeedForward(nn.Module):
    """Restormer's gated feed-forward, `W(GELU(gate(x)) ⊙ value(x))`, with a hidden width divisible by 8."""

    def __init__(self, dim: int, expansion: float, bias: bool) -> None:
        super().__init__()
        hidden_dim = (int(dim * expansion) + 7) // 8 * 8
        self.gate = LocalProjection(dim, hidden_dim, bias)
        self.value = LocalProjection(dim, hidden_dim, bias)
        self.output = nn.Conv2d(hidden_dim, dim, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        gate = to_nchw(F.gelu(to_nhwc(self.gate(x))))  # torch's fast CPU GELU needs a contiguous tensor.
        return self.output(gate * self.value(x))


class DMFEF(nn.Module):
    """Dynamic multi-edge feature extraction filter (Eq. 2). It returns features of its input's shape.

    `Σ alpha[i]·(Kᵢ * x) + beta[0]·x + beta[1]·P(x) + beta[2]·D(P(x))`, where the Kᵢ are `EDGE_OPERATORS` at
    unit L1 norm, P is `pointwise` and D is `depthwise`.

    Args:
        dim: The number of channels.
        bias: Whether P and D have a bias.
    """

    stencils: Tensor

    def __init__(self, dim: int, bias: bool = False) -> None:
        super().__init__()
        check_arguments(bias, dim=dim)
        self.alpha = nn.Parameter(torch.full((len(EDGE_OPERATORS), dim), 0.1))
        self.beta = nn.Parameter(torch.tensor([[value] * dim for value in (1.0, 0.1, 0.1)]))
        self.pointwise = nn.Conv2d(dim, dim, 1, bias=bias)
        self.depthwise = nn.Conv2d(dim, dim, 3, padding=1, groups=dim, bias=bias)
        self.register_buffer("stencils", torch.tensor([*EDGE_OPERATORS.values()]), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        kernel = combine_stencils(self.alpha, self.stencils[:, None])  # The sum over i is one convolution.
        edges = F.conv2d(x, kernel, padding=1, groups=len(kernel))
        beta, projected = self.beta[..., None, None], self.pointwise(x)
        return edges + beta[0] * x + beta[1] * projected + beta[2] * self.depthwise(projected)


class AttentionStream(nn.Module):
    """One set of queries, keys and values, with a temperature t for each head."""

    def __init__(self, dim: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query = LocalProjection(dim, dim, bias)
        self.key = LocalProjection(dim, dim, bias)
        self.value = LocalProjection(dim, dim, bias)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return Q from `x`, and K and V from `context`, which defaults to `x`."""
        context = x if context is None else context
        return self.query(x), self.key(context), self.value(context)

    def compute_logits(self, query: Tensor, key: Tensor) -> Tensor:
        """Return `t·Q̂K̂ᵀ` as N×heads×d×d. Each channel of Q̂ and K̂ has unit norm over the pixels."""
        query, key = (F.normalize(upcast(split_heads(x, self.heads)), dim=2) for x in (query, key))
        return self.temperature * (query.mT @ key)


class ChannelAttention(nn.Module):
    """Restormer's attention between channels: `W·softmax(t·Q̂K̂ᵀ)·V`."""

    def __init__(self, dim: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.stream = AttentionStream(dim, heads, bias)
        self.output = nn.Conv2d(dim, dim, 1, bias=bias)

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.stream(x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.output(mix_channels(value, self.stream.compute_logits(query, key).softmax(-1)))

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(*self.project(x))


class BDCA(nn.Module):
    """Braided dual-stream channel attention (Eq. 3 and 4). It returns features of its input's shape.

    Two streams share the attention map `A = softmax(t₁·Q̂₁K̂₁ᵀ + t₂·Q̂₂K̂₂ᵀ)`. With `Xᵢ = A·Vᵢ`, the result is
    `W(dim·(X₂ ⊙ softmax(X₁) + X₁ ⊙ softmax(X₂)))`, with these softmaxes over channels. It adds no residual.

    Args:
        dim: The number of channels.
        heads: The number of channel groups that attend separately. It must divide `dim`.
        bias: Whether the convolutions have a bias.
    """

    def __init__(self, dim: int, heads: int = 1, bias: bool = False) -> None:
        super().__init__()
        check_arguments(bias, dim=dim, heads=heads)
        self.first_input = nn.Conv2d(dim, dim, 1, bias=bias)
        self.second_input = nn.Conv2d(dim, dim, 1, bias=bias)
        self.first = AttentionStream(dim, heads, bias)
        self.second = AttentionStream(dim, heads, bias)
        self.output = nn.Conv2d(dim, dim, 1, bias=bias)

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        return *self.first(self.first_input(x)), *self.second(self.second_input(x))

    def attend(self, q1: Tensor, k1: Tensor, v1: Tensor, q2: Tensor, k2: Tensor, v2: Tensor) -> Tensor:
        weights = (self.first.compute_logits(q1, k1) + self.second.compute_logits(q2, k2)).softmax(-1)
        return self.braid(mix_channels(v1, weights), mix_channels(v2, weights))

    def braid(self, first: Tensor, second: Tensor) -> Tensor:
        """Eq. 4. The factor `dim` makes a uniform softmax a gate of 1."""
        x1, x2 = upcast(to_nhwc(first)), upcast(to_nhwc(second))
        braided = (x2 * x1.softmax(-1) + x1 * x2.softmax(-1)) * first.shape[1]
        return self.output(to_nchw(braided.to(first.dtype)))

    def forward(self, x: Tensor) -> Tensor:
        output = self.attend(*self.project(x))
        return output.contiguous() if x.is_contiguous() else output  # Another network may call `.view` on it.


class GatedUnit(nn.Module):
    """NAFNet's SimpleGate, `y = gate(x) ⊙ value(x)`, then its channel attention, `y ⊙ W(mean(y))`."""

    def __init__(self, in_channels: int, dim: int) -> None:
        super().__init__()
        self.gate = LocalProjection(in_channels, dim, bias=True)
        self.value = LocalProjection(in_channels, dim, bias=True)
        self.channel_attention = nn.Linear(dim, dim)

    def apply_gate(self, x: Tensor) -> Tensor:
        return self.gate(x) * self.value(x)

    def compute_gains(self, mean: Tensor) -> Tensor:
        return self.channel_attention(mean)[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        gated = self.apply_gate(x)
        return gated * self.compute_gains(gated.mean((2, 3)))


class AFNM(nn.Module):
    """Adaptive frequency navigation module (Eq. 5 to 8): a low and a high frequency band gate each other.

    A call takes N×dim×H×W features and the degraded image, which may have any size. It returns the features
    plus a correction, which is zero at initialization.

    Args:
        dim: The number of channels of the features.
        image_channels: The number of channels of the image.
    """

    def __init__(self, dim: int, image_channels: int = 3) -> None:
        super().__init__()
        check_arguments(dim=dim, image_channels=image_channels)
        self.cutoff_predictor = build_mlp(dim, max(dim // 8, 4), 2)
        self.low_unit = GatedUnit(dim, dim)
        self.high_unit = GatedUnit(dim, dim)
        self.image_unit = GatedUnit(image_channels, dim)
        self.spatial_gate = nn.Conv2d(2, 1, 7, padding=3)
        self.channel_gate = build_mlp(dim, max(dim // 16, 4), dim)
        self.output = nn.Conv2d(2 * dim, dim, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def compute_cutoffs(self, mean: Tensor) -> Tensor:
        """Return N×2 fractions of the Nyquist frequency, vertical then horizontal, for N×dim means."""
        return upcast(self.cutoff_predictor(mean)).sigmoid()

    def split_bands(self, features: Tensor) -> tuple[Tensor, Tensor]:
        low = apply_low_pass(features, self.compute_cutoffs(features.mean((2, 3))))
        return low, features - low

    def compute_spatial_gate(self, pooled_high: Tensor) -> Tensor:
        return self.spatial_gate(pooled_high).sigmoid()

    def compute_channel_gate(self, low_mean: Tensor, low_max: Tensor) -> Tensor:
        return (self.channel_gate(low_mean) + self.channel_gate(low_max)).sigmoid()[..., None, None]

    def fuse_bands(
        self, channel: Tensor, features: Tensor, guide: Tensor, low: Tensor, high: Tensor, spatial: Tensor
    ) -> Tensor:
        """`spatial` and `channel` are the two gates, and `guide` is the image's features."""
        return features + self.output(torch.cat([guide, low * spatial + high * channel], dim=1))

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        # An export cannot compare symbolic sizes, and the U-Net passes an image of the right size.
        if is_static(image.shape[2]) and image.shape[2:] != features.shape[2:]:
            image = F.interpolate(image, features.shape[2:], mode="area")
        low, high = self.split_bands(features)
        low, high = self.low_unit(low), self.high_unit(high)
        spatial = self.compute_spatial_gate(pool_channels(high))
        channel = self.compute_channel_gate(low.mean((2, 3)), low.amax((2, 3)))
        return self.fuse_bands(channel, features, self.image_unit(image), low, high, spatial)


class Block(nn.Module):
    """The transformer block: Restormer's, with an edge filter before the attention."""

    def __init__(
        self, dim: int, edge_filter: Any, attention: Any, expansion: float, bias: bool, norm_bias: bool
    ) -> None:
        super().__init__()
        self.attention_norm = ChannelNorm(dim, norm_bias)
        self.edge_filter = edge_filter
        self.attention = attention
        self.feed_forward_norm = ChannelNorm(dim, norm_bias)
        self.feed_forward = FeedForward(dim, expansion, bias)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.edge_filter(self.attention_norm(x)))
        return x + self.feed_forward(self.feed_forward_norm(x))


class Backend:
    """Runs the steps of `EAFormer.forward` as written. A subclass may compute the same results faster."""

    def run_stage(self, stage: nn.Module, x: Tensor) -> Tensor:
        return stage(x)

    def run_navigator(self, navigator: nn.Module, x: Tensor, image: Tensor) -> Tensor:
        return navigator(x, image)

    def run_local(self, function: Callable[..., Tensor], layers: Sequence[Any], *inputs: Tensor) -> Tensor:
        """Run a function whose receptive field is bounded."""
        return function(*layers, *inputs)


class EAFormer(nn.Module):
    """The U-Net. It takes Restormer's arguments, and a flag for each of the paper's three modules.

    A call takes N×inp_channels×H×W images in [0, 1] of any size, and returns N×out_channels×H×W, unclamped.
    """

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
    ) -> None:
        super().__init__()
        norm_bias = {"WithBias": True, "BiasFree": False}[LayerNorm_type]

        def build(component_type: str, width: int, level: int) -> nn.Module:
            return self.build_component(component_type, width, heads[level], bias, inp_channels)

        def build_block(width: int, level: int) -> Block:
            edge_filter = build("edge_filter", width, level) if use_dmfef else nn.Identity()
            if use_bdca and level == LEVEL_COUNT - 1:
                attention = build("bottleneck_attention", width, level)
            else:
                attention = ChannelAttention(width, heads[level], bias)
            return Block(width, edge_filter, attention, ffn_expansion_factor, bias, norm_bias)

        def build_stage(width: int, level: int, block_count: int) -> nn.Sequential:
            return nn.Sequential(*(build_block(width, level) for _ in range(block_count)))

        # Lists are indexed by level, from the finest. Level i's navigator and upsampler read level i + 1.
        # Level 0 has no 1×1 after its skip connection, so its decoder is twice as wide as its encoder.
        levels = [(level, dim << level) for level in range(LEVEL_COUNT - 1)]
        self.stem = nn.Conv2d(inp_channels, dim, 3, padding=1, bias=False)
        self.encoders = nn.ModuleList(build_stage(w, i, num_blocks[i]) for i, w in levels)
        self.downsamplers = nn.ModuleList(nn.Conv2d(w, w // 2, 3, padding=1, bias=False) for _, w in levels)
        self.bottleneck = build_stage(8 * dim, LEVEL_COUNT - 1, num_blocks[-1])
        self.navigators = nn.ModuleList(build("navigator", 2 * w, i + 1) for i, w in levels if use_afnm)
        self.upsamplers = nn.ModuleList(nn.Conv2d(2 * w, 4 * w, 3, padding=1, bias=False) for _, w in levels)
        self.joins = nn.ModuleList(
            nn.Conv2d(2 * w, w, 1, bias=bias) if i else nn.Identity() for i, w in levels
        )
        self.decoders = nn.ModuleList(build_stage(max(w, 2 * dim), i, num_blocks[i]) for i, w in levels)
        self.refinement = build_stage(2 * dim, 0, num_refinement_blocks)
        self.stem_skip = nn.Conv2d(dim, 2 * dim, 1, bias=bias) if dual_pixel_task else None
        self.output = nn.Conv2d(2 * dim, out_channels, 3, padding=1, bias=bias)

    def build_component(self, component_type: str, dim: int, heads: int, bias: bool, channels: int) -> Any:
        """Build an "edge_filter", a "bottleneck_attention" or a "navigator" for an image of `channels`."""
        if component_type == "edge_filter":
            return DMFEF(dim, bias)
        return BDCA(dim, heads, bias) if component_type == "bottleneck_attention" else AFNM(dim, channels)

    def forward(self, image: Tensor, backend: Backend = Backend()) -> Tensor:  # noqa: B008
        padded = pad_by_reflection(pad_by_reflection(image, axis=2), axis=3)
        padded = padded.to(next(self.parameters(), image).dtype).contiguous(memory_format=torch.channels_last)
        x = backend.run_local(embed_image, [self.stem], padded)
        skips = []
        for level in range(LEVEL_COUNT - 1):
            skips.append(backend.run_stage(self.encoders[level], x))
            x = backend.run_local(downsample_features, [self.downsamplers[level]], skips[-1])
        x = backend.run_stage(self.bottleneck, x)
        for level in reversed(range(LEVEL_COUNT - 1)):
            if self.navigators:
                x = backend.run_navigator(self.navigators[level], x, F.avg_pool2d(padded, 2 << level))
            x = backend.run_local(join_skip, [self.upsamplers[level], self.joins[level]], x, skips.pop())
            x = backend.run_stage(self.decoders[level], x)
        x = backend.run_stage(self.refinement, x)
        x = backend.run_local(reconstruct_image, [self.output, self.stem_skip, self.stem], x, padded)
        return x.narrow(2, 0, image.shape[2]).narrow(3, 0, image.shape[3]).to(image.dtype).contiguous()


def embed_image(stem: nn.Module, image: Tensor) -> Tensor:
    return stem(image)


def downsample_features(downsampler: nn.Module, x: Tensor) -> Tensor:
    return F.pixel_unshuffle(downsampler(x), 2).to(x.dtype)  # Autocast must not narrow the residual stream.


def join_skip(upsampler: nn.Module, join: nn.Module, x: Tensor, skip: Tensor) -> Tensor:
    return join(torch.cat([F.pixel_shuffle(upsampler(x), 2).to(skip.dtype), skip], dim=1)).to(skip.dtype)


def reconstruct_image(output: nn.Module, stem_skip: Any, stem: nn.Module, x: Tensor, image: Tensor) -> Tensor:
    if stem_skip is not None:  # dual_pixel_task
        return output(x.to(image.dtype) + stem_skip(stem(image)))
    return image + output(x.to(image.dtype))


def pad_by_reflection(image: Tensor, axis: int) -> Tensor:
    """Pad the end of `axis` to a multiple of `SIZE_MULTIPLE`. Unlike F.pad, it accepts any length."""
    length = image.shape[axis]
    if is_static(length) and length % SIZE_MULTIPLE == 0:
        return image
    index = torch.arange((length + SIZE_MULTIPLE - 1) // SIZE_MULTIPLE * SIZE_MULTIPLE, device=image.device)
    return image.index_select(axis, torch.minimum(index, 2 * (length - 1) - index).clamp_min(0))


def apply_low_pass(x: Tensor, cutoffs: Tensor, edge_width: float = MASK_EDGE_WIDTH) -> Tensor:
    """Multiply the spectrum by a soft rectangle (Eq. 5). It is separable, so each axis is filtered alone."""
    x = to_nhwc(x)
    for cutoff in (cutoffs[:, 1], cutoffs[:, 0]):  # Width, then height. Two transposes restore the layout.
        x = x.transpose(1, 2)
        mask = compute_axis_mask(cutoff, x.shape[1], edge_width)
        if is_static(x.shape[1]) and x.shape[1] > MAX_MATRIX_LENGTH:
            x = filter_by_fft(x, mask)
        else:
            x = filter_by_matrix(x, build_circulant(mask).to(x.dtype))
    return to_nchw(x)


def compute_axis_mask(cutoffs: Tensor, length: int, edge_width: float = MASK_EDGE_WIDTH) -> Tensor:
    """Return N×length gains in DFT order, for N cut-offs given as fractions of the Nyquist frequency."""
    index = torch.arange(length, device=cutoffs.device)
    frequency = torch.minimum(index, length - index).to(cutoffs.dtype) / length
    return torch.sigmoid((cutoffs[:, None] / 2 - frequency) / edge_width)


def filter_by_fft(x: Tensor, mask: Tensor) -> Tensor:
    """Filter N×length×lines×C along its length."""
    spectrum = torch.fft.rfft(upcast(x).movedim(1, -1))
    spectrum = spectrum * mask[:, None, None, : spectrum.shape[-1]]
    return torch.fft.irfft(spectrum, x.shape[1]).movedim(-1, 1).to(x.dtype).contiguous()


def filter_by_matrix(x: Tensor, circulant: Tensor) -> Tensor:
    """Equal to `filter_by_fft`. It is faster on a short axis, and exports without complex numbers."""
    return (circulant @ x.flatten(2)).view(x.shape)


def build_circulant(mask: Tensor) -> Tensor:
    length = mask.shape[1]
    index = torch.arange(length, device=mask.device)
    phase = (index[:, None] * index % index.new_full((), length)).to(mask.dtype) / length  # exact in integers
    impulse_response = (mask[:, None] * torch.cos(2 * torch.pi * phase)).mean(-1)
    return impulse_response[:, (index[:, None] - index).abs()]


def combine_stencils(alpha: Tensor, stencils: Tensor) -> Tensor:
    """Return the C×1×3×3 sum of K×1×3×3 or K×C×3×3 `stencils` at unit L1 norm, weighted by K×C `alpha`."""
    stencils = stencils.to(alpha.dtype)
    return (alpha[..., None, None] * (stencils / stencils.abs().sum((2, 3), keepdim=True))).sum(0)[:, None]


def mix_channels(x: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each group of d channels by its matrix from N×groups×d×d."""
    mixed = split_heads(x, matrices.shape[1]) @ matrices.to(x.dtype).mT
    return to_nchw(mixed.transpose(1, 2).reshape(to_nhwc(x).shape))


def split_heads(x: Tensor, heads: int) -> Tensor:
    """View N×C×H×W as N×heads×pixels×d."""
    return to_nhwc(x).flatten(1, 2).unflatten(2, (heads, -1)).transpose(1, 2)


def pool_channels(x: Tensor) -> Tensor:
    return torch.stack([x.mean(1), x.amax(1)], dim=1)


def build_mlp(dim: int, hidden_dim: int, out_dim: int) -> nn.Sequential:
    # With as few as four hidden units, all ReLUs could be inactive at initialization.
    return nn.Sequential(nn.Linear(dim, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, out_dim))


def to_nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def to_nchw(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def upcast(x: Tensor) -> Tensor:
    """Cast half precision to float32."""
    return x.to(torch.float64 if x.dtype == torch.float64 else torch.float32)


def is_static(size: object) -> bool:
    """False for the symbolic size of a graph that is being exported."""
    return isinstance(size, int)


def check_arguments(bias: object = False, **counts: Any) -> None:
    if not isinstance(bias, bool):
        raise ValueError(f"bias must be true or false, not {bias!r}")
    for name, value in counts.items():
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    if counts["dim"] % counts.get("heads", 1):
        raise ValueError(f"heads must divide the channel count {counts['dim']}, but is {counts['heads']}")
