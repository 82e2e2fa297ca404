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
    """Slots sorted by expert, in int32 tensors. Slot `t * k + j` is token t's j-th choice.

    Attributes:
        counts: `[E]`, the slots kept for each expert.
        offsets: `[E]`, the end of each expert's rows, padding included: `grouped_mm`'s `offs`.
        row_to_slot: `[rows]`, with -1 for padding and unused rows.
        slot_to_row: `[T, k]`, with -1 for a dropped slot.
    """

    counts: Tensor
    offsets: Tensor
    row_to_slot: Tensor
    slot_to_row: Tensor
