"""The experts layer in plain torch, with a row for each slot, in the order of the slots."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._checks import experts as checks
from .._checks.sizes import least
from .._internals import is_observed
from .._transformers import Linear, parts_of


def experts_forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """The plain-torch twin of `bitsieve.moe.experts_forward`.

    It runs each token of `hidden_states` through the experts of `module` that `top_k_index` names,
    and sums their outputs times `top_k_weights`.
    """
    up, activation, down, norm = parts_of(module, hidden_states, top_k_index, top_k_weights)
    dtype, (tokens, k) = checks.product_dtype(hidden_states, up.matrices), top_k_index.shape
    expert, experts = top_k_index.flatten().long(), up.matrices.shape[0]
    is_kept = (expert >= 0) & (expert < experts)
    expert = expert.where(is_kept, experts)

    rows = hidden_states.to(dtype)[:, None].expand(-1, k, -1).flatten(0, 1)
    activated = activation(by_expert(rows, expert, up))
    checks.activated(activated, rows)
    rows = by_expert(activated.to(dtype), expert, down)
    if norm is not None:
        # Ones stay finite inside a norm, even one with no epsilon, and so do their gradients.
        rows = norm(rows.where(is_kept[:, None], 1), expert.where(is_kept, 0))

    weights = top_k_weights.flatten().where(is_kept, 0).float()
    terms = rows.where(is_kept[:, None], 0).float() * weights[:, None]
    return terms.unflatten(0, (tokens, k)).sum(1).to(rows.dtype).to(hidden_states.dtype)


def by_expert(rows: Tensor, expert: Tensor, linear: Linear) -> Tensor:
    """Apply each row's expert to it. A row whose id is the number of experts gives zeros."""
    matrices, bias, transpose = linear
    checks.product(rows, matrices, bias, transpose, is_gated=False)
    matrices = (matrices if transpose else matrices.mT).to(rows.dtype)
    bias = rows.new_zeros(matrices.shape[:2]) if bias is None else bias.to(rows.dtype)
    expert, order = expert.sort(stable=True)
    can_read_counts = rows.is_cpu and not (torch.compiler.is_compiling() or is_observed())
    products = (_in_a_loop if can_read_counts else _in_blocks)(rows[order], expert, matrices, bias)
    return products[order.argsort()]


def _in_a_loop(rows: Tensor, expert: Tensor, matrices: Tensor, bias: Tensor) -> Tensor:
    *groups, dropped = rows.split(expert.bincount(minlength=len(matrices) + 1).tolist())
    zeros = dropped.new_zeros(len(dropped), bias.shape[1])
    return torch.cat([*map(functional.linear, groups, matrices, bias), zeros])


def _in_blocks(rows: Tensor, expert: Tensor, matrices: Tensor, bias: Tensor) -> Tensor:
    """Multiply sorted rows with no size that depends on the ids, for tracers, `vmap` and GPUs.

    Each expert's rows fill blocks of about the average number of rows for an expert. So there are
    at most twice as many blocks as experts, and each block can have its own copy of its matrix.
    """
    count, experts = rows.shape[0], matrices.shape[0]
    size, blocks = count // experts + 2, least(count, 2 * experts)
    rank = torch.arange(count, device=rows.device) - torch.searchsorted(expert, expert)
    place = rank % size
    block, is_kept = (place == 0).cumsum(0) - 1, expert[:, None] < experts
    owner = expert.new_zeros(blocks).scatter(0, block, expert.clamp(max=experts - 1))
    padded = rows.new_zeros(blocks, size, rows.shape[1])
    padded = padded.index_put((block, place), rows.where(is_kept, 0))
    products = torch.baddbmm(bias[owner][:, None], padded, matrices[owner].mT)
    return products[block, place].where(is_kept, 0)
