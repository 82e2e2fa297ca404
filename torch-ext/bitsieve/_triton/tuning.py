"""Tile sizes and thresholds, measured on an H100. Keys of 1 to 8 are bytes an element."""

# Flags that one program packs. A rank within a group must fit in int16.
GROUP = 16384
# Contiguous bools are packed four to an operation, and need fewer lanes than other flags.
PACK_QUADS_WARPS, PACK_WARPS = 8, 16
SCAN_TILE_PER_WARP = 256
SCAN_WARPS, LONG_SCAN_WARPS = 4, 16

# Selection tiles must divide GROUP.
TAKE_TILE = 2048
# A group with fewer true flags than this is walked bit by bit, a span to a program.
TAKE_SPARSE_BELOW = {1: GROUP // 12, 2: GROUP // 11, 4: GROUP // 9, 8: GROUP // 6}
TAKE_SPAN = 4096
ROWS_TILE = {1: 4096, 2: 2048, 4: 1024, 8: 512}
PUT_TILE = {1: 2048, 2: 1024, 4: 1024, 8: 512}
# Tile and warps, for coordinates stored column by column, and row by row.
INDICES, INTERLEAVED_INDICES = (1024, 1), (256, 4)

# Up to this many elements, a whole selection is one program.
SMALL_TILE, SMALL_WARPS = 4096, 16

BITS_TILE = 4096
COMPACTION_TILE, COMPACTION_WARPS = 256, 2

# Tile and warps. A larger tile shares the setup of divisions among more elements.
GATHER_DIRECT, GATHER_DIVIDING, SCATTER = (256, 4), (512, 4), (256, 4)
# What stays in L2 when every SM reads it, and the share of that which a panel aims for.
L2_BYTES, PANEL_BYTES = 20 << 20, 4 << 20
# A panel's fewest and most lines. It needs an index for every few elements of a line.
PANEL_LINES, ROWS_PANEL_MIN_BYTES, PANEL_MIN_USE = (16, 64), 1024, 16
GATHER_ROWS_MIN_BYTES = 32
GATHER_ROWS_TILE = {1: 4096, 2: 2048, 4: 1024, 8: 512}
# A line is staged in shared memory if it is too long for L1 to serve, fits, and is used enough.
STAGED_ABOVE, STAGED_MAX_BYTES = 1024, 65536
STAGED_MIN_USE, STAGED_MIN_LINES = 1 / 8, 128
# A program serves this many line lengths of indices, so that a few long lines still fill the GPU.
STAGED_SEGMENT_LINES = 4
# Tile and warps, by the line's length rounded up to a power of two.
STAGED = {2048: (512, 4), 4096: (1024, 8), 8192: (1024, 8)}
STAGED_LONG = (4096, 32)
# A line too long to stage may still fit in L1, and a large tile then finds it there.
L1_BYTES, GATHER_FROM_L1 = 256 << 10, (4096, 16)

# Gather's backward sorts if there are this many elements for each row of indices. Unless it must
# be deterministic, there must also be enough of them to repay the sort's launches.
SORTED_SPARSITY, SORTED_MIN_ELEMENTS = 16, 1 << 24
# One program zeroes a line and adds to it, within these limits, with this tile and these warps.
OWNED_LINE_SIZES, OWNED_MIN_LINES, OWNED_MAX_ADDENDS = (1024, 8192), 1024, 32768
OWNED = (1024, 16)
RUN_TILE, RUN_CHUNK = 2048, 64
# A row this wide gets programs of its own, with this many columns to a warp.
RUN_ALONE_WIDTH, RUN_COLUMNS_PER_WARP = 256, 512
FIXED_POINT_TILE = 1024

# Logits and warps of a program. Up to so many logits, smaller programs spread them over the GPU.
ROUTE, ROUTE_FEW, ROUTE_FEW_LOGITS = (1024, 1), (512, 1), 1 << 20
# Up to this many slots, a whole plan is one program.
PLAN_ALONE, PLAN_ALONE_LANES_PER_WARP = 512, 64
# Slots and warps of a block.
PLAN, PLAN_SHORT, PLAN_SHORT_SLOTS = (512, 4), (256, 4), 1 << 14
# A table with more counts than this is scanned, with these columns, tile and warps.
PLAN_SCAN_ABOVE, PLAN_SCAN, PLAN_SUM_TILE = 1 << 14, (8, 4096, 8), 8192
PLAN_CLEAR_TILE, LABEL_TILE = 512, 128
# Tile and warps.
DISPATCH = {1: (2048, 4), 2: (1024, 4), 4: (512, 4), 8: (256, 4)}
COMBINE = (1024, 4)
# Tile, its most columns, and warps.
DOTS = (1024, 1024, 4)
# Up to this many slots, a layer plans and dispatches at once. A program's columns and experts.
FEW_SLOTS, FEW_TILE, FEW_EXPERTS = 256, 1024, 16
