"""Attention statistics over a tile, in Halide."""

import halide as hl

from .registers import Registers, c, fix_shape, group, lane, panel, pixel, x, y


def build_statistics(
    tile: hl.Func, first: int, width: int, heads: int, registers: Registers
) -> list[hl.Func]:
    """Each head's QKᵀ, and the squared norms, for the queries and keys from position `first` of `tile`.

    Each row is summed by itself first, for accuracy.
    """
    x_dim, y_dim = (tile.output_buffers()[0].dim(axis) for axis in (1, 2))
    columns, rows = (hl.RDom([(axis.min(), axis.extent())]) for axis in (x_dim, y_dim))
    depth, head = width // heads, hl.Var()
    keys, max_count = registers.get_tile(depth)
    queries = next(count for count in range(max_count, 0, -1) if depth % count == 0)

    def read_output(index: int, channel: hl.Expr) -> hl.Expr:
        return tile[channel, columns.x, y][first + index]

    row, gram = hl.Func("row"), hl.Func("products")
    row[c, x, head, y] = gram[c, x, head] = hl.f32(0)
    row[c, x, head, y] += read_output(0, head * depth + x) * read_output(1, head * depth + c)
    gram[c, x, head] += row[c, x, head, rows.x]
    gram.bound(c, 0, depth).bound(x, 0, depth).bound(head, 0, heads)
    adding = gram.update().split(c, panel, lane, keys).split(x, group, pixel, queries)
    registers.vectorize_fully(adding.reorder(lane, pixel, group, panel, head, rows.x), lane, keys).unroll(
        pixel
    )
    row.compute_at(gram, group).store_in(hl.MemoryType.Register)
    for step in row, row.update().reorder(c, x, columns.x):
        registers.vectorize_fully(step, c, keys).unroll(x)
    fix_shape(gram.output_buffer(), depth, depth, heads)

    channels = registers.get_tile(width).channels
    squares, norms = hl.Func("squares"), hl.Func("norms")
    squares[c, y] = norms[c] = hl.f32(0), hl.f32(0)
    squares[c, y] = tuple(squares[c, y][i] + read_output(i, c) * read_output(i, c) for i in range(2))
    norms[c] = tuple(norms[c][i] + squares[c, rows.x][i] for i in range(2))
    norms.bound(c, 0, width)
    registers.vectorize_fully(
        norms.update().split(c, panel, lane, channels).reorder(lane, panel, rows.x), lane, channels
    )
    squares.compute_at(norms, panel).store_in(hl.MemoryType.Register)
    for step in squares, squares.update().reorder(c, columns.x):
        registers.vectorize_fully(step, c, channels)
    fix_shape(norms.output_buffers()[0], width)
    # Reading a row for its norms brings it into the cache for the Gram matrix.
    gram.compute_with(norms, hl.Var.outermost())
    gram.update().compute_with(norms.update(), rows.x)
    return [gram, norms]
