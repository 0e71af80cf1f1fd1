"""The network's equations, written plainly: nine branches, normalised Q and K, and torch.fft.

Each function takes the weights under a module, by name, and shares no code with the package.
"""

import torch
import torch.nn.functional as F


class Weights(dict):
    def under(self, prefix):
        return Weights({k[len(prefix) + 1 :]: v for k, v in self.items() if k.startswith(f"{prefix}.")})

    def count(self, prefix):
        return len({key.split(".")[0] for key in self.under(prefix)})


def weights_of(module):
    return Weights(module.named_parameters())


def conv(w, name, x):
    kernel = w[f"{name}.weight"]
    groups = x.shape[1] // kernel.shape[1]
    return F.conv2d(x, kernel, w.get(f"{name}.bias"), padding=kernel.shape[-1] // 2, groups=groups)


def project(w, name, x):
    return conv(w, f"{name}.depthwise", conv(w, f"{name}.pointwise", x))


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def perceptron(w, name, x):
    return linear(w, f"{name}.2", F.gelu(linear(w, f"{name}.0", x)))


def per_channel(vector):
    return vector[..., None, None]


def norm(w, x):
    deviation = (x.var(1, keepdim=True, unbiased=False) + 1e-5).sqrt()
    if "bias" not in w:
        return x / deviation * per_channel(w["weight"])
    return (x - x.mean(1, keepdim=True)) / deviation * per_channel(w["weight"]) + per_channel(w["bias"])


def edge_operators():
    def outer(column, row):
        return torch.outer(torch.tensor(column), torch.tensor(row)).double()

    centre, slope, ones, binomial = [0, 1, 0], [-1, 0, 1], [1, 1, 1], [1, 2, 1]
    after, curve = [0, 0, 1], [1, -2, 1]
    identity = outer(centre, centre)
    operators = [
        9 * identity - outer(ones, ones),
        outer(binomial, slope),
        outer(slope, binomial),
        identity - outer(after, after),
        outer(centre, after) - outer(after, centre),
        outer(centre, curve) + outer(curve, centre),
        identity - outer(binomial, binomial) / 16,
        outer(ones, slope),
        outer(slope, ones),
    ]
    return [operator / operator.abs().sum() for operator in operators]


def dmfef(w, x):
    channels = x.shape[1]
    edges = sum(
        per_channel(alpha) * F.conv2d(x, operator.expand(channels, 1, 3, 3), padding=1, groups=channels)
        for alpha, operator in zip(w["alpha"], edge_operators())
    )
    projected = conv(w, "pointwise", x)
    terms = x, projected, conv(w, "depthwise", projected)
    return edges + sum(per_channel(beta) * term for beta, term in zip(w["beta"], terms))


def logits_and_values(w, x, asking=None):
    heads = len(w["temperature"])
    q, k, v = (
        project(w, n, source).reshape(len(x), heads, x.shape[1] // heads, -1)
        for n, source in (("query", x if asking is None else asking), ("key", x), ("value", x))
    )
    return w["temperature"] * F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT, v


def channel_attention(w, x, asking=None):
    logits, values = logits_and_values(w.under("stream"), x, asking)
    return conv(w, "output", (logits.softmax(-1) @ values).reshape(x.shape))


def bdca(w, x):
    logits1, values1 = logits_and_values(w.under("first"), conv(w, "first_input", x))
    logits2, values2 = logits_and_values(w.under("second"), conv(w, "second_input", x))
    shared = (logits1 + logits2).softmax(-1)
    x1, x2 = (shared @ values1).reshape(x.shape), (shared @ values2).reshape(x.shape)
    return conv(w, "output", x.shape[1] * (x2 * x1.softmax(1) + x1 * x2.softmax(1)))


def low_band(y, cutoffs, edge=0.02):
    def mask(cutoff, length):
        return torch.sigmoid((cutoff[:, None] * 0.5 - torch.fft.fftfreq(length, dtype=y.dtype).abs()) / edge)

    rectangle = mask(cutoffs[:, 0], y.shape[2])[:, :, None] * mask(cutoffs[:, 1], y.shape[3])[:, None, :]
    return torch.fft.ifft2(torch.fft.fft2(y) * rectangle[:, None]).real


def unit(w, x):
    gated = project(w, "gate", x) * project(w, "value", x)
    return gated * per_channel(linear(w, "channel_attention", gated.mean((2, 3))))


def afnm(w, y, image):
    low = low_band(y, perceptron(w, "cutoff_predictor", y.mean((2, 3))).sigmoid())
    low, high = unit(w.under("low_unit"), low), unit(w.under("high_unit"), y - low)
    spatial = conv(w, "spatial_gate", torch.cat([high.mean(1, True), high.amax(1, True)], 1)).sigmoid()
    channel = sum(perceptron(w, "channel_gate", pooled) for pooled in (low.mean((2, 3)), low.amax((2, 3))))
    guide = unit(w.under("image_unit"), F.adaptive_avg_pool2d(image, y.shape[2:]))
    return y + conv(w, "output", torch.cat([guide, low * spatial + high * per_channel(channel.sigmoid())], 1))


def ecb(w, x):
    operators = edge_operators()
    total = conv(w, "plain", x) + conv(w, "squeeze", conv(w, "expand", x))
    stencils = 8 * operators[1], 8 * operators[2], 8 * operators[5]
    for mixed, scale, stencil in zip(conv(w, "edge_inputs", x).chunk(3, 1), w["edge_scales"], stencils):
        total = total + F.conv2d(mixed, scale[:, None, None, None] * stencil, padding=1, groups=len(scale))
    return torch.where(total > 0, total, total * per_channel(w["activation.weight"]))


def aflb(w, y, image):
    embedded = conv(w, "embedding", image)
    low = low_band(
        embedded, perceptron(w, "cutoff_predictor", embedded.mean((2, 3))).sigmoid() / 64, 1 / 1024
    )
    high = channel_attention(w.under("high_attention"), y, asking=embedded - low)
    low = channel_attention(w.under("low_attention"), y, asking=low)
    spatial = conv(w, "spatial_gate", torch.cat([high.mean(1, True), high.amax(1, True)], 1)).sigmoid()
    channel = sum(perceptron(w, "channel_gate", pooled) for pooled in (low.mean((2, 3)), low.amax((2, 3))))
    merged = conv(w, "merge", low * spatial + high * per_channel(channel.sigmoid()))
    correction = channel_attention(w.under("merged_attention"), merged, asking=y)
    return y * per_channel(w["feature_scale"]) + correction * per_channel(w["correction_scale"])


def block(w, x):
    features = norm(w.under("attention_norm"), x)
    if "edge_filter.alpha" in w:
        features = dmfef(w.under("edge_filter"), features)
    x = x + (bdca if "attention.first.temperature" in w else channel_attention)(
        w.under("attention"), features
    )
    features, ff = norm(w.under("feed_forward_norm"), x), w.under("feed_forward")
    return x + conv(ff, "output", F.gelu(project(ff, "gate", features)) * project(ff, "value", features))


def stage(w, name, x):
    for index in range(w.count(name)):
        x = block(w.under(f"{name}.{index}"), x)
    return x


def eaformer(w, image):
    height, width = image.shape[2:]
    image = F.pad(image, (0, -width % 8, 0, -height % 8), mode="reflect")
    x = stem = conv(w, "stem", image)
    skips = []
    for level in range(3):
        skips.append(stage(w, f"encoders.{level}", x))
        x = F.pixel_unshuffle(conv(w, f"downsamplers.{level}", skips[level]), 2)
    x = stage(w, "bottleneck", x)
    for level in (2, 1, 0):
        if w.count("navigators"):
            x = afnm(w.under(f"navigators.{level}"), x, image)
        x = torch.cat([F.pixel_shuffle(conv(w, f"upsamplers.{level}", x), 2), skips[level]], 1)
        x = stage(w, f"decoders.{level}", conv(w, f"joins.{level}", x) if level else x)
    x = stage(w, "refinement", x)
    if "stem_skip.weight" in w:
        return conv(w, "output", x + conv(w, "stem_skip", stem))[..., :height, :width]
    return (image + conv(w, "output", x))[..., :height, :width]
