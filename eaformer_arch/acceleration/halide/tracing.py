"""Records what a pass's torch code does, by running it on symbolic inputs.

Work on weights alone, such as folding DMFEF's kernels, runs in torch as usual. So a graph holds only the
steps that touch pixels, and serves every block of the same shape.
"""

from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CONVOLUTIONS = ("matmul", "depthwise")
REDUCTIONS = ("sum", "max")
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_MAX_NARROW_OUTPUTS = 3


class NoRuleError(Exception):
    """The code takes a step that a graph cannot hold."""


class Node(NamedTuple):
    op_type: str
    width: int
    """Its channels. One channel is broadcast."""
    operands: tuple[int, ...] = ()
    """Earlier nodes, by position."""
    attribute: Any = None

    @property
    def radius(self) -> int:
        return self.attribute[0] // 2 if self.op_type in CONVOLUTIONS else 0


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    """The nodes whose channels, side by side, are the pass's result."""
    statistics: tuple[tuple[int, int, int], ...]
    """The queries, keys and heads of each stream of attention."""

    @property
    def outputs(self) -> list[int]:
        return [*self.results, *(node for stream in self.statistics for node in stream[:2])]

    @property
    def width(self) -> int:
        """The channels of each output."""
        return self.nodes[self.outputs[0]].width


class Trace:
    """One call of a pass's function: its graph, and this call's weights by their node's position."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[int, Tensor] = {}
        symbolic_inputs = [
            SymbolicTensor(self, [self.add("input", x.shape[1], (), i)]) for i, x in enumerate(inputs)
        ]
        result, statistics = function(*symbolic_inputs, None)
        _require(result is None or result.axis == 1)
        streams = statistics or []
        self.graph = Graph(
            tuple(self.nodes), tuple(result.chunks if result else ()), tuple(s.stream for s in streams)
        )
        _require({self.nodes[output].width for output in self.graph.outputs} == {self.graph.width})

    def add(
        self,
        op_type: str,
        width: int,
        operands: Sequence[int],
        attribute: Any = None,
        weights: Tensor | None = None,
    ) -> int:
        if weights is not None:
            _require(weights.dtype in (torch.float32, torch.int16))
            self.weights[len(self.nodes)] = weights
        self.nodes.append(Node(op_type, width, tuple(operands), attribute))
        return len(self.nodes) - 1


def _require(condition: object) -> None:
    if not condition:
        raise NoRuleError


class _Symbolic:
    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _require(function in _RULES)
        return _RULES[function](*args, **kwargs or {})


class SymbolicStatistics(_Symbolic):
    def __init__(self, query: int, key: int, heads: int) -> None:
        self.stream = query, key, heads


class SymbolicTensor(_Symbolic):
    """One image's float32 features, with their channels on `axis`. Concatenating makes several `chunks`."""

    dtype, device = torch.float32, torch.device("cpu")

    def __init__(self, trace: Trace, chunks: Sequence[int], axis: int = 1) -> None:
        self.trace, self.chunks, self.axis = trace, list(chunks), axis

    def __getattr__(self, name: str) -> Any:
        raise NoRuleError(name)

    def __len__(self) -> int:
        return 1

    @property
    def node(self) -> int:
        _require(len(self.chunks) == 1)
        return self.chunks[0]

    @property
    def width(self) -> int:
        return sum(self.trace.nodes[chunk].width for chunk in self.chunks)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The height and width are unknown."""
        return tuple(1 if axis == 0 else self.width if axis == self.axis else None for axis in range(4))

    def add_node(self, op_type: str, width: int, *operands: int, **details: Any) -> "SymbolicTensor":
        return SymbolicTensor(self.trace, [self.trace.add(op_type, width, operands, **details)], self.axis)

    def to(self, dtype: torch.dtype) -> "SymbolicTensor":
        _require(dtype == self.dtype)
        return self

    def permute(self, *order: int) -> "SymbolicTensor":
        _require(order == (_TO_NHWC if self.axis == 1 else _TO_NCHW))
        return SymbolicTensor(self.trace, self.chunks, 4 - self.axis)

    def chunk(self, count: int, dim: int) -> list["SymbolicTensor"]:
        _require(dim % 4 == self.axis and self.width % count == 0)
        size = self.width // count
        return [self.add_node("slice", size, self.node, attribute=index * size) for index in range(count)]

    def apply_elementwise(self, op_type: str, *others: Any) -> "SymbolicTensor":
        operands = [self.node, *map(self._add_operand, others)]
        widths = {self.trace.nodes[operand].width for operand in operands}
        _require(len(widths - {1}) <= 1)
        return self.add_node(op_type, max(widths), *operands)

    def _add_operand(self, other: Any) -> int:
        if isinstance(other, SymbolicTensor):
            _require(other.axis == self.axis)
            return other.node
        if isinstance(other, Tensor):
            _require(other.ndim >= 4 - self.axis and other.shape[self.axis - 4] == other.numel())
            return self.trace.add("vector", other.numel(), (), weights=other.flatten())
        return self.trace.add("number", 1, (), float(other))

    def __add__(self, other: Any) -> "SymbolicTensor":
        if (
            isinstance(other, SymbolicTensor) and len(other.chunks) == self.width > 1
        ):  # As from a narrow convolution.
            pairs = zip(self.chunk(self.width, self.axis), other.chunks, strict=True)
            return _concatenate(
                [one + SymbolicTensor(self.trace, [chunk], other.axis) for one, chunk in pairs], self.axis
            )
        return self.apply_elementwise("add", other)

    __sub__ = partialmethod(apply_elementwise, "subtract")
    __mul__ = partialmethod(apply_elementwise, "multiply")
    __truediv__ = partialmethod(apply_elementwise, "divide")
    square = partialmethod(apply_elementwise, "square")

    def add_(self, other: Any) -> "SymbolicTensor":
        self.chunks[:] = (self + other).chunks
        return self

    def mul_(self, other: Any) -> "SymbolicTensor":
        self.chunks[:] = (self * other).chunks
        return self

    def reduce_channels(self, op_type: str, dim: int) -> "SymbolicTensor":
        _require(dim % 4 == self.axis)
        return self.add_node(op_type, 1, self.node)

    def mean(self, dim: int, keepdim: bool = False) -> "SymbolicTensor":
        _require(keepdim)
        return self.reduce_channels("sum", dim) * (1 / self.width)

    def softmax(self, dim: int) -> "SymbolicTensor":
        powers = (self - self.reduce_channels("max", dim)).apply_elementwise("exp")
        return powers / powers.reduce_channels("sum", dim)

    def compute_statistics(self, key: "SymbolicTensor", heads: int) -> SymbolicStatistics:
        return SymbolicStatistics(self.node, key.node, heads)


def _trace_convolution(
    x: SymbolicTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> SymbolicTensor:
    outputs, inputs, size, other_size = weight.shape
    _require(x.axis == 1 and size == other_size and size % 2 and inputs * groups == x.width)
    _require(stride in (1, (1, 1)) and dilation in (1, (1, 1)) and padding in (size // 2, (size // 2,) * 2))
    if groups == 1 and outputs <= _MAX_NARROW_OUTPUTS < inputs:
        # So few outputs would leave most of a vector idle. Each is a depthwise convolution, summed.
        sums = [
            _trace_convolution(x, one[:, None], None, 1, padding, 1, inputs).reduce_channels("sum", 1)
            for one in weight
        ]
        return _concatenate(
            sums if bias is None else [s + b for s, b in zip(sums, bias.view(-1, 1, 1, 1), strict=True)],
            1,
        )
    if inputs == 1 and outputs == groups:
        result = x.add_node("depthwise", outputs, x.node, attribute=(size, groups), weights=weight)
    else:
        _require(groups == 1 or len(x.chunks) == 1)
        kernels = weight.split([x.trace.nodes[chunk].width // groups for chunk in x.chunks], 1)
        terms = [
            x.add_node("matmul", outputs, chunk, attribute=(size, groups), weights=kernel)
            for chunk, kernel in zip(x.chunks, kernels, strict=True)
        ]
        result = sum(terms[1:], terms[0])
    return result if bias is None else result + bias[:, None, None]


def _trace_layer_norm(
    x: SymbolicTensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float
) -> SymbolicTensor:
    _require(len(shape) == 1)
    mean = x.mean(-1, keepdim=True)
    # Subtracting twice is cheaper than storing the difference.
    scale = ((x - mean).square().mean(-1, keepdim=True) + eps).apply_elementwise("rsqrt")
    return (x - mean) * scale * weight + bias


def _trace_unary(op_type: str, x: SymbolicTensor, **settings: Any) -> SymbolicTensor:
    _require(not settings)
    return x.apply_elementwise(op_type)


def _concatenate(pieces: Sequence[SymbolicTensor], dim: int) -> SymbolicTensor:
    _require(all(isinstance(piece, SymbolicTensor) and piece.axis == dim for piece in pieces))
    return SymbolicTensor(pieces[0].trace, [chunk for piece in pieces for chunk in piece.chunks], dim)


def _stack(statistics: Sequence[SymbolicStatistics]) -> list[SymbolicStatistics]:
    _require(all(isinstance(one, SymbolicStatistics) for one in statistics))
    return list(statistics)


_RULES: dict[Any, Callable[..., Any]] = {
    F.conv2d: _trace_convolution,
    F.layer_norm: _trace_layer_norm,
    F.gelu: partial(_trace_unary, "gelu"),
    F.prelu: lambda x, slopes: x.apply_elementwise("prelu", slopes[:, None, None]),
    torch.rsqrt: partial(_trace_unary, "rsqrt"),
    torch.cat: _concatenate,
    torch.stack: _stack,
}
