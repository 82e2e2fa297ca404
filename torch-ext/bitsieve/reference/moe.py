"""Plain-torch twins of `bitsieve.moe`."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._checks import moe as checks
from .._checks.moe import Score
from .._formats import Plan
from . import _scores
from ._dtypes import move_exactly, summable
from ._experts import experts_forward

__all__ = ["Plan", "align_block_size", "combine", "dispatch", "experts_forward", "plan", "route"]


def route(
    logits: Tensor,
    k: int,
    *,
    score: Score = "softmax",
    renormalize: bool = True,
    bias: Tensor | None = None,
    num_groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The plain-torch twin of `bitsieve.moe.route`: each token's `k` experts, as `(weights, ids)`.

    Experts rank by the `score` of their `logits` plus any `bias`, within the best `top_groups` of
    `num_groups` groups. The weights are the chosen scores, divided by their sum if `renormalize`,
    times `scale`.
    """
    k, num_groups, top_groups, scale = checks.route(
        logits, k, score, bias, num_groups, top_groups, scale
    )
    logits = logits.to(checks.score_dtype(logits, bias))
    is_nan = logits.isnan()
    scores = _scores.scores(logits.masked_fill(is_nan, -torch.inf), score)
    scores = scores.masked_fill(is_nan, torch.nan)

    merit = (logits if bias is None else scores + bias).detach()
    ids = _best_first(merit)
    if top_groups < num_groups:
        members = merit.unflatten(1, (num_groups, -1))
        counted = 1 if bias is None else 2
        leaders = members.gather(2, _best_first(members)[..., :counted])
        is_rejected = _best_first(leaders.sum(2)).argsort(1) >= top_groups
        # The experts of rejected groups move to the end, and the rest keep their order.
        group = ids // members.shape[2]
        ids = ids.gather(1, is_rejected.gather(1, group).argsort(stable=True))
    ids = ids[:, :k]

    weights = _scores.shares(logits.gather(1, ids), score) if renormalize else scores.gather(1, ids)
    return (weights * scale).float(), ids.int().contiguous()


def _best_first(merit: Tensor) -> Tensor:
    # An ascending sort puts NaN last, but on a GPU only a NaN whose sign bit is clear.
    return (0.0 - merit).masked_fill(merit.isnan(), torch.nan).argsort(stable=True)


def plan(
    ids: Tensor,
    num_experts: int,
    *,
    align: int = 1,
    capacity: int | None = None,
    expert_map: Tensor | None = None,
) -> Plan:
    """The plain-torch twin of `bitsieve.moe.plan`: a stable sort of the entries of `ids` by expert.

    Ids go through any `expert_map` first. Each of the `num_experts` keeps at most `capacity`
    entries, and its rows are padded to a multiple of `align`.
    """
    num_experts, align, capacity, rows = checks.plan(ids, num_experts, align, capacity, expert_map)
    expert = ids.flatten().long()
    if expert_map is not None:
        expert = _look_up(expert_map, expert)
    # A dropped slot gets the id after the last expert's, which sorts last.
    expert = expert.where((expert >= 0) & (expert < num_experts), num_experts)
    expert, slot = expert.sort(stable=True)
    starts = torch.searchsorted(expert, torch.arange(num_experts + 1, device=ids.device))
    counts = starts.diff().clamp(max=capacity)
    padded = (counts + align - 1) // align * align
    offsets = padded.cumsum(0)

    rank = torch.arange(slot.shape[0], device=ids.device) - starts[expert]
    is_kept = (expert < num_experts) & (rank < capacity)
    row = (offsets - padded)[expert.where(is_kept, 0)] + rank
    slot_to_row = torch.empty_like(slot).scatter_(0, slot, row.where(is_kept, -1))
    row_to_slot = slot.new_full((rows + 1,), -1).scatter(0, row.where(is_kept, rows), slot)[:rows]
    return Plan(counts.int(), offsets.int(), row_to_slot.int(), slot_to_row.view(ids.shape).int())


def align_block_size(
    ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Tensor | None = None,
    pad_sorted_ids: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The plain-torch twin of `bitsieve.moe.align_block_size`: vLLM's layout of `ids`.

    Each of the `num_experts` gets whole blocks of `block_size`, labelled through any `expert_map`.
    With `pad_sorted_ids`, the length of the first result is rounded up to whole blocks.
    """
    block_size, num_experts, rows = checks.align_block_size(
        ids, block_size, num_experts, expert_map, pad_sorted_ids
    )
    made = plan(ids, num_experts, align=block_size)
    slots = _look_up(made.row_to_slot, torch.arange(rows, device=ids.device))
    first_rows = torch.arange(0, rows, block_size, dtype=torch.int32, device=ids.device)
    expert = torch.searchsorted(made.offsets, first_rows, right=True)
    if expert_map is not None:
        expert = _look_up(expert_map, expert)
    expert = expert.where((expert >= 0) & (expert < num_experts), -1)
    return slots.where(slots >= 0, ids.numel()).int(), expert.int(), made.offsets[-1:].clone()


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`, with -1 for an index outside the table."""
    size = table.shape[0]
    padded = torch.cat([table.long(), index.new_full((1,), -1)])
    return padded[index.where((index >= 0) & (index < size), size)]


def dispatch(x: Tensor, plan: Plan) -> Tensor:
    """The plain-torch twin of `bitsieve.moe.dispatch`.

    It copies each token of `x` to the rows that `plan` gives it, and zeroes the other rows.
    """
    return _dispatch_by_links(x, *checks.links(plan))


def _dispatch_by_links(x: Tensor, slot_to_row: Tensor, row_to_slot: Tensor) -> Tensor:
    checks.dispatch(x, slot_to_row, row_to_slot)
    token = _if_mutual(row_to_slot, slot_to_row) // max(slot_to_row.shape[1], 1)
    return move_exactly(lambda x: _rows_or_zeros(x, token), x)


def combine(y: Tensor, plan: Plan, weights: Tensor | None = None) -> Tensor:
    """The plain-torch twin of `bitsieve.moe.combine`.

    It sums the rows of `y` that `plan` gives each token, times any `weights`.
    """
    return _combine_by_links(y, weights, *checks.links(plan))


def _combine_by_links(
    y: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor
) -> Tensor:
    checks.combine(y, weights, slot_to_row, row_to_slot)
    slot_to_row = _if_mutual(slot_to_row, row_to_slot)
    rows = _rows_or_zeros(summable(y), slot_to_row)
    if weights is not None:
        rows = rows * weights.where(slot_to_row >= 0, 0).to(rows.real.dtype)[..., None]
    return rows.sum(1).to(y.dtype)


def _if_mutual(there: Tensor, back: Tensor) -> Tensor:
    """Return `there`, one of a plan's two maps, with -1 wherever the other does not lead back."""
    start = torch.arange(there.numel(), device=there.device).view(there.shape)
    return there.where(_look_up(back.flatten(), there.long()) == start, -1)


def _rows_or_zeros(x: Tensor, index: Tensor) -> Tensor:
    index = index.where(index >= 0, x.shape[0])
    padded = nn.functional.pad(x, (0, 0, 0, 1))
    return padded.index_select(0, index.flatten()).view(*index.shape, x.shape[1])
