"""Tile sizes and thresholds of the mixture of experts. `_triton.tuning` has the conventions."""

import math
from typing import Final, NamedTuple

from ..tuning import Tiling


class Routing:
    """For `route`. Its benchmark cases are `moe routing`. A tile counts logits."""

    # Up to `FEW_LOGITS` logits, the smaller tile `FEW` spreads the work over the whole GPU.
    MANY, FEW, FEW_LOGITS = Tiling(1024, warps=1), Tiling(512, warps=1), 1 << 20
    # Up to this many tokens, each has a warp to itself.
    SINGLY = 1024


class Planning:
    """For `plan`. Its benchmark cases are `moe routing` and `moe blocks`. A tile counts slots."""

    # Up to `ALONE` slots, one program makes the whole plan.
    ALONE, ALONE_LANES_PER_WARP = 512, 64
    # Beyond that, programs take the tile `SHORT` up to `SHORT_SLOTS` slots, and then `LONG`.
    LONG, SHORT, SHORT_SLOTS = Tiling(512), Tiling(256), 1 << 14
    # If the table of the blocks' counts has more entries than this, a launch of its own sums it.
    SCAN_ABOVE = 1 << 14
    # How many counts are summed, rows are cleared and blocks are labelled at once.
    SUM_TILE, CLEAR_TILE, LABEL_TILE = 8192, 512, 128


class Moving:
    """For moving tokens. Its benchmark cases are `moe dispatch` and `moe combine`."""

    DISPATCH_BYTES, DISPATCH_WARPS = 2048, 1
    COMBINE, DOTS = Tiling(1024, warps=2), Tiling(512, warps=1)
    # Registers limit how many of a token's choices are in flight at once: `BATCH_LINKS` in
    # dispatch, and in combine as many as take `BATCH_BYTES` for each column.
    BATCH_LINKS, BATCH_BYTES = 2, 32


class Gating:
    """The tile of SwiGLU's own kernels. Its benchmark cases are `moe layer training`."""

    ROWS, COLUMNS = 4, 256


class ProductTile(NamedTuple):
    """A program's part of a product: `rows` by `columns` of the result, on `warps` warps.

    Attributes:
        step: how much of the depth, the dim that is summed over, is multiplied at once. In exact
            float32 it sets the order of additions, so all of `Product`'s float32 tiles share it.
        stages: how many loads are in flight together. Each load has `unroll` steps.
        group: how many blocks of rows go through the columns together, to share L2.
        halves: whether an expert's last block takes half as many rows, if those are enough.
        turns: how many tiles of a matrix's gradient one program takes, one after another.
        registers: a cap for each thread, set where a few more would fit one program fewer on an SM.
    """

    rows: int
    columns: int
    step: int
    stages: int
    unroll: int = 1
    group: int = 1
    warps: int = 4
    halves: bool = False
    turns: int = 1
    registers: int | None = None


# The tile for TF32 operands that are not contiguous along the depth. An H100's instruction for four
# warps reads those slowly. With two warps, Triton uses the older one, which reads any layout.
TF32_ACROSS = ProductTile(rows=64, columns=128, step=16, stages=4, warps=2)


class OtherGPUs:
    """Tiles for GPUs other than Hopper. They are not measured, but chosen so that none spills.

    The A100 and the RTX cards hold a product's operands in registers. The B200 has room for only
    512 columns of sums, and in float32 each column of a tile takes up to six of them.
    """

    FLOAT32 = ProductTile(rows=64, columns=64, step=32, stages=3)
    TURING = ProductTile(rows=64, columns=64, step=16, stages=2, warps=8, registers=255)
    # A tile with at least this many results gets eight warps.
    EIGHT_WARPS = 128 * 128
    REGISTERS = 255


class Product:
    """For the rows' product. Its benchmark cases are `moe inference` and `moe layer`."""

    # Up to this many slots, a program finds its block among the ids, with no plan.
    FEW_SLOTS = 128
    # How many experts a program tests at once, when it searches for the one that owns its block.
    PROBES = 128
    # The outer key is an element's bytes. A tile serves up to its key's rows for an average expert.
    TILES: Final = {
        2: {
            12: ProductTile(rows=16, columns=64, step=128, stages=3),
            24: ProductTile(rows=32, columns=128, step=128, stages=3),
            44: ProductTile(rows=64, columns=64, step=128, stages=3),
            80: ProductTile(rows=128, columns=128, step=64, stages=3, warps=8),
            math.inf: ProductTile(
                rows=128, columns=256, step=64, stages=4, group=8, warps=8, halves=True
            ),
        },
        4: {
            12: ProductTile(rows=16, columns=64, step=32, stages=3, unroll=4),
            96: ProductTile(rows=64, columns=64, step=32, stages=3),
            math.inf: ProductTile(rows=128, columns=128, step=32, stages=3, warps=8),
        },
    }
    # A product of few rows that is deeper than `DEEP` has few programs for the bytes that it reads.
    # Each must then keep more loads in flight.
    DEEP, DEEP_STAGES = 2048, 5
    # Three products in TF32, or six in bf16, are as exact as one in float32. The key is whether a
    # matrix is `[out, in]`: the tensor cores read TF32 quickly only along the depth.
    FLOAT32_METHODS: Final = {True: "tf32x3", False: "bf16x6"}
    SUM_TILE = 512


class Outer:
    """For the matrices' gradient. Its benchmark cases are `moe layer training`.

    `TILES` has the same keys as `Product.TILES`: an element's bytes, and then an expert's rows.
    """

    # With few rows to add up, several programs must share an SM, so that some store while others
    # multiply.
    TILES: Final = {
        2: {
            128: ProductTile(rows=64, columns=128, step=32, stages=3, turns=4),
            768: ProductTile(rows=128, columns=128, step=32, stages=4, registers=168),
            math.inf: ProductTile(rows=128, columns=256, step=64, stages=4, group=16, warps=8),
        },
        4: {math.inf: ProductTile(rows=128, columns=128, step=64, stages=2, warps=8)},
    }
    FLOAT32_METHOD = "bf16x6"
