"""Libraries import this as `torch_scatter.composite`, so it reaches no higher than its package."""

from . import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]
