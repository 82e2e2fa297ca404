"""Layouts that users' files hold. None of this can change without a migration."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

# The flags in a group of ranked bits. A rank within a group fits in int16.
GROUP = 16384


def ranked_length(groups: int) -> int:
    """The int64s of ranked bits: each group's words, their ranks and its start, then the count."""
    return groups * (GROUP // 32 * (4 + 2) // 8 + 1) + 1


class Plan(NamedTuple):
    """The order in which a mixture's E experts get their tokens, as `moe.plan` returns it.

    Each of T tokens has k choices, and slot `t * k + j` is token t's j-th. A row is a position in
    the buffer that is sorted by expert. All four fields are int32 tensors. You may edit a plan or
    build your own: `dispatch` and `combine` count a slot only where the two maps agree.

    Attributes:
        counts: `[E]`, how many slots each expert keeps.
        offsets: `[E]`, where each expert's rows end, padding included. This is the `offs` that
            `torch.nn.functional.grouped_mm` takes.
        row_to_slot: `[rows]`, the slot in each row, or -1 for padding and unused rows.
        slot_to_row: `[T, k]`, the row of each slot, or -1 for a dropped slot.
    """

    counts: Tensor
    offsets: Tensor
    row_to_slot: Tensor
    slot_to_row: Tensor
