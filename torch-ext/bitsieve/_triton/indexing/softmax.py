"""The second pass of a softmax over each target's entries, which gives each entry its share.

The first pass is a fold. It gives each target's peak, which is its largest score, and its sum of
`exp(score - peak)`.
"""

from __future__ import annotations

import math

import triton.language as tl
from torch import Tensor

from ..._runtime.launch import Launch, kernel
from ..primitives.layout import dividing_all, narrow
from ..primitives.matrix import Matrix, at_columns, at_rows
from ..primitives.payload import divided, rounded, widened
from ..primitives.rows import lanes_up_to, matrix_tiles
from .runs import store_rows
from .tuning import Shares
from .walk import load_index

_NO_PEAK = tl.constexpr(-math.inf)


def bind_shares(scores: Tensor, index: Tensor, size: int) -> Launch:
    """Return `launch(sizes, scores, index, peaks, sums, out)`, for a contiguous or 1-D index."""
    n, width = index.numel(), math.prod(scores.shape[index.ndim :])
    matrix = Matrix.cut(scores.shape, scores.stride(), index.ndim)
    columns = lanes_up_to(Shares.TILE, width)
    return _shares.bind(
        matrix_tiles(n, width, Shares.TILE // columns, columns),
        n=n,
        size=size,
        width=width,
        index_stride=1 if index.is_contiguous() else index.stride(0),
        score_rows=matrix.row_layout,
        score_columns=matrix.column_layout,
        SCORE_FACTOR=matrix.factor,
        FACTOR=dividing_all(8, width),
        ROWS=Shares.TILE // columns,
        COLUMNS=columns,
    )


@kernel(pointers=5, unspecialized="n size width")
def _shares(
    scores_ptr: tl.tensor,
    index_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    index_stride: tl.tensor,
    score_rows: tl.tuple,
    score_columns: tl.tuple,
    SCORE_FACTOR: tl.constexpr,
    FACTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Peak and sum are kept apart: as one logsumexp, a large peak would round the sum off."""
    across = tl.cdiv(width, COLUMNS)
    entry = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = narrow(tl.program_id(0) % across, width) * COLUMNS + tl.arange(0, COLUMNS)
    exists = entry < n
    target, is_kept = load_index(index_ptr + entry * index_stride, exists, size)

    scores_ptr, in_row = at_columns(scores_ptr, column, width, score_columns, SCORE_FACTOR)
    scores_ptr += at_rows(narrow(entry, n), score_rows, SCORE_FACTOR)
    score = widened(tl.load(scores_ptr, in_row & exists[None, :], 0))
    peaks_ptr, in_row = at_columns(peaks_ptr, column, width, (1,), FACTOR)
    sums_ptr, _ = at_columns(sums_ptr, column, width, (1,), FACTOR)
    row, wanted = at_rows(target, (width,), FACTOR), in_row & is_kept[None, :]
    peak, total = tl.load(peaks_ptr + row, wanted, _NO_PEAK), tl.load(sums_ptr + row, wanted, 1)

    # As in torch's softmax, a peak of inf makes all of its target's shares NaN.
    share = divided(tl.exp(score - peak), total) + (peak - peak)
    share = rounded(tl.where(peak == _NO_PEAK, 0, share), out_ptr)
    store_rows(out_ptr, share, entry, exists, column, width, (width,), (1,), FACTOR)
