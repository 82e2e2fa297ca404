"""What the `tuning.py` of every folder shares. Each has a policy for a kernel or a choice of path.

All were measured on an H100 80GB HBM3 with Triton 3.6. Each policy names the cases of `make bench`
that show a change to it. Keys of 1 to 8 are bytes an element. A name that ends in `_L2` is a share
of the L2 that the GPU reports, which there is 50 MiB.
"""

from typing import NamedTuple


class Tiling(NamedTuple):
    tile: int
    warps: int = 4
