"""Which of a graph's nodes a kernel stores, and how many rows of each.

A *stage* is a row of features that is stored. The steps between stages stay in registers. Each stage keeps
only the rows that a later convolution still reads, so a whole pass runs in the processor's cache.
"""

from collections import defaultdict

from .tracing import CONVOLUTIONS, REDUCTIONS, Graph, Node

_NEVER_STORED = ("input", "vector", "number", "slice")
# Where the first operand is zero, so are these.
_KEEPS_ZERO = ("multiply", "round", "matmul")


class Stages:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self._readers: dict[int, list[Node]] = defaultdict(list)
        # As the tile's row y is computed, a node is read from row y + oldest to row y + radius.
        self.radii, self._oldest = dict.fromkeys(graph.outputs, 0), dict.fromkeys(graph.outputs, 0)
        for index, node in reversed(list(enumerate(self.nodes))):
            for operand in node.operands if index in self.radii else ():
                self._readers[operand].append(node)
                first, last = self.radii[index] - node.radius, self.radii[index] + node.radius
                self._oldest[operand] = min(self._oldest.get(operand, first), first)
                self.radii[operand] = max(self.radii.get(operand, last), last)

        self.stored: list[int] = []
        for index in sorted(self.radii):
            if index in graph.outputs or self._must_store(index):
                self.stored.append(index)
        padded = [index for index in self.stored if any(reader.radius for reader in self._readers[index])]
        self.zero_outside = set(map(self._find_earliest_zero, padded))
        """The stages that are set to zero outside the image, for a convolution's padding."""

    def count_rows(self, index: int) -> int:
        return self.radii[index] - self._oldest[index] + 1

    def _must_store(self, index: int) -> bool:
        node, readers = self.nodes[index], self._readers[index]
        if any(reader.op_type in CONVOLUTIONS for reader in readers):
            return True
        if node.op_type in _NEVER_STORED:
            return False
        # GELU's constants and the weights of two depthwise convolutions would not fit in the registers.
        if len(readers) > 1 or node.op_type in (*REDUCTIONS, "gelu") or readers[0].op_type == "slice":
            return True
        if readers[0].op_type in REDUCTIONS:
            return self._contains_matmul(index)
        return readers[0].width != node.width

    def _contains_matmul(self, index: int) -> bool:
        node = self.nodes[index]
        return index not in self.stored and (
            node.op_type == "matmul" or any(map(self._contains_matmul, node.operands))
        )

    def _find_earliest_zero(self, index: int) -> int:
        """The first stage whose zeros would carry through to this one. Several often share it."""
        stage = index
        while self.nodes[index].op_type in _KEEPS_ZERO and not self.nodes[index].radius:
            index = self.nodes[index].operands[0]
            if index in self.stored and self.nodes[index].op_type not in REDUCTIONS:
                stage = index
        return stage
