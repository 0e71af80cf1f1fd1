"""Turns a traced graph into a Halide kernel, which computes one tile of the image a row at a time."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from subprocess import CalledProcessError
from typing import Any, NamedTuple

import halide as hl
import numpy as np
from torch import Tensor

from .formulas import ELEMENTWISE
from .libraries import find_cache_directory, load_kernel
from .registers import Registers, RegisterTile, c, fix_shape, group, lane, panel, pixel, x, y
from .stages import Stages
from .statistics import build_statistics
from .target import get_target
from .tracing import REDUCTIONS, Graph, Node

# Whether a kernel checks the bounds of its buffers. Only the tests do: it is slow to compile.
CHECKED = False
_DEPTHWISE_PIXELS = 4


class _Matmul(NamedTuple):
    tile: RegisterTile
    total: hl.Func


# The convolutions inside one stage. A depthwise one is None.
_Inner = list[_Matmul | None]


class FusedKernel:
    """`realize` fills a tile of each result, then of each query and key, and then the tile's statistics."""

    def __init__(self, graph: Graph) -> None:
        self.target = get_target()
        for feature in () if CHECKED else (hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery):
            self.target = self.target.with_feature(feature)
        self._nodes, self._stage_plan, self._registers = graph.nodes, Stages(graph), Registers(self.target)
        self.width, self.halo = graph.width, max(self._stage_plan.radii.values())
        sources = [index for index, node in enumerate(self._nodes) if node.op_type == "input"]
        self.inputs = [fix_shape(hl.ImageParam(hl.Float(32), 3), self._nodes[i].width) for i in sources]
        self.weights: dict[int, hl.ImageParam] = {}
        self._panels: dict[int, int] = {}
        self._unfetched = [index for index in sources if index in self._stage_plan.radii]

        self._tile = tile = hl.Func("tile")
        self._stages: dict[int, hl.Func] = {}
        for index in self._stage_plan.stored:
            self._stages[index] = self._build_stage(index)
        tile[c, x, y] = tuple(self._stages[index][c, x, y] for index in graph.outputs)
        tile.bound(c, 0, self.width).vectorize(
            c, self._registers.get_lane_count(self.width)
        ).never_partition_all()
        fix_shape(tile.output_buffers()[0], self.width)

        funcs = [tile]
        for stream, (*_, heads) in enumerate(graph.statistics):
            funcs += build_statistics(
                tile, len(graph.results) + 2 * stream, self.width, heads, self._registers
            )
        self.realize = self._compile(hl.Pipeline(funcs), graph)

    def pack_weights(self, index: int, weights: Tensor) -> np.ndarray:
        """A node's weights, in the order in which the kernel reads them."""
        if self._nodes[index].op_type == "depthwise":
            weights = weights[:, 0].permute(1, 2, 0)
        elif self._nodes[index].op_type == "matmul":
            weights = weights.unflatten(1, (-1, self._get_term_count(index)))
            weights = weights.unflatten(0, (-1, self._panels[index])).permute(0, 4, 5, 2, 1, 3)
        # A copy by torch is aligned to the cache's lines.
        return weights.new_empty(weights.shape).copy_(weights).numpy()

    def _compile(self, pipeline: hl.Pipeline, graph: Graph) -> Callable[[Sequence[hl.Buffer]], None]:
        if not CHECKED and (directory := find_cache_directory()):
            # A C compiler that cannot link, a full disk or a `noexec` mount only costs the cache.
            with suppress(OSError, CalledProcessError):
                return load_kernel(
                    directory, pipeline, [*self.inputs, *self.weights.values()], self.target, repr(graph)
                )
        pipeline.compile_jit(self.target)
        return partial(pipeline.realize, target=self.target)

    def _build_stage(self, index: int) -> hl.Func:
        node = self._nodes[index]
        stage = hl.Func(f"{node.op_type}{index}")
        if node.op_type in REDUCTIONS:
            self._reduce(stage, node)
        else:
            self._fill(stage, index)
        stage.bound(c, 0, node.width).never_partition_all().compute_at(self._tile, y)
        if node.width % 128 == 0:  # Or neighbouring pixels would compete for the same few lines of the cache.
            stage.bound_storage(c, node.width + 32 if node.op_type == "round" else node.width + 16)
        if not self._stage_plan.radii[index]:
            return stage.hoist_storage_root()
        return stage.store_root().fold_storage(y, self._stage_plan.count_rows(index))

    def _reduce(self, stage: hl.Func, node: Node) -> None:
        width = self._nodes[node.operands[0]].width
        channels = hl.RDom([(0, width)])
        term = self._read(node.operands[0], channels.x, [])
        stage[c, x, y] = hl.f32(0 if node.op_type == "sum" else float(np.finfo(np.float32).min))
        stage[c, x, y] = stage[c, x, y] + term if node.op_type == "sum" else hl.max(stage[c, x, y], term)
        stage.update().atomic().vectorize(channels.x, width)

    def _fill(self, stage: hl.Func, index: int) -> None:
        inner: _Inner = []
        width, value = self._nodes[index].width, self._compute(index, c, inner)
        if index in self._stage_plan.zero_outside:
            columns, rows = self._get_image_size()
            value *= hl.cast(value.type(), (x >= 0) & (x < columns) & (y >= 0) & (y < rows))
        # While a matmul keeps the processor busy, the inputs' next row can come from memory. Halide fetches
        # only what a stage might read, so the stage names them in a case that never arises.
        ahead = [i for i in self._unfetched if any(inner) and self._nodes[i].width == width]
        for source in ahead:
            value = hl.select(self._get_image_size()[0] < 0, self._compute(source, c, inner), value)
        stage[c, x, y] = value
        self._schedule(stage, width, inner)
        for source in ahead:
            self._unfetched.remove(source)
            location = {"at": group, "from": y, "strategy": hl.PrefetchBoundStrategy.NonFaulting}
            stage.prefetch(image=self.inputs[self._nodes[source].attribute], **location)

    def _get_image_size(self) -> list[hl.Expr]:
        return [self.inputs[0].dim(axis).extent() for axis in (1, 2)]

    def _read(self, index: int, channel: Any, inner: _Inner) -> hl.Expr:
        channel = 0 if self._nodes[index].width == 1 else channel
        if index in self._stages:
            return hl.Expr(self._stages[index][channel, x, y])
        return self._compute(index, channel, inner)

    def _compute(self, index: int, channel: Any, inner: _Inner) -> hl.Expr:
        """A node's value at (channel, x, y). Each convolution that this takes is added to `inner`."""
        node = self._nodes[index]
        if node.op_type == "number":
            return hl.f32(node.attribute)
        if node.op_type == "vector":
            return self._get_weight_parameter(index, hl.Float(32), node.width)[channel]
        if node.op_type == "input":
            columns, rows = self._get_image_size()
            return self.inputs[node.attribute][channel, hl.clamp(x, 0, columns - 1), hl.clamp(y, 0, rows - 1)]
        if node.op_type == "slice":
            return self._read(node.operands[0], channel + node.attribute, inner)
        if node.op_type == "depthwise":
            inner.append(None)
            return self._convolve_depthwise(index, channel)
        if node.op_type == "matmul":
            inner.append(matmul := self._build_matmul(index))
            size = matmul.tile.channels
            return hl.f32(matmul.total[channel % size, x, channel // size, y])
        return ELEMENTWISE[node.op_type](*(self._read(operand, channel, inner) for operand in node.operands))

    def _convolve_depthwise(self, index: int, channel: Any) -> hl.Expr:
        node = self._nodes[index]
        source, size = self._stages[node.operands[0]], node.attribute[0]
        taps = self._get_weight_parameter(index, hl.Float(32), node.width, size, size)
        terms = (
            source[channel, x + i - node.radius, y + j - node.radius] * taps[channel, i, j]
            for j in range(size)
            for i in range(size)
        )
        return reduce(operator.add, terms)

    def _get_term_count(self, index: int) -> int:
        """One instruction multiplies and adds a pair of 16-bit integers."""
        return 2 if self._nodes[self._nodes[index].operands[0]].op_type == "round" else 1

    def _build_matmul(self, index: int) -> _Matmul:
        node, step = self._nodes[index], self._get_term_count(index)
        source, (kernel_size, groups) = self._stages[node.operands[0]], node.attribute
        inputs, outputs = self._nodes[node.operands[0]].width // groups, node.width // groups
        tile = self._registers.get_tile(outputs)
        size = self._panels[index] = tile.channels
        weights = self._get_weight_parameter(
            index, source.type(), step, size, inputs // step, kernel_size, kernel_size, node.width // size
        )
        r = hl.RDom([(0, step), (0, inputs // step), (0, kernel_size), (0, kernel_size)])
        total = hl.Func(f"total{index}")
        start = panel // (outputs // size) * inputs if groups > 1 else 0
        wide = hl.i32 if step == 2 else hl.f32
        feature = source[start + step * r.y + r.x, x + r.z - node.radius, y + r.w - node.radius]
        total[c, x, panel, y] = wide(0)
        total[c, x, panel, y] += wide(feature) * wide(weights[r.x, c, r.y, r.z, r.w, panel])
        total.update().reorder(r.x, c, x, r.y, r.z, r.w)
        if step == 2:
            total.update().atomic().vectorize(r.x)
        return _Matmul(tile, total)

    def _get_weight_parameter(self, index: int, dtype: hl.Type, *extents: int) -> hl.ImageParam:
        if index not in self.weights:
            self.weights[index] = fix_shape(hl.ImageParam(dtype, len(extents)), *extents)
        return self.weights[index]

    def _schedule(self, stage: hl.Func, width: int, inner: _Inner) -> None:
        lane_count, matmuls = self._registers.get_lane_count(width), list(filter(None, inner))
        if not inner:
            if width == 1:
                stage.vectorize(x, 8, hl.TailStrategy.RoundUp)
            else:
                stage.vectorize(c, lane_count)
            return
        size, pixels = min((matmul.tile for matmul in matmuls), default=(lane_count, _DEPTHWISE_PIXELS))
        stage.split(c, panel, lane, size).split(x, group, pixel, pixels, hl.TailStrategy.RoundUp)
        self._registers.vectorize_fully(stage.reorder(lane, pixel, group, panel), lane, size).unroll(pixel)
        for matmul in matmuls:
            matmul.total.compute_at(stage, group).store_in(hl.MemoryType.Register)
            for step in matmul.total, matmul.total.update():
                self._registers.vectorize_fully(step, c, size).unroll(x)
