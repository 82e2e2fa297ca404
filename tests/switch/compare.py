"""Running the same torch code with the switch off and on."""

import contextlib
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..helpers import assert_same


def replica(x):
    """With memory of its own, and the same strides and offset."""
    raw = torch.empty(0, dtype=x.dtype, device=x.device).set_(x.untyped_storage()).clone()
    return raw.as_strided(x.shape, x.stride(), x.storage_offset()).requires_grad_(x.requires_grad)


def _tensors(nest):
    return [x for x in tree_leaves(nest) if torch.is_tensor(x)]


def _traits(x, operands):
    shared = [(x is y, torch._C._is_alias_of(x, y)) for y in operands]
    version = None if x.is_inference() else x._version
    layout = x.stride(), x.untyped_storage().nbytes(), x._is_view()
    return type(x), layout, version, type(x.grad_fn), x.requires_grad, shared


@contextlib.contextmanager
def _warning_always():
    torch.set_warn_always(True)
    try:
        yield
    finally:
        torch.set_warn_always(False)


def _observe(function, operands):
    """Return the tensors that a call gives or changes, and all else that a program can see."""
    operands = tree_map_only(torch.Tensor, replica, operands)
    given, results, error = _tensors(operands), [], None
    with warnings.catch_warnings(record=True) as caught, _warning_always():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        try:
            results = _tensors(function(*operands))
        except (RuntimeError, IndexError, TypeError, ValueError) as raised:
            error = type(raised), str(raised)
    seen = [_traits(x, given) for x in results + given], error, [str(w.message) for w in caught]
    return results + given, seen


def compare(bitsieve, function, *operands, check=assert_same, always=True):
    """Return `switch.calls`. Sums must be of small integers, which are exact in any order."""
    expected, expected_traits = _observe(function, operands)
    with bitsieve.accelerate(always=always) as switch:
        actual, traits = _observe(function, operands)
    assert traits == expected_traits, f"{traits} != {expected_traits}"
    check(actual, expected)
    return switch.calls
