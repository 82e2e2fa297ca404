"""The functions of torch_scatter 2.1.2, on bitsieve's kernels.

Each has that package's name, arguments and results. A `scatter` function reduces the elements that
have the same target, which is the position that an index names for them. A `segment` function
reduces slices of a tensor, grouped by an index (`coo`) or by offsets (`csr`).

An index out of range is a RuntimeError on the CPU, and a device-side assertion on a GPU.
"""

from ._scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from ._segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from ._segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)
from ._statistics import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std

# isort: split
from . import composite as composite
from . import utils as utils

__version__ = "2.1.2"

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
