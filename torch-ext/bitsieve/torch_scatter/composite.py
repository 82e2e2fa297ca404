"""The functions that torch_scatter also offers in this module.

Libraries import it as `torch_scatter.composite`, where an import from a parent package would fail.
"""

from . import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]
