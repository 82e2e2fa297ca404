"""A router's score functions: softmax, sigmoid, and the square root of softplus.

Where a score could underflow, it is computed from its logarithm.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from .._checks.moe import Score

_LINEAR_ABOVE = 40  # From here on softplus(x) rounds to x, even in float64.


def scores(logits: Tensor, score: Score) -> Tensor:
    if score == "softmax":
        return logits.softmax(1)
    return logits.sigmoid() if score == "sigmoid" else _log_scores(logits, score).exp()


def shares(logits: Tensor, score: Score) -> Tensor:
    """Each row's scores, divided by their sum."""
    if score == "softmax":
        return logits.softmax(1)
    is_zero = (logits == -torch.inf).all(1, keepdim=True)
    return _log_scores(logits.masked_fill(is_zero, 0), score).softmax(1).masked_fill(is_zero, 0)


def log_slopes(logits: Tensor, score: Score) -> Tensor:
    """The derivative of `log(score)` by the logit, for any score but softmax."""
    if score == "sigmoid":
        return (-logits).sigmoid()
    logits = logits.clamp(min=_exponential_below(logits))
    return logits.sigmoid() / softplus(logits, threshold=_LINEAR_ABOVE) / 2


def _log_scores(logits: Tensor, score: Score) -> Tensor:
    if score == "sigmoid":
        return logsigmoid(logits)
    edge = _exponential_below(logits)
    above = softplus(logits.clamp(min=edge), threshold=_LINEAR_ABOVE).log()
    return logits.where(logits < edge, above) / 2


def _exponential_below(logits: Tensor) -> float:
    """The logit below which softplus(x) rounds to exp(x), so that its logarithm is x."""
    return math.log(torch.finfo(logits.dtype).eps)
