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

    ROWS, COLUMNS = 8, 128


class UnusedRows:
    """Cases `moe layer training`, where there are none: so many programs still fill the GPU."""

    TILE, MOST_PROGRAMS = 4096, 1024


class ProductTile(NamedTuple):
    """A program's rows and columns, the depth of a stage, and the blocks that share L2."""

    rows: int
    columns: int
    step: int
    stages: int
    group: int = 1
    warps: int = 4


class Product:
    """Cases `moe inference`."""

    # Up to this many slots, a program finds its block among the ids, with no plan.
    FEW_SLOTS = 128
    # The experts that a program tests at once, in search of its block's.
    PROBES = 128
    # Up to so many rows for the mean expert.
    TILES: Final = {
        2: {
            12: ProductTile(rows=16, columns=64, step=128, stages=3),
            24: ProductTile(rows=32, columns=128, step=128, stages=3),
            44: ProductTile(rows=64, columns=64, step=128, stages=3),
            80: ProductTile(rows=128, columns=128, step=64, stages=3, warps=8),
            math.inf: ProductTile(rows=128, columns=256, step=64, stages=4, group=8, warps=8),
        },
        4: {
            12: ProductTile(rows=16, columns=64, step=64, stages=3),
            96: ProductTile(rows=64, columns=64, step=32, stages=3),
            math.inf: ProductTile(rows=128, columns=128, step=32, stages=3, warps=8),
        },
    }
    # A deeper product of few rows has fewer programs for its bytes, which must each load more.
    DEEP, DEEP_STAGES = 2048, 5
    SUM_TILE = 512
    # From so many rows an expert, and so wide a token, torch's native `grouped_mm` gains more on
    # the products than it loses on a dispatch and an activation.
    NATIVE_ROWS, NATIVE_WIDTH = 1024, 4096
