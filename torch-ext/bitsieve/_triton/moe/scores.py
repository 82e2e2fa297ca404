"""A router's score functions, for logits in float32 or float64.

A share is a score divided by the sum of a token's scores. Far below zero, sigmoid and softplus are
about exp(logit), which underflows. So for shares, all of a token's scores are first divided by the
same small number.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from ..primitives.rows import row_sums

_LOWEST_32, _LOWEST_64 = (tl.constexpr(torch.finfo(t).min) for t in (torch.float32, torch.float64))


@triton.jit
def softmax_terms(logits: tl.tensor, counted: tl.tensor) -> tl.tuple:
    """Each row's largest logit, and its sum of exponentials relative to that."""
    logits = tl.where(counted, logits, float("-inf"))
    peak = tl.max(logits, 1, keep_dims=True)
    return peak, row_sums(tl.exp(logits - peak))


@triton.jit
def _scaled_softplus(logits: tl.tensor) -> tl.tensor:
    """Return `softplus(logit) / exp(min(logit, 0))`, which is never below log 2."""
    small = tl.exp(-tl.abs(logits))
    # The ratio is log(1 + small) / small. `1 + small` rounds, and dividing by the part of `small`
    # that it kept cancels that error.
    kept = (1 + small) - 1
    ratio = tl.where(kept == 0, 1, tl.log(1 + small) / kept)
    return tl.where(logits > 0, logits + small * ratio, ratio)


@triton.jit
def _sqrt_softplus(logits: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """Return `sqrt(softplus(logit)) / exp(shift / 2)`."""
    return tl.exp((tl.minimum(logits, 0) - shift) * 0.5) * tl.sqrt(_scaled_softplus(logits))


@triton.jit
def own_scores(logits: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    """Return sigmoid or sqrt_softplus, the scores that depend only on their own logit."""
    return tl.sigmoid(logits) if SCORE == "sigmoid" else _sqrt_softplus(logits, 0)


@triton.jit
def log_slopes(logits: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    """The derivative of the logarithm of `own_scores`."""
    if SCORE == "sigmoid":
        slopes = tl.sigmoid(-logits)
    else:
        slopes = 0.5 * tl.sigmoid(tl.abs(logits)) / _scaled_softplus(logits)
    return slopes


@triton.jit
def shares(logits: tl.tensor, counted: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    """Return each counted score divided by the sum of those, and zero for the others."""
    if SCORE == "softmax":
        peak, total = softmax_terms(logits, counted)
        scores = tl.exp(logits - peak)
    else:
        # The clamp comes before the maximum, or Triton 3.6 fails to compile some tiles of one row.
        LOWEST: tl.constexpr = _LOWEST_64 if logits.dtype == tl.float64 else _LOWEST_32
        clamped = tl.where(counted & (logits > LOWEST), tl.minimum(logits, 0), LOWEST)
        shift = tl.max(clamped, 1, keep_dims=True)
        if SCORE == "sigmoid":
            scores = 1 / (tl.exp(shift) + tl.exp(shift - logits))
        else:
            scores = _sqrt_softplus(logits, shift)
        total = row_sums(tl.where(counted, scores, 0))
    return tl.where(counted, scores / tl.where(total == 0, 1, total), 0)
