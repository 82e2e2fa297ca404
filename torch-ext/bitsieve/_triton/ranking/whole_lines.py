"""The best k of lines that fit one program, which holds their keys in registers."""

from __future__ import annotations

import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.rows import lanes_up_to, matrix_tiles, tiles
from .keys import key_of
from .lines import Lines, allowed_words, by_thread, first_line, load_pieces
from .order import best_first
from .places import Result, find_columns, load_chosen, store_result, with_first_ties, worst_bits
from .slices import sift, top_bits, unshared, wants_more
from .tuning import WholeLines


def fits(lines: Lines) -> bool:
    return lines.candidates <= WholeLines.LONGEST[lines.dtype.itemsize]


def can_order(lines: Lines, k: int) -> bool:
    """Whether this kernel can sort its result as quickly as a separate launch would."""
    tile_lines, _, warps = _shape(lines)
    return k * tile_lines <= WholeLines.ORDERED_EACH * 32 * warps


def bind_whole_lines(lines: Lines, result: Result, orders: bool) -> Launch:
    """Return `launch(x, groups, mask, values, indices)`.

    With `orders`, the best come first. Otherwise the results are in order of index.
    """
    tile_lines, words, warps = _shape(lines)
    places = lanes_up_to(max(WholeLines.PLACES_EACH * 32 * warps // tile_lines, 1), result.k)
    return _choose_in_lines.bind(
        matrix_tiles(lines.number, 1, tile_lines, 1),
        warps,
        lines.registers,
        **lines.reading(tile_lines, words),
        k=result.k,
        result_layout=result.layout,
        result_stride=result.stride,
        worst=worst_bits(lines),
        PLACES=places,
        ORDERS=orders,
        PAIRS=tile_lines == 1 and warps > 1,
    )


def _shape(lines: Lines) -> tuple[int, int, int]:
    """A tile's lines, the words of each, and its warps."""
    words = lanes_up_to(WholeLines.LONGEST[lines.dtype.itemsize] // 32, tiles(lines.candidates, 32))
    tile_lines = max(32 // words, 1)
    if lines.lie_across:
        tile_lines = max(tile_lines, min(WholeLines.LINES_ACROSS, WholeLines.WORDS_ACROSS // words))
    warps = tile_lines * words // 32
    if lines.number >= WholeLines.MANY_LINES:
        warps = max(warps // WholeLines.WORDS_EACH[lines.dtype.itemsize], 1)
    return tile_lines, words, min(warps, WholeLines.MOST_WARPS)


@kernel(pointers=5, unspecialized="lines length groups mask_words k worst")
def _choose_in_lines(
    x_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    mask_strides: tl.tuple,
    mask_words: tl.tensor,
    k: tl.tensor,
    result_layout: tl.tuple,
    result_stride: tl.tensor,
    worst: tl.tensor,
    TILE: tl.constexpr,
    PLACES: tl.constexpr,
    ORDERS: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    BITS: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    first = first_line(lines, TILE)
    values, allowed = load_pieces(
        x_ptr, groups_ptr, mask_ptr, line_layout, stride, lines, length, groups,
        mask_strides, mask_words, first, 0, TILE,
    )  # fmt: skip
    keys, tied = by_thread(key_of(values, TILE.largest), TILE), allowed_words(allowed, TILE)

    wanted = k
    if TILE.lines > 1:
        wanted = tl.where(first + tl.arange(0, TILE.lines)[:, None] < lines, k, 0)
    chosen, tied, wanted = sift(top_bits(keys, BITS), tl.zeros_like(tied), tied, wanted, PAIRS)
    if BITS == 64 and wants_more(wanted):
        chosen, tied, wanted = sift(keys.to(tl.uint32), chosen, tied, wanted, PAIRS)
    chosen, starts = with_first_ties(unshared(chosen, TILE.team), unshared(tied, TILE.team), wanted)

    lane = tl.arange(0, TILE.lines * PLACES)
    line, done = first + lane // PLACES, 0
    while done < k:
        place = done + lane % PLACES
        inside = (line < lines) & (place < k)
        column, found = find_columns(chosen, starts, lane // PLACES, place)
        value, index = load_chosen(
            x_ptr, groups_ptr, line_layout, stride, length, groups, worst,
            line, column, found & inside, TILE.group,
        )  # fmt: skip
        if ORDERS:
            value, index = best_first(value, index, PLACES, TILE.largest)
        store_result(
            values_ptr, indices_ptr, result_layout, result_stride, line, place, value, index, inside
        )
        done += PLACES
