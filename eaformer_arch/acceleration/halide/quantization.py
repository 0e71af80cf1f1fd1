"""Rewrites a trace so that its 1×1 convolutions multiply 16-bit integers, twice as many at a time.

Each pixel's features, and each output's weights, are scaled to a length of 32767 and rounded. By the
Cauchy–Schwarz inequality no sum can then overflow 32 bits. The error is about 1e-5 of the two lengths'
product, a hundredth of bfloat16's.
"""

import copy
from functools import cache

import torch

from .tracing import Graph, SymbolicTensor, Trace

_LENGTH = 32767 * (1 - 1e-4)  # A little short, so that float32's own rounding cannot reach 32768.
_MIN_SQUARED_LENGTH = 1e-30
# With fewer inputs, rounding them takes as long as the matmul saves.
MIN_INPUT_CHANNELS = 48


def has_int16_matmul() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def quantize_trace(original: Trace) -> Trace:
    trace = copy.copy(original)
    trace.nodes, trace.weights = [], {}
    moved: list[int] = []

    @cache
    def quantize_node(index: int) -> tuple[SymbolicTensor, SymbolicTensor]:
        """Return a node as integers, and its quantization step."""
        x = SymbolicTensor(trace, [index])
        squared = x.square().reduce_channels("sum", 1) + _MIN_SQUARED_LENGTH
        scale = squared.apply_elementwise("rsqrt") * _LENGTH
        return (x * scale).apply_elementwise("round"), scale.apply_elementwise("reciprocal")

    for index, node in enumerate(original.nodes):
        operands, weights = [moved[operand] for operand in node.operands], original.weights.get(index)
        if (
            node.op_type != "matmul"
            or node.radius
            or weights is None
            or not _should_quantize(weights.shape[1])
        ):
            moved.append(trace.add(node.op_type, node.width, operands, node.attribute, weights))
            continue
        levels, step = quantize_node(operands[0])
        steps = weights.flatten(1).norm(dim=1).clamp_min(_MIN_SQUARED_LENGTH**0.5)[:, None, None] / _LENGTH
        quantized = (weights / steps[..., None]).round_().to(torch.int16)
        total = levels.add_node(
            "matmul", node.width, levels.node, attribute=node.attribute, weights=quantized
        )
        moved.append((total * step * steps).node)

    results = tuple(moved[result] for result in original.graph.results)
    statistics = tuple((moved[query], moved[key], heads) for query, key, heads in original.graph.statistics)
    trace.graph = Graph(tuple(trace.nodes), results, statistics)
    return trace


def _should_quantize(inputs: int) -> bool:
    return inputs >= MIN_INPUT_CHANNELS and inputs % 2 == 0
