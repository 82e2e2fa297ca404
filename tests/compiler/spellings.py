"""The ways in which programs write a pick, a product and a reduction by index.

Each takes tensors whose entries or nodes lie along `dim`.
"""

import torch
from torch.nn import functional


def along(vector, like, dim):
    return vector.view([-1 if d == dim else 1 for d in range(like.ndim)])


def expanded(ids, like, dim):
    return along(ids, like, dim).expand([-1 if d == dim else n for d, n in enumerate(like.shape)])


def repeated(ids, like, dim):
    return along(ids, like, dim).repeat([1 if d == dim else n for d, n in enumerate(like.shape)])


def _subscript(x, dim, ids):
    return x[:, ids] if dim else x[ids]


def _embedding(x, dim, ids):
    rows = x.movedim(dim, 0)
    picked = functional.embedding(ids, rows.reshape(len(rows), -1))
    return picked.view(-1, *rows.shape[1:]).movedim(0, dim)


def _reshaped(x, dim, ids):
    flat = x.unsqueeze(-1).flatten(dim + 1).index_select(dim, ids)
    return flat.reshape(*x.shape[:dim], -1, *x.shape[dim + 1 :])


def _by_column(x, dim, ids):
    index = expanded(ids.long(), x, dim)
    shifts = torch.arange(index.numel(), device=x.device).view(index.shape)
    return x.gather(dim, (index + shifts) % x.shape[dim])


PICKS = {
    "subscript": _subscript,
    "negative subscript": lambda x, dim, ids: _subscript(x, dim, ids - x.shape[dim]),
    "index_select": lambda x, dim, ids: x.index_select(dim - x.ndim, ids),
    "expanded gather": lambda x, dim, ids: x.gather(dim, expanded(ids.long(), x, dim)),
    "repeated gather": lambda x, dim, ids: x.gather(dim, repeated(ids.long(), x, dim)),
    "embedding": _embedding,
    "reshaped": _reshaped,
}

NEAR_PICKS = {
    "an id for each element": _by_column,
    "flipped": lambda x, dim, ids: x.index_select(dim, ids).flip(dim),
    "rolled": lambda x, dim, ids: x.index_select(dim, ids).roll(1, -1),
    "rounded": lambda x, dim, ids: (x / 4).index_select(dim, ids).int().to(x.dtype),
    "shuffled": lambda x, dim, ids: (
        (rows := x.index_select(dim, ids)).transpose(0, -1).reshape(rows.shape)
    ),
}

# Each takes the picked rows, a weight for each entry that broadcasts to them, and a whole one.
PRODUCTS = {
    "none": lambda rows, w, whole: rows,
    "weight first": lambda rows, w, whole: w * rows,
    "weight last": lambda rows, w, whole: rows * w,
    "expanded weight": lambda rows, w, whole: rows * w.expand_as(rows),
    "whole weight": lambda rows, w, whole: whole * rows,
    "two weights": lambda rows, w, whole: w * rows * (w + 1),
    "numbers": lambda rows, w, whole: -(rows * w) * 3 / 2,
    "float32 weight": lambda rows, w, whole: rows * w.float(),
    "cast rows": lambda rows, w, whole: rows.float() * w,
    "flags": lambda rows, w, whole: rows * (w > 0),
    "masked": lambda rows, w, whole: (rows * w).masked_fill(w > 1, 0),
}

NEAR_PRODUCTS = {
    "added": lambda rows, w, whole: rows + w,
    "activated": lambda rows, w, whole: (rows * w).relu(),
    "divided": lambda rows, w, whole: rows / 2 ** w.detach(),
    "floored": lambda rows, w, whole: rows.div(2, rounding_mode="floor") * w,
    "squared": lambda rows, w, whole: rows * rows,
    "filled": lambda rows, w, whole: rows.masked_fill(w > 0, 1),
    "masked by element": lambda rows, w, whole: rows.masked_fill(whole > 0, 0),
    "masked, then weighed": lambda rows, w, whole: rows.masked_fill(w > 1, 0) * w,
    "no pick": lambda rows, w, whole: whole * w,
    "ones": lambda rows, w, whole: torch.ones_like(rows),
}


def _put(base, dim, ids, rows, accumulate=True):
    moved = base.movedim(dim, 0).contiguous().index_put((ids,), rows.movedim(dim, 0), accumulate)
    return moved.movedim(0, dim)


def _scatter_reduce(op, include_self):
    return lambda base, dim, ids, rows: base.scatter_reduce(
        dim, expanded(ids.long(), rows, dim), rows, op, include_self=include_self
    )


SUMS = {
    "index_add": lambda base, dim, ids, rows: base.index_add(dim, ids, rows),
    "index_add_": lambda base, dim, ids, rows: (base.contiguous() * 1).index_add_(
        dim - base.ndim, ids, rows
    ),
    "alpha": lambda base, dim, ids, rows: base.index_add(dim, ids, rows, alpha=-0.5),
    "scatter_add": lambda base, dim, ids, rows: base.scatter_add(
        dim, expanded(ids.long(), rows, dim), rows
    ),
    "repeated scatter_add": lambda base, dim, ids, rows: base.scatter_add(
        dim - base.ndim, repeated(ids.long(), rows, dim), rows
    ),
    "put": _put,
    "negative put": lambda base, dim, ids, rows: _put(base, dim, ids - base.shape[dim], rows),
}

REDUCTIONS = {
    **{
        f"{op}, {'with' if include_self else 'without'} the base": _scatter_reduce(op, include_self)
        for op in ("sum", "mean", "amax", "amin")
        for include_self in (True, False)
    },
    "index_reduce": lambda base, dim, ids, rows: base.index_reduce(dim, ids.long(), rows, "amax"),
}


def _into_a_corner(base, dim, ids, rows):
    corner = rows[tuple(slice(None if d == dim else 1) for d in range(rows.ndim))]
    return base.scatter_add(dim, expanded(ids.long(), corner, dim), rows.detach())


NEAR_REDUCTIONS = {
    "a smaller index": _into_a_corner,
    "fewer ids": lambda base, dim, ids, rows: base.scatter_add(
        dim, expanded(ids[2:].long(), rows, dim), rows.detach()
    ),
    "a put that overwrites": lambda base, dim, ids, rows: _put(
        base, dim, torch.arange(2, device=ids.device), rows.narrow(dim, 0, 2), accumulate=False
    ),
    "one row for all": lambda base, dim, ids, rows: _put(base, dim, ids, rows.narrow(dim, 0, 1)),
    "a product": lambda base, dim, ids, rows: base.scatter_reduce(
        dim, expanded(ids.long(), rows, dim), rows.detach().sign(), "prod"
    ).detach(),
}

BASES = {
    "zeros": lambda base: base.new_zeros(base.shape),
    "given": lambda base: base,
    "ones": torch.ones_like,
    "transposed": lambda base: base.transpose(0, -1).contiguous().transpose(0, -1) * 2,
}

NEVER_DETERMINISTIC = REDUCTIONS["index_reduce"], NEAR_REDUCTIONS["a product"]
