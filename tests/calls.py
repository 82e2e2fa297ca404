"""One call of every function, for the tests of what must hold for them all."""

import torch

from .helpers import gradients, randint, randn, random_mask


class _Experts:
    has_gate = has_bias = is_transposed = False
    act_fn, named_parameters = staticmethod(torch.relu), staticmethod(list)

    def __init__(self, weight):
        self.up_proj = self.down_proj = weight


def _experts_forward(bitsieve, x, mask, index, dtype=torch.bfloat16):
    module = _Experts(x[:4, :, None].expand(-1, -1, 4).to(dtype))
    return bitsieve.moe.experts_forward(module, x, index[:, :2] - 1, x[:, :2])


def _along_a_dim(bitsieve, x, mask, index):
    columns = bitsieve.Selection(mask[0])
    return columns.put_(x + index, 2 * columns.take(x, size=4, dim=1), dim=-1)


def _mean_of_taken(bitsieve, x, mask, index):
    groups = bitsieve.Index(index[0, :2] - 1, 3)
    table = x[:, :3].t()
    return groups.reduce(groups.take(table, fill_value=2), "mean") + groups.counts[:, None]


def _edges(bitsieve, x, index):
    """Each node has a few edges, since the reference's atomics would round long sums apart."""
    node = torch.arange(x.shape[0], device=x.device)
    return bitsieve.Edges(node + index[:, 0] - 2, node + index[:, 1] - 1, x.shape[0])


def _largest_messages(bitsieve, x, mask, index):
    return _edges(bitsieve, x, index).aggregate(x[:, :2], x[:, 3], "amax")


def _attention(bitsieve, x, mask, index):
    edges, heads = _edges(bitsieve, x, index), x.unflatten(1, (2, 2))
    return edges.aggregate(heads, edges.receivers.softmax(edges.dot(heads, heads)))


def _largest_of_segments(bitsieve, x, mask, index):
    return bitsieve.Index.from_offsets(index[0].sort().values, 4).reduce(x.t(), "amax")


def _scatter_min(bitsieve, x, mask, index):
    """The reference has no such layer, but an `Index` that finds the same positions."""
    if hasattr(bitsieve, "torch_scatter"):
        return bitsieve.torch_scatter.scatter_min(x, index[:, 0], 0, dim_size=4)[0]
    return bitsieve.gather(x, 0, bitsieve.Index(index[:, 0], 4).argmin(x), fill_value=0)


# Each takes the package, data [rows, 4], a mask of that shape and indices below 4.
DIFFERENTIABLE = {
    "compaction": lambda b, x, m, i: b.compaction(x, i, m, fill_value=0.5)[0],
    "gather": lambda b, x, m, i: b.gather(x, 1, i),
    "gather_fill": lambda b, x, m, i: b.gather(x, 1, i - 1, fill_value=2),
    "index_select": lambda b, x, m, i: b.index_select(x, 1, i[0]),
    # One addend a target, so that no order of additions shows.
    "add": lambda b, x, m, i: b.index_add(
        b.scatter_add(x, 1, i[:, :1], x), 1, i[0, :1], x[:, :1], alpha=2
    ),
    "add_in_place": lambda b, x, m, i: b.index_add_(
        b.scatter_add_(x + i, 1, i.argsort(stable=True), x), 1, i[0, :1], x[:, :1]
    ),
    "index_take": lambda b, x, m, i: b.Index(i[:2].t() - 1, 4).take(x.t()),
    "index_mean": _mean_of_taken,
    "index_amax": lambda b, x, m, i: b.Index(i - 1, 4).reduce(x, "amax"),
    "segments": _largest_of_segments,
    "scatter_min": _scatter_min,
    "edges_amax": _largest_messages,
    "masked_select": lambda b, x, m, i: b.masked_select(x, m),
    "masked_select_rows": lambda b, x, m, i: b.masked_select(x, m[:, :1]),
    "masked_select_columns": lambda b, x, m, i: b.masked_select(x, m[0]),
    "masked_select_static": lambda b, x, m, i: b.masked_select_static(x, m, size=3)[0],
    "masked_scatter": lambda b, x, m, i: b.masked_scatter(x, m, 2 * x),
    "take": lambda b, x, m, i: b.Selection(m[:, 0]).take(x),
    "take_static": lambda b, x, m, i: b.Selection(m[:, 0]).take(x, size=5, fill_value=1),
    "put": lambda b, x, m, i: b.Selection(m[:, 0]).put(x, 2 * x),
    "along_a_dim": _along_a_dim,
    "scatter_in_place": lambda b, x, m, i: b.masked_scatter_(x + i, m, x),
    "compact": lambda b, x, m, i: b.Selection(m).compact(x, size=3, fill_value=2, side="right"),
    "topk": lambda b, x, m, i: b.topk(x, 3).values,
    "topk_masked": lambda b, x, m, i: b.topk(x, 3, bitmask=m).values.clamp(min=-9),
    "dispatch": lambda b, x, m, i: b.moe.dispatch(x, b.moe.plan(i[:, :2], 3, align=2)),
    "combine": lambda b, x, m, i: b.moe.combine(x, b.moe.plan(i[:, :1], 3), x[:, :1]),
}
DISCRETE = {
    "bits": lambda b, x, m, i: b.unpack_bits(b.pack_bits(m), 3),
    "count": lambda b, x, m, i: b.masked_select_static(x, m[:, :1])[1] + b.Selection(m).count,
    "nonzero": lambda b, x, m, i: b.nonzero(x * m),
    "nonzero_tuple": lambda b, x, m, i: b.nonzero(m, as_tuple=True),
    "nonzero_static": lambda b, x, m, i: b.nonzero_static(m, size=9),
    "indices": lambda b, x, m, i: b.Selection(m).indices(),
    "row_counts": lambda b, x, m, i: ((rows := b.Selection(m)).counts, rows.offsets),
    "route": lambda b, x, m, i: b.moe.route(x, 2, num_groups=2)[1],
    "plan": lambda b, x, m, i: tuple(b.moe.plan(i, 3, align=4, capacity=20)),
    "plan_mapped": lambda b, x, m, i: tuple(b.moe.plan(i, 2, expert_map=i[0] - 1)),
    "align_block_size": lambda b, x, m, i: b.moe.align_block_size(i, 8, 4, i[0] - 1),
}
CALLS = {**DIFFERENTIABLE, **DISCRETE}
# These round otherwise than their references, but always in the same way.
ROUNDING = {
    "route_weights": lambda b, x, m, i: b.moe.route(x, 2, score="sigmoid")[0],
    "attention": _attention,
    "experts_forward": _experts_forward,
}
EVERY, TRAINABLE = CALLS | ROUNDING, DIFFERENTIABLE | ROUNDING
# These use only the operators of other calls.
VARIATIONS = {
    *("gather_fill", "index_select", "add_in_place", "masked_select_rows", "masked_select_columns"),
    *("take", "take_static", "put", "scatter_in_place", "count", "nonzero_tuple", "indices"),
    *("index_take", "segments", "edges_amax", "route", "plan_mapped", "topk"),
}
WAITING = {
    *("masked_select", "masked_select_rows", "masked_select_columns"),
    "take",
    "nonzero",
    "nonzero_tuple",
    "indices",
}


def operands(rows, dtype=torch.float32):
    return randn(rows, 4, dtype=dtype), random_mask(rows, 4, density=0.6), randint(0, 4, rows, 4)


def both_ways(package, name, x, *rest):
    def call(x):
        return EVERY[name](package, x, *rest)

    return (call(x), gradients(call, x)) if name in TRAINABLE else call(x)
