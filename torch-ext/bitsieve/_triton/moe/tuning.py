"""Tile sizes and thresholds of the mixture of experts, as `_triton.tuning` describes."""

import math
from typing import Final, NamedTuple

from ..tuning import Tiling


class Routing:
    """Cases `moe routing`. A tile counts logits."""

    # Up to so many logits, smaller programs spread them over the GPU.
    MANY, FEW, FEW_LOGITS = Tiling(1024, warps=1), Tiling(512, warps=1), 1 << 20
    # Up to so many tokens, each has a warp to itself.
    SINGLY = 1024


class Planning:
    """Cases `moe routing` and `moe blocks`. A tile counts slots."""

    # Up to this many slots, a whole plan is one program.
    ALONE, ALONE_LANES_PER_WARP = 512, 64
    LONG, SHORT, SHORT_SLOTS = Tiling(512), Tiling(256), 1 << 14
    # A table with more counts than this is scanned.
    SCAN_ABOVE = 1 << 14
    SUM_TILE, CLEAR_TILE, LABEL_TILE = 8192, 512, 128


class Moving:
    """Cases `moe dispatch` and `moe combine`."""

    DISPATCH_BYTES, DISPATCH_WARPS = 2048, 1
    COMBINE, DOTS = Tiling(1024, warps=2), Tiling(512, warps=1)
    # What a batch of choices may hold in registers: links in dispatch, a column's bytes in combine.
    BATCH_LINKS, BATCH_BYTES = 2, 32


class Gating:
    """Cases `moe layer training`."""

    ROWS, COLUMNS = 4, 256


class ProductTile(NamedTuple):
    """A program's part of a product.

    Attributes:
        step: the depth that is multiplied at once. In exact float32 it sets the order of
            additions, so those tiles of `Product` all have the same.
        stages: the loads that are in flight together, each of `unroll` steps.
        group: the blocks of rows that share L2.
        halves: whether an expert's last block takes half as many rows, if those are enough.
        turns: the tiles of a matrix's gradient that one program takes in turn.
        registers: a thread's budget, where a few more would cost an SM one of its programs.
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


# An H100 multiplies for four warps at once, but then reads TF32 slowly unless memory runs along
# the depth. Two warps take the older instruction, which reads any layout.
TF32_ACROSS = ProductTile(rows=64, columns=128, step=16, stages=4, warps=2)


class OtherGPUs:
    """Not measured, but chosen so that no tile spills.

    The A100 and the RTX cards hold a product's operands in registers. The B200 has room for only
    512 columns of sums, and float32 takes up to six for each of a tile's.
    """

    FLOAT32 = ProductTile(rows=64, columns=64, step=32, stages=3)
    TURING = ProductTile(rows=64, columns=64, step=16, stages=2, warps=8, registers=255)
    # From so many results in a tile.
    EIGHT_WARPS = 128 * 128
    REGISTERS = 255


class Product:
    """Cases `moe inference` and `moe layer`."""

    # Up to this many slots, a program finds its block among the ids, with no plan.
    FEW_SLOTS = 128
    # The experts that a program tests at once, in search of its block's.
    PROBES = 128
    # By the size of an element, and then for up to so many rows of the mean expert.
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
    # A deeper product of few rows has fewer programs for its bytes, which must each load more.
    DEEP, DEEP_STAGES = 2048, 5
    # Three products in TF32, or six in bf16, are as exact as one in float32. The key is whether a
    # matrix is `[out, in]`: the tensor cores read TF32 quickly only along the depth.
    FLOAT32_METHODS: Final = {True: "tf32x3", False: "bf16x6"}
    SUM_TILE = 512


class Outer:
    """Cases `moe layer training`. The tables are laid out as those of `Product`."""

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
