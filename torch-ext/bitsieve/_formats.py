"""Layouts that users' saved files hold. Changing one would need a way to convert those files."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

# Ranked bits split a mask into groups of this many flags, so a rank within a group fits in int16.
GROUP = 16384


def ranked_length(groups: int) -> int:
    """Return how many int64s hold the ranked bits of this many groups.

    Every 32 flags take a 4-byte word and a 2-byte rank. Each group also has one int64 for its
    start, and one more at the end holds the count of true flags.
    """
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
